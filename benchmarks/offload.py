"""python -m benchmarks.offload: preempted samples computed again, or fetched from the host."""

import random
import sys
import tempfile
import time
from array import array
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np

from benchmarks import probes
from benchmarks.scaling import wordless_rules
from benchmarks.stage import write_model, write_plugin
from benchmarks.workloads import L20_DIVISOR, SAMPLED, l20_lengths
from opencompass_fastvllm.planning.choices import BLOCK_TOKENS
from opencompass_fastvllm.pool.pool import Pool
from opencompass_fastvllm.pool.sample import GenerationSpec, Sample
from opencompass_fastvllm.pool.slot import ReplicaSlot
from opencompass_fastvllm.pool.source import Job, Source
from opencompass_fastvllm.replicas.local import LocalReplica
from opencompass_fastvllm.settings.engine import EngineSpec
from opencompass_fastvllm.settings.extensions import OUR_DRAFTS
from opencompass_fastvllm.storage.journal import RecordKey

PACKED_KV_TOKENS, PROMPT = 135_000, 8
ENGINE = dict(
    load_format="dummy", skip_tokenizer_init=True, max_model_len=4096, max_num_seqs=32,
    speculative_config=OUR_DRAFTS, gpu_memory_utilization=0.3, block_size=BLOCK_TOKENS,
    num_gpu_blocks_override=PACKED_KV_TOKENS // L20_DIVISOR // BLOCK_TOKENS,
)  # fmt: skip
ARMS = {
    "recompute": {},
    "offload": dict(
        kv_offloading_size=2,
        kv_transfer_config=dict(kv_connector_extra_config=dict(offload_prompt_only=False)),
    ),
}


def start(home: Path, settings: dict[str, Any]) -> Pool:
    home.mkdir()
    write_model("7B", home, "Qwen2ForCausalLM")
    env = {probes.FOLDER: str(home), "VLLM_CACHE_ROOT": str(home / "cache")}
    pool = Pool(
        [ReplicaSlot(home.name, partial(LocalReplica, EngineSpec(str(home), settings), env))]
    )
    pool.warm_up()
    return pool


def generate(pool: Pool, lengths: list[int]) -> None:
    draw, rules, samples = random.Random(len(lengths)), wordless_rules(), []
    for row, length in enumerate(lengths):
        prompt = array("i", draw.choices(range(1, 100_000), k=PROMPT))
        recipe = GenerationSpec(dict(SAMPLED, ignore_eos=True), rules, length)
        samples.append(Sample(RecordKey(str(row), str(row), ""), prompt, recipe, seed=row))
    pool.run(Job(Source("aime"), samples))


@click.command()
@click.option("--repeats", default=2, show_default=True, help="Of AIME's 30 lengths.")
def main(repeats: int) -> None:
    lengths = [length for dataset in l20_lengths(repeats).values() for length in dataset]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_plugin(folder)
        sys.path.append(scratch)
        pools = {name: start(folder / name, ENGINE | arm) for name, arm in ARMS.items()}
        for pool in pools.values():  # enough to be preempted, which compiles what that needs
            generate(pool, [400] * 30)
        for name, pool in pools.items():
            began = time.time()
            generate(pool, lengths)
            seconds = time.time() - began
            [steps] = (
                np.fromfile(file, probes.RESULT) for file in folder.glob(f"{name}/*.results")
            )
            steps = steps[steps["time"] > began]
            click.echo(
                f"{name}: {seconds:.1f} s, {len(steps):,} steps with a median of "
                f"{1000 * np.median(np.diff(steps['time'])):.2f} ms, {sum(lengths):,} tokens "
                f"said and {steps['prompt'].sum():,} read"
            )
            pool.close()


if __name__ == "__main__":
    main()
