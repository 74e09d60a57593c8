"""`fastvllm eval` and `evaluate()`: score a model on tasks, with no config to write."""
