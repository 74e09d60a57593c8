"""The code that runs in vLLM's processes. Other packages start it by name and never import it."""
