"""The workload `long-traces`: QwQ's shape at real lengths, continuing real traces.

python -m benchmarks.long_traces tokenise TRACES   writes TRACES/long-traces.json
"""

import json
import time
from pathlib import Path
from statistics import fmean
from typing import Any

import click

from benchmarks import probes
from benchmarks.outputs import Traces
from benchmarks.stage import write_model
from benchmarks.workloads import CAP, SAMPLED
from opencompass_fastvllm.planning import gpus, workloads
from opencompass_fastvllm.planning.plan import plan_layout
from opencompass_fastvllm.planning.request import PlanRequest
from opencompass_fastvllm.planning.shapes import read_config
from opencompass_fastvllm.replicas.protocol import Request
from opencompass_fastvllm.settings.engine import EngineSpec
from opencompass_fastvllm.settings.extensions import PACK, PACK_KV, SPECULATION, SPLIT_ATTENTION

NAME, FILE = "long-traces", "long-traces.json"
SAMPLES, MEAN_CONTEXT, REPLAYED = 36, 9000, 300
NO_DRAFTS, NO_PACKING = {SPECULATION: None}, {PACK: False, PACK_KV: False}
# What each arm sets. The planner chooses the rest, as it would for QwQ on AIME.
ARMS = {
    "plain": NO_DRAFTS | NO_PACKING,
    "drafts": NO_PACKING,
    "drafts-no-fa3": NO_PACKING,
    "packed": NO_DRAFTS | {PACK_KV: False},
    "drafts-packed": {PACK_KV: False},
    "fastvllm": {},
}
# These override the planner's choices.
CHANGES = {
    "drafts-no-fa3": dict(attention_backend=SPLIT_ATTENTION),
}


@click.group()
def main() -> None:
    pass


@main.command()
@click.argument("traces", type=Path)
def tokenise(traces: Path) -> None:
    """QwQ's longest finished traces, each cut at the same share of its length."""
    texts = Traces(traces, "").longest_of_qwq(SAMPLES)
    share = MEAN_CONTEXT / fmean(map(len, texts))
    cuts = [(text, round(share * len(text)) - REPLAYED // 2) for text in texts]
    samples = [[text[:cut], text[cut : cut + REPLAYED]] for text, cut in cuts]
    (traces / FILE).write_text(json.dumps(samples, separators=(",", ":")))
    click.echo(f"{len(samples)} traces, cut at {share:.0%} of their lengths.")


def settings_for(arm: str, model: Path) -> dict[str, Any]:
    given = dict(max_model_len=CAP, **ARMS[arm])
    gpu, workload = gpus.local_gpus()[0], [workloads.PRESETS["aime"]]
    request = PlanRequest(read_config(str(model)), gpu, 1, workload, given)
    return given | plan_layout(request, 1).chosen | CHANGES.get(arm, {})


@main.command(hidden=True)
@click.argument("arm")
@click.argument("samples", type=Path)
def run(arm: str, samples: Path) -> None:
    """Run one arm in the current folder."""
    from opencompass_fastvllm.engine.driver import Engine

    started, home = time.time(), Path.cwd()
    write_model("32B", home, "Qwen2ForCausalLM")
    settings = settings_for(arm, home)
    replay = dict(load_format="dummy", skip_tokenizer_init=True, enable_trace_replay=True)
    engine = Engine(EngineSpec(str(home), settings | replay))
    startup = time.time() - started
    # Kernels that are first used on a real step compile then. These ids are in no trace.
    _replay(engine, [[list(range(140_000, 140_600)), list(range(141_000, 141_020))]] * 3)

    began = time.time()
    _replay(engine, json.loads(samples.read_bytes()))
    result = dict(
        **probes.decoding_summary(home, began),
        generation_seconds=round(time.time() - began, 2),
        startup_seconds=round(startup, 2),
        kv_tokens=engine.describe().kv_tokens,
        settings=settings,
    )
    if settings.get(PACK):
        figures = engine.measure()
        result |= dict(packed_matrices=figures.packed_matrices)
        result |= dict(packing_seconds=round(figures.packing_seconds, 1))
    (home / "result.json").write_text(json.dumps(result))


def _replay(engine: Any, samples: list[list[list[int]]]) -> None:
    generated: list[list[int]] = [[] for _ in samples]
    for number, (prefix, rest) in enumerate(samples):
        sampling = dict(SAMPLED, seed=number, max_tokens=len(rest), trace_decode_token_ids=rest)
        request = Request(number, prefix, sampling)
        engine.add(request, engine.prepare(request))
    while engine.busy:
        for number, tokens, _ in engine.step()[0]:
            generated[number] += tokens
    if generated != [rest for _, rest in samples]:
        raise SystemExit("The engine left its traces.")


if __name__ == "__main__":
    main()
