"""Lets vLLM's CPU build split a seeded request's prompt. Each of its workers imports this.

After a step that read only part of a prompt, vLLM winds that request's random stream back, which
only a CUDA generator can do. Leaving the stream where it is keeps the distribution.
"""

from typing import Any

from opencompass_fastvllm.engine import internals, kv_groups

_stock = getattr(internals.CPUModelRunner, "_bookkeeping_sync", None)


class Extension(kv_groups.Reader):
    """vLLM imports a worker's extension by name, and a worker can have only one."""


def _without_generators(runner: Any, *args: Any, **kwargs: Any) -> Any:
    assert _stock
    batch = runner.input_batch
    generators, batch.generators = batch.generators, {}
    try:
        return _stock(runner, *args, **kwargs)
    finally:
        batch.generators = generators


if _stock:
    internals.CPUModelRunner._bookkeeping_sync = _without_generators
