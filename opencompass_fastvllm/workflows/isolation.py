"""OpenCompass, vLLM and we all change the process that a job runs in. This undoes that."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch


@contextmanager
def leaving_no_trace() -> Iterator[None]:
    from opencompass.utils import get_logger

    loggers = [logging.getLogger(), logging.getLogger("opencompass_fastvllm"), get_logger()]
    states = [(logger.level, logger.propagate, list(logger.handlers)) for logger in loggers]
    arguments, search_path = list(sys.argv), list(sys.path)
    try:
        with patch.dict(os.environ):
            yield
    finally:
        sys.argv[:], sys.path[:] = arguments, search_path
        for logger, (level, propagate, handlers) in zip(loggers, states, strict=True):
            logger.setLevel(level)
            logger.propagate, logger.handlers[:] = propagate, handlers
