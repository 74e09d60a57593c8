"""`fastvllm check`: compares a run's engine with plain vLLM on the user's own GPUs."""
