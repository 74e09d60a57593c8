"""Python runs this first in each process that the tests start, most of which import vLLM."""

import atexit
import gc
import os

# Looking for garbage among the libraries' objects takes a sixth of such a process's time.
gc.set_threshold(100_000)
atexit.register(gc.freeze)

# vLLM forks its processes on a GPU. Its CPU build spawns them, so each imports vLLM again.
if forked := os.environ.get("FASTVLLM_TEST_FORK"):
    import multiprocessing

    def get_context(method=None, usual=multiprocessing.get_context):
        is_engine_core = multiprocessing.parent_process() is not None
        return usual("fork" if forked == "all" or is_engine_core else method)

    multiprocessing.get_context = get_context
