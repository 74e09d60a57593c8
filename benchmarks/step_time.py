"""python -m benchmarks.step_time SHAPE --json FILE: what a step costs on the bare engine."""

import json
import random
import tempfile
import time
from pathlib import Path

import click
import numpy as np

from benchmarks.machine import hardware
from benchmarks.outputs import recorded_lengths
from benchmarks.shapes import SHAPES
from benchmarks.stage import write_model

GRID = [(1, 128), (16, 128), (64, 128), (256, 128), (8, 8000), (32, 2000)]  # sequences, context
TIMED_STEPS = 40
WINDOW = 32768


def random_prompts(count: int, length: int) -> list[dict]:
    return [{"prompt_token_ids": random.choices(range(9, 30_000), k=length)} for _ in range(count)]


def measure(engine, params, sequences: int, context: int) -> dict:
    started = time.perf_counter()
    ids = [f"{sequences}-{context}-{number}" for number in range(sequences)]
    for request_id, prompt in zip(ids, random_prompts(sequences, context), strict=True):
        engine.add_request(request_id, prompt, params)
    unheard = set(ids)
    while unheard:
        unheard -= {output.request_id for output in engine.step()}
    prefill = time.perf_counter() - started
    for _ in range(5):
        engine.step()
    started = time.perf_counter()
    for _ in range(TIMED_STEPS):
        engine.step()
    step = (time.perf_counter() - started) / TIMED_STEPS
    engine.abort_request(ids)
    return dict(sequences=sequences, context=context, step_seconds=step, prefill_seconds=prefill)


def fit(points: list[dict]) -> dict:
    terms = [
        [1, point["sequences"] * (point["context"] + TIMED_STEPS / 2), point["sequences"]]
        for point in points
    ]
    seconds = np.array([point["step_seconds"] for point in points])
    solution = np.linalg.lstsq(np.array(terms), seconds, rcond=None)[0]
    last = points[-1]
    return dict(
        zip(("fixed", "per_kv_token", "per_sequence"), solution.tolist(), strict=True),
        per_prefill_token=last["prefill_seconds"] / (last["sequences"] * last["context"]),
        worst_error=float(np.abs(terms @ solution / seconds - 1).max()),
    )


@click.command()
@click.argument("shape", type=click.Choice(list(SHAPES)))
@click.option("--json", "path", required=True, type=Path)
def main(shape: str, path: Path) -> None:
    from vllm import LLM, SamplingParams
    from vllm.sampling_params import RequestOutputKind

    with tempfile.TemporaryDirectory() as folder:
        write_model(shape, Path(folder), "Qwen2ForCausalLM")
        options = dict(dtype="float32", enforce_eager=True) if shape == "tiny" else {}
        llm = LLM(
            folder, load_format="dummy", skip_tokenizer_init=True, max_model_len=WINDOW, **options
        )
    greedy = dict(temperature=0, ignore_eos=True, detokenize=False)
    endless = SamplingParams(max_tokens=2000, output_kind=RequestOutputKind.DELTA, **greedy)
    grid = GRID[:3] if shape == "tiny" else GRID
    points = [measure(llm.llm_engine, endless, *point) for point in [grid[1], *grid]][1:]

    # Not part of the fit, so it can check a prediction.
    lengths = [length // 64 for length in recorded_lengths("qwq_aime25", "qwq_math")]
    started = time.perf_counter()
    params = [SamplingParams(max_tokens=length, **greedy) for length in lengths]
    llm.generate(random_prompts(len(lengths), 128), params, use_tqdm=False)
    cache = llm.llm_engine.vllm_config.cache_config
    result = dict(
        shape=shape,
        hardware=hardware(),
        kv_tokens=cache.num_gpu_blocks * cache.block_size,
        job_seconds=time.perf_counter() - started,
        fit=fit(points),
        points=points,
    )
    path.write_text(json.dumps(result, indent=2) + "\n")


if __name__ == "__main__":
    main()
