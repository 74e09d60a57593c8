"""Undoes the changes that OpenCompass, vLLM and this package make to a command's process."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# OpenCompass makes these wherever it is run.
EMPTY_FOLDERS = ("icl_inference_output", "tmp")


@contextmanager
def leaving_no_trace() -> Iterator[None]:
    """Restore the environment, logging, `sys.argv` and `sys.path` after the block.

    Within it, the progress bars that `datasets` draws at each read are hidden.
    """
    import datasets
    from opencompass.utils import get_logger

    had_bars = datasets.is_progress_bar_enabled()
    loggers = [logging.getLogger(), logging.getLogger("opencompass_fastvllm"), get_logger()]
    states = [(logger.level, logger.propagate, list(logger.handlers)) for logger in loggers]
    arguments, search_path, environment = list(sys.argv), list(sys.path), dict(os.environ)
    litter = [path for name in EMPTY_FOLDERS if not (path := Path(name).absolute()).exists()]
    try:
        datasets.disable_progress_bars()
        os.environ["HF_DATASETS_DISABLE_PROGRESS_BARS"] = "1"
        yield
    finally:
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)
        for folder in litter:
            with suppress(OSError):
                folder.rmdir()
        if had_bars:
            datasets.enable_progress_bars()
        sys.argv[:], sys.path[:] = arguments, search_path
        for logger, (level, propagate, handlers) in zip(loggers, states, strict=True):
            logger.setLevel(level)
            logger.propagate, logger.handlers[:] = propagate, handlers
