"""All that runs in vLLM's processes. It is started by name, and never imported."""
