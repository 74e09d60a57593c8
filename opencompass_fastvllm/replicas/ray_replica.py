"""A replica on a Ray cluster: an actor that launches the same worker as a local replica does."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from opencompass_fastvllm.checkpoints.fingerprint import ADAPTER_CONFIG, fingerprint
from opencompass_fastvllm.errors import EngineError
from opencompass_fastvllm.prompts.images import BadImage
from opencompass_fastvllm.replicas import devices, ray_cluster
from opencompass_fastvllm.replicas.local import LocalReplica
from opencompass_fastvllm.replicas.protocol import Died, Event, Rejected, Request
from opencompass_fastvllm.settings.engine import EngineSpec

PLACEMENT_SECONDS = 60.0
POLL_SECONDS = 0.02
# Variables with these prefixes go to nodes that lack them, except the machine-specific ones below.
FORWARDED_PREFIXES = ("VLLM_", "HF_ENDPOINT", "HF_HUB_OFFLINE")
NOT_FORWARDED = ("_ROOT", "_DIR", "_PATH", "_HOST_IP", "_PORT", "_KEY", "_BIND")

Command = tuple[str, Any]
T = TypeVar("T")


def drain(queue: "SimpleQueue[T]", seconds: float = 0) -> list[T]:
    items = []
    with contextlib.suppress(Empty):
        items.append(queue.get(timeout=seconds))
        while True:
            items.append(queue.get_nowait())
    return items


def weight_fingerprints(spec: EngineSpec) -> list[str]:
    """Fingerprint the weights without file times, since each node may have its own copy."""
    found = [fingerprint(spec.path, spec.kwargs.get("revision"), timed=False)]
    if spec.lora_path:
        marker = ADAPTER_CONFIG
        found.append(fingerprint(spec.lora_path, marker=marker, timed=False))
    return found


class EngineActor:
    """The Ray actor that owns a local replica. The engine exits whenever the actor does."""

    def __init__(
        self, spec: EngineSpec, number: int, env: Mapping[str, str], weights: list[str]
    ) -> None:
        if weight_fingerprints(spec) != weights:
            raise EngineError(f"this node's {spec.path} differs from the driver's. Copy it again.")
        missing = {name: value for name, value in env.items() if name not in os.environ}
        self._events: SimpleQueue[Event] = SimpleQueue()
        self._replica = LocalReplica(spec, missing | devices.isolation_variables(number))
        self._replica.start(self._events.put)

    def exchange(self, commands: Sequence[Command]) -> list[Event]:
        """Run commands and return new events. One call for both directions keeps them in order."""
        for method, argument in commands:
            getattr(self._replica, method)(argument)
        return drain(self._events, POLL_SECONDS)


class RayReplica:
    def __init__(self, spec: EngineSpec, address: str, gpus: int, number: int) -> None:
        self._spec, self._address, self._gpus, self._number = spec, address, gpus, number
        self._outbox: SimpleQueue[Command] = SimpleQueue()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def start(self, emit: Callable[[Event], None]) -> None:
        self._emit = emit
        self._thread.start()

    def submit(self, requests: Sequence[Request]) -> None:
        self._outbox.put(("submit", requests))

    def cancel(self, ids: Sequence[int]) -> None:
        self._outbox.put(("cancel", ids))

    def close(self) -> None:
        self._closing.set()
        self._thread.join(timeout=10)

    def _run(self) -> None:
        try:
            with contextlib.ExitStack() as cleanup:
                ray = ray_cluster.connect(self._address)
                if actor := self._place(ray, cleanup):
                    self._relay(ray, actor)
        except Exception as error:  # from Ray or the actor; engine crashes arrive as events
            self._emit(Died(f"{type(error).__name__}: {error}", of_engine=False))

    def _place(self, ray: Any, cleanup: contextlib.ExitStack) -> Any:
        from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

        needs = ray_cluster.bundle(self._gpus)
        group = ray.util.placement_group([needs])
        cleanup.callback(ray.util.remove_placement_group, group)
        deadline = time.monotonic() + PLACEMENT_SECONDS
        while not group.wait(timeout_seconds=1):
            if self._closing.is_set():
                return None
            if time.monotonic() > deadline:
                raise EngineError(
                    f"no node had {needs} free within {PLACEMENT_SECONDS:.0f} s. `ray status` "
                    "shows what holds them; free them or lower num_worker."
                )
        env = {
            name: value
            for name, value in os.environ.items()
            if name.startswith(FORWARDED_PREFIXES) and not name.endswith(NOT_FORWARDED)
        }
        strategy = PlacementGroupSchedulingStrategy(group, placement_group_bundle_index=0)
        actor_class = ray.remote(num_cpus=1, num_gpus=self._gpus, scheduling_strategy=strategy)(
            EngineActor
        )
        actor = actor_class.remote(self._spec, self._number, env, weight_fingerprints(self._spec))
        cleanup.callback(ray.kill, actor)
        return actor

    def _relay(self, ray: Any, actor: Any) -> None:
        while True:
            answer = actor.exchange.remote(list(map(self._portable, drain(self._outbox))))
            while not ray.wait([answer], timeout=1)[0] and not self._closing.is_set():
                pass
            if self._closing.is_set():
                return
            for event in ray.get(answer):
                self._emit(event)

    def _portable(self, command: Command) -> Command:
        """Inline a command's images, because the node may not see this machine's files."""
        method, argument = command
        if method != "submit":
            return command
        requests = []
        for request in argument:
            try:
                if media := request.media:
                    images = tuple(image.inlined() for image in media.images)
                    request = replace(request, media=replace(media, images=images, messages=()))
                requests.append(request)
            except BadImage as problem:
                self._emit(Rejected(request.id, "bad_input", str(problem)))
        return method, requests
