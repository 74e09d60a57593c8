"""Records throughput, running samples and KV cache use over time, in a bounded number of points."""

from opencompass_fastvllm.pool.status import Status
from opencompass_fastvllm.storage.report import Point

MOST_POINTS = 400


class Timeline:
    def __init__(self) -> None:
        self._seen: list[tuple[float, int, int, float | None]] = []
        self._gap = 1.0

    def add(self, status: Status) -> None:
        seconds = status.generation_seconds
        if seconds < (self._seen[-1][0] if self._seen else 0) + 0.9 * self._gap:
            return
        capacity = sum(replica.kv_tokens for replica in status.replicas if replica.ready)
        used = sum(replica.kv_used for replica in status.replicas)
        kv_use = min(1.0, round(used / capacity, 3)) if capacity else None
        self._seen.append((seconds, status.tokens, status.running, kv_use))
        if len(self._seen) > MOST_POINTS:
            self._seen, self._gap = self._seen[::2], 2 * self._gap

    def points(self) -> list[Point]:
        points: list[Point] = []
        since, before = 0.0, 0
        for seconds, tokens, running, kv_use in list(self._seen):
            rate = round((tokens - before) / (seconds - since), 1)
            points.append(Point(round(seconds, 1), rate, running, kv_use))
            since, before = seconds, tokens
        return points
