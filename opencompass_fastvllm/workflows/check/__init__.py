"""`fastvllm check`: a run's engine, set against plain vLLM on the user's own GPUs."""
