"""Lets vLLM's CPU build chunk the prefill of a seeded request. Each vLLM worker imports this.

After a partial prefill, vLLM rewinds the request's random generator, which only a CUDA generator
supports. Skipping the rewind does not change the distribution.
"""

from typing import Any

from opencompass_fastvllm.engine import internals, kv_groups

_original = getattr(internals.CPUModelRunner, "_bookkeeping_sync", None)


class Extension(kv_groups.Reader):
    """The worker extension that makes vLLM import this module. A worker can have only one."""


def _without_generators(runner: Any, *args: Any, **kwargs: Any) -> Any:
    assert _original
    batch = runner.input_batch
    generators, batch.generators = batch.generators, {}
    try:
        return _original(runner, *args, **kwargs)
    finally:
        batch.generators = generators


if _original:
    internals.CPUModelRunner._bookkeeping_sync = _without_generators
