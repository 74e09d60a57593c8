"""python -m benchmarks.scaling: the real scheduler on simulated replicas, in virtual time."""

import math
import statistics
from array import array
from collections.abc import Sequence
from functools import partial

import click

from benchmarks.outputs import jittered, recorded_lengths
from benchmarks.simulated_engine import Clock, SimulatedReplica, StepModel
from opencompass_fastvllm.pool.coordinator import Coordinator
from opencompass_fastvllm.pool.sample import GenerationSpec, Sample
from opencompass_fastvllm.pool.slot import ReplicaSlot
from opencompass_fastvllm.pool.source import Job, Source
from opencompass_fastvllm.replicas.protocol import Ready, Request
from opencompass_fastvllm.storage.journal import RecordKey
from opencompass_fastvllm.traces.formats import THINK
from opencompass_fastvllm.traces.lexicon import Lexicon
from opencompass_fastvllm.traces.text import Needles
from opencompass_fastvllm.traces.thinking import Thinking
from opencompass_fastvllm.traces.trace import TraceRules

PROMPT, CAP = 128, 32768
# The 32B shape on an H200.
STEP_MODEL = StepModel(
    17.2e-3, per_kv_token=63.4e-9, per_sequence=62.4e-6, per_prefill_token=100e-6
)
STOCK_SMALLEST_SHARD = 16

Datasets = dict[str, list[int]]


def datasets_for(seed: int) -> Datasets:
    aime = recorded_lengths("qwq_aime25")
    datasets = {f"aime-{repeat}": jittered(aime, CAP, 8 * seed + repeat) for repeat in range(8)}
    return datasets | {"math": recorded_lengths("qwq_math"), "gsm8k": recorded_lengths("qwq_gsm8k")}


def bound_seconds(datasets: Datasets, replicas: int, kv_tokens: int) -> float:
    """The fewest steps that the KV cache and the longest output allow, at what they must cost."""
    lengths = [length for dataset in datasets.values() for length in dataset]
    area = sum(PROMPT * length + length**2 / 2 for length in lengths) / replicas
    steps = max(max(lengths), area / kv_tokens)
    return steps * STEP_MODEL.seconds(area / steps, sum(lengths) / replicas / steps)


def prompt_for(length: int) -> array:
    return array("i", [PROMPT + length] + [0] * (PROMPT - 1))


def no_text(ids: list[int], /, *, skip_special_tokens: bool) -> str:
    return ""


def wordless_rules() -> TraceRules:
    none = Needles([])
    return TraceRules(no_text, Lexicon(no_text), Thinking(THINK), none, none, on_loop="off")


def pooled_seconds(
    datasets: Datasets, replicas: int, capacity: Ready, model: StepModel = STEP_MODEL
) -> float:
    clock = Clock()
    build = partial(SimulatedReplica, clock, model, capacity)
    slots = [ReplicaSlot(str(number), build) for number in range(replicas)]
    coordinator = Coordinator(slots, lambda action: action(), lambda: clock.now)
    recipe = GenerationSpec({"temperature": 0}, wordless_rules(), CAP)
    for name, lengths in datasets.items():
        question = name.partition("-")[0]
        samples = [
            Sample(RecordKey(str(row), f"{question}{row}", ""), prompt_for(length), recipe, 0)
            for row, length in enumerate(lengths)
        ]
        coordinator.add(Job(Source(name, output_limit=CAP), samples))

    def tick() -> None:
        coordinator.tick()
        clock.after(0.5, tick)

    tick()
    while not coordinator.idle:
        coordinator.dispatch()
        clock.advance()
    return clock.now


def batch_seconds(lengths: Sequence[int], capacity: Ready) -> float:
    clock = Clock()
    replica = SimulatedReplica(clock, STEP_MODEL, capacity)
    replica.start(lambda event: None)
    replica.submit([Request(row, prompt_for(length), {}) for row, length in enumerate(lengths)])
    while replica.waiting or replica.running:
        clock.advance()
    clock.advance()  # the last bundle
    return clock.now


def stock_seconds(datasets: Datasets, replicas: int, capacity: Ready) -> float:
    """NumWorkerPartitioner at its best: each shard is one batch. Shards are dealt out in turn."""
    shards = []
    for lengths in datasets.values():
        size = max(math.ceil(len(lengths) / replicas), STOCK_SMALLEST_SHARD)
        shards += [lengths[start : start + size] for start in range(0, len(lengths), size)]
    seconds = [batch_seconds(shard, capacity) for shard in shards]
    return max(sum(seconds[worker::replicas]) for worker in range(replicas))


@click.command()
@click.option("--seeds", default=3, show_default=True, help="Draws of the repeats' lengths.")
def main(seeds: int) -> None:
    click.echo("Simulated.\nKV tokens  replicas  over the bound (mean, worst)  stock / ours")
    for kv_tokens in (70_000, 2_000_000):
        capacity = Ready(PROMPT + CAP, kv_tokens, max_sequences=1024)
        for replicas in (2, 4, 8):
            over, gain = [], []
            for datasets in map(datasets_for, range(seeds)):
                ours = pooled_seconds(datasets, replicas, capacity)
                over.append(ours / bound_seconds(datasets, replicas, kv_tokens) - 1)
                gain.append(stock_seconds(datasets, replicas, capacity) / ours)
            click.echo(
                f"{kv_tokens:>9,} {replicas:>9} {statistics.mean(over):>22.1%} {max(over):>6.1%} "
                f"{statistics.mean(gain):>12.2f}×"
            )


if __name__ == "__main__":
    main()
