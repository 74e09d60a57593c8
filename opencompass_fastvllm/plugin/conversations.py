"""Lets conversations advance independently, each in stock's own turn-by-turn code."""

import copy
import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

from opencompass_fastvllm.inference.dataset_run import DatasetRun

# A waiting thread costs little, and engines run about a thousand sequences each.
MOST_IN_FLIGHT = 4096

T = TypeVar("T")


def converse(
    inferencer: Any, run: DatasetRun, chats: Sequence[Any], talk: Callable[[Any, Any, int], T]
) -> list[T]:
    """`talk(inferencer, chat, index)` for each chat, with its turns known to the journal."""

    def one(index: int) -> T:
        row = (run.placement.first_row or 0) + index
        own = copy.copy(inferencer)
        own.model = inferencer.model.for_rows(run, (f"{row}:{turn}" for turn in itertools.count()))
        return talk(own, chats[index], index)

    with ThreadPoolExecutor(MOST_IN_FLIGHT) as threads:
        try:
            futures = [threads.submit(one, index) for index in range(len(chats))]
            wait(futures)
        except BaseException as interrupt:
            run.pool.abort(run.source, interrupt)
            threads.shutdown(cancel_futures=True)
            raise
    return [future.result() for future in futures]


class Transcript:
    """Takes an output handler's place, so that rows can be saved later and in order."""

    def __init__(self) -> None:
        self._calls: list[tuple[str, tuple[Any, ...], dict[str, Any]]] = []

    def __getattr__(self, method: str) -> Callable[..., None]:
        return lambda *args, **kwargs: self._calls.append((method, args, kwargs))

    def replay(self, handler: Any) -> None:
        for method, args, kwargs in self._calls:
            getattr(handler, method)(*args, **kwargs)
