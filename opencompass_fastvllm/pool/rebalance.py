"""Chooses samples to take back from a replica, so that they can continue on a less busy one."""

from collections.abc import Iterator, Sequence

from opencompass_fastvllm.pool.slot import PendingSample, ReplicaSlot

# With fewer samples than this, halving the batch hardly shortens a decode step.
MIN_BATCH_TO_SPLIT = 32


def samples_to_move(
    slots: Sequence[ReplicaSlot], anything_waiting: bool
) -> Iterator[tuple[ReplicaSlot, list[int]]]:
    """Yield slots with the request ids to take back from each.

    The caller must take each list back before it asks for the next.
    """
    for slot in slots:
        _correct_kv_capacity(slot)
        if slot.projected > slot.kv_tokens:
            # vLLM starts nothing behind a preempted request, which leaves KV cache unused.
            started = ((key, pending) for key, pending in _movable(slot) if pending.streaming)
            yield slot, [key for key, pending in started if slot.is_waiting(pending)]
    if anything_waiting:
        return
    for target in slots:
        busiest = max(slots, key=lambda slot: len(slot.assigned))
        if busiest is not target:
            yield busiest, _requests_for(busiest, target)


def _correct_kv_capacity(slot: ReplicaSlot) -> None:
    """Raise the slot's KV capacity to its estimated use, if the engine is running every sample."""
    samples = list(slot.assigned.values())
    if all(pending.streaming and pending.last_token_step == slot.step for pending in samples):
        slot.kv_tokens = max(slot.kv_tokens, slot.kv_used(samples))


def _movable(slot: ReplicaSlot) -> list[tuple[int, PendingSample]]:
    return [
        (request_id, pending)
        for request_id, pending in slot.assigned.items()
        if pending.sample.continuable or not pending.sample.generated
    ]


def _requests_for(busiest: ReplicaSlot, target: ReplicaSlot) -> list[int]:
    """Return the requests to move from the busiest replica to one with room."""
    assert busiest.capacity and target.capacity
    even = (len(busiest.assigned) - len(target.assigned)) // 2
    free = min(even, target.capacity.max_sequences - len(target.assigned))
    if free <= 0:
        return []
    # The oldest request with no token yet may be in the middle of a long prefill, so it stays.
    unstarted = [
        (request_id, pending) for request_id, pending in _movable(busiest) if not pending.streaming
    ]
    queued = set(list(busiest.assigned)[busiest.capacity.max_sequences :])
    candidates = [
        (request_id, pending)
        for place, (request_id, pending) in enumerate(unstarted)
        if request_id in queued or (place and busiest.is_waiting(pending))
    ]
    if not candidates and not target.assigned and len(busiest.assigned) >= MIN_BATCH_TO_SPLIT:
        candidates = sorted(_movable(busiest), key=lambda item: item[1].sample.length)
    room, chosen = target.kv_tokens - target.projected, []
    for request_id, pending in candidates[:free]:
        room -= target.cost(pending)
        if room >= 0:
            chosen.append(request_id)
    return chosen
