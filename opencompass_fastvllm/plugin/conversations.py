"""Let conversations advance independently, each in OpenCompass's own turn-by-turn code."""

import copy
import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

from opencompass_fastvllm.inference.dataset_run import DatasetRun

# A waiting thread costs little, and engines run about a thousand sequences each.
MAX_IN_FLIGHT = 4096

T = TypeVar("T")


def converse(
    inferencer: Any, run: DatasetRun, chats: Sequence[Any], talk: Callable[[Any, Any, int], T]
) -> list[T]:
    """Call `talk(inferencer, chat, index)` in a thread for each chat, and journal each turn."""

    def one(index: int) -> T:
        row = (run.placement.first_row or 0) + index
        own = copy.copy(inferencer)
        own.model = inferencer.model.for_rows(run, (f"{row}:{turn}" for turn in itertools.count()))
        return talk(own, chats[index], index)

    with ThreadPoolExecutor(MAX_IN_FLIGHT) as threads:
        try:
            futures = [threads.submit(one, index) for index in range(len(chats))]
            wait(futures)
        except BaseException as interrupt:
            run.pool.abort(run.source, interrupt)
            threads.shutdown(cancel_futures=True)
            raise
    return [future.result() for future in futures]


class Transcript:
    """Records calls to an output handler, so that rows can be saved later and in order."""

    def __init__(self) -> None:
        self._calls: list[tuple[str, tuple[Any, ...], dict[str, Any]]] = []

    def __getattr__(self, method: str) -> Callable[..., None]:
        return lambda *args, **kwargs: self._calls.append((method, args, kwargs))

    def replay(self, handler: Any) -> None:
        for method, args, kwargs in self._calls:
            getattr(handler, method)(*args, **kwargs)
