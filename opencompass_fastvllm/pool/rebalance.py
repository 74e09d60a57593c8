"""Which samples to take back from a replica, so that they can go on somewhere better."""

from collections.abc import Iterator, Sequence

from opencompass_fastvllm.pool.slot import PendingSample, ReplicaSlot

# Below this, a step takes hardly longer than it would for half as many samples.
CROWD = 32


def recalls(
    lanes: Sequence[ReplicaSlot], anything_waiting: bool
) -> Iterator[tuple[ReplicaSlot, list[int]]]:
    """The caller takes each list back before it asks for the next."""
    for lane in lanes:
        _believe_engine(lane)
        if lane.projected > lane.kv_tokens:
            # An engine starts nothing behind a preempted sample, and so leaves KV unused.
            yield lane, [key for key, it in _movable(lane) if it.heard and lane.is_silent(it)]
    if anything_waiting:
        return
    for taker in lanes:
        giver = max(lanes, key=lambda lane: len(lane.tickets))
        if giver is not taker:
            yield giver, _for_taker(giver, taker)


def _believe_engine(lane: ReplicaSlot) -> None:
    tickets = list(lane.tickets.values())
    if all(ticket.heard and ticket.heard_step == lane.step for ticket in tickets):
        lane.kv_tokens = max(lane.kv_tokens, lane.kv_used(tickets))


def _movable(lane: ReplicaSlot) -> list[tuple[int, PendingSample]]:
    return [
        (key, ticket)
        for key, ticket in lane.tickets.items()
        if ticket.sample.continuable or not ticket.sample.generated
    ]


def _for_taker(giver: ReplicaSlot, taker: ReplicaSlot) -> list[int]:
    assert giver.capacity and taker.capacity
    even = (len(giver.tickets) - len(taker.tickets)) // 2
    slots = min(even, taker.capacity.max_sequences - len(taker.tickets))
    if slots <= 0:
        return []
    # The oldest that has sent nothing may be in the middle of a long prefill.
    unstarted = [(key, ticket) for key, ticket in _movable(giver) if not ticket.heard]
    queued = set(list(giver.tickets)[giver.capacity.max_sequences :])
    candidates = [
        (key, ticket)
        for place, (key, ticket) in enumerate(unstarted)
        if key in queued or (place and giver.is_silent(ticket))
    ]
    if not candidates and not taker.tickets and len(giver.tickets) >= CROWD:
        candidates = sorted(_movable(giver), key=lambda item: item[1].sample.length)
    room, chosen = taker.kv_tokens - taker.projected, []
    for key, ticket in candidates[:slots]:
        room -= taker.cost(ticket)
        if room >= 0:
            chosen.append(key)
    return chosen
