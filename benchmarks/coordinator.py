"""python -m benchmarks.coordinator: the coordinator's own cost, with eight instant replicas.

It runs with a journal, loop detector, stop strings and tokenizer. Tokens arrive pickled, in the
small bundles that fast engines send.
"""

import pickle
import random
import tempfile
import time
from array import array
from collections import deque
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import click
import psutil

from opencompass_fastvllm.checkpoints.tokenizer import load_tokenizer
from opencompass_fastvllm.digests import digest_tokens
from opencompass_fastvllm.pool.coordinator import Coordinator
from opencompass_fastvllm.pool.sample import GenerationSpec, Sample
from opencompass_fastvllm.pool.slot import ReplicaSlot
from opencompass_fastvllm.pool.source import Job, Source
from opencompass_fastvllm.replicas.protocol import Ready, Streamed
from opencompass_fastvllm.storage.journal import Journal, RecordKey
from opencompass_fastvllm.traces.formats import THINK
from opencompass_fastvllm.traces.lexicon import Lexicon
from opencompass_fastvllm.traces.text import Needles
from opencompass_fastvllm.traces.thinking import Thinking
from opencompass_fastvllm.traces.trace import TraceRules

REPLICAS, SEQUENCES, PROMPT = 8, 256, 500
# 8 replicas × 256 sequences × 5 tokens, ten times a second, is 100,000 tokens/s.
BUNDLE, BUNDLE_SECONDS = 5, 0.1
WORDS = random.Random(0).choices(range(300, 40_000), k=200_000)


class InstantReplica:
    def __init__(self, length: int) -> None:
        self.length = length
        self.places: dict[int, tuple[int, int]] = {}

    def start(self, emit) -> None:
        self.emit = emit
        emit(Ready(context_length=65_536, kv_tokens=10**8, max_sequences=SEQUENCES))

    def submit(self, requests) -> None:
        for request in pickle.loads(pickle.dumps(requests)):
            start = random.randrange(100_000)
            self.places[request.id] = start, start + random.randint(1, 2 * self.length)

    def cancel(self, ids) -> None:
        for request_id in ids:
            self.places.pop(request_id, None)

    def close(self) -> None:
        self.places.clear()

    def step(self) -> None:
        chunks = []
        for request_id in list(self.places)[:SEQUENCES]:
            at, end = self.places[request_id]
            self.places[request_id] = at + BUNDLE, end
            ended = at + BUNDLE >= end
            chunks.append((request_id, WORDS[at : at + BUNDLE], "stop" if ended else None))
            if ended:
                del self.places[request_id]
        self.emit(pickle.loads(pickle.dumps(Streamed(chunks))))


def measure(samples: int, length: int, thinks: bool, folder: str) -> str:
    decode = load_tokenizer("HuggingFaceTB/SmolLM2-135M-Instruct").decode
    memory, started = psutil.Process().memory_info().rss, time.process_time()
    thinking = Thinking(THINK, opened_by_prompt=thinks)
    stops = Needles(["<|im_end|>"]), Needles(["\nQuestion:"])
    recipe = GenerationSpec(
        {"temperature": 0.6}, TraceRules(decode, Lexicon(decode), thinking, *stops), None
    )
    journal = Journal(Path(folder), "data")
    prompts = (array("i", WORDS[row : row + PROMPT]) for row in range(samples))
    job = Job(
        Source("data", journal),
        [
            Sample(RecordKey(str(row), digest_tokens(prompt), ""), prompt, recipe, row)
            for row, prompt in enumerate(prompts)
        ],
    )
    slots = [ReplicaSlot(str(number), lambda: InstantReplica(length)) for number in range(REPLICAS)]
    events, rounds, peak = deque(), 0, 0
    coordinator = Coordinator(slots, events.append, lambda: rounds * BUNDLE_SECONDS)
    coordinator.add(job)
    while not coordinator.idle:
        for slot in slots:
            slot.replica.step()
        while events:
            events.popleft()()
            coordinator.dispatch()
        rounds += 1
        if rounds % 5 == 0:
            coordinator.tick()
            coordinator.status()
            peak = max(peak, psutil.Process().memory_info().rss)
    seconds = time.process_time() - started
    return (
        f"{samples:>7,} samples of {length:>5,} tokens, {'thinking' if thinks else 'answering'}: "
        f"{seconds:5.1f} s, {job.source.tokens / seconds:9,.0f} tokens/s, "
        f"{(peak - memory) / 2**20:5,.0f} MiB"
    )


@click.command()
def main() -> None:
    for case in [(2048, 4000, True), (2048, 1000, False), (10**4, 200, True), (10**5, 200, True)]:
        with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1) as fresh_process:
            click.echo(fresh_process.submit(measure, *case, folder).result())


if __name__ == "__main__":
    main()
