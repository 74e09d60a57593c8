"""python -m benchmarks.preemption: what preemption costs QwQ on AIME, in virtual time.

The real scheduler drives one simulated replica. Its engine has no prefix cache, so it computes a
preempted sample again from the start.
"""

from dataclasses import replace
from statistics import fmean
from unittest.mock import patch

import click

from benchmarks.scaling import CAP, PROMPT, datasets_for, pooled_seconds
from benchmarks.simulated_engine import StepModel
from opencompass_fastvllm.pool import slot
from opencompass_fastvllm.replicas.protocol import Ready

# The KV tokens and step times are estimated from each GPU's memory, bandwidth and arithmetic. A
# step here gives each sequence one token, so its time is divided by what speculation gains.
MACHINES = {
    "two L20s": (188_816, StepModel(26e-3, 83e-9, per_sequence=1e-4, per_prefill_token=4e-4)),
    "one H20": (242_349, StepModel(12e-3, 42e-9, per_sequence=3e-4, per_prefill_token=5.3e-4)),
    "one H100": (156_192, StepModel(12.5e-3, 43e-9, per_sequence=6e-5, per_prefill_token=1.2e-4)),
}


def mean_seconds(kv_tokens: int, model: StepModel, seeds: int) -> float:
    capacity = Ready(PROMPT + CAP, kv_tokens, max_sequences=128)
    draws = (
        {name: lengths for name, lengths in datasets_for(seed).items() if name.startswith("aime")}
        for seed in range(seeds)
    )
    return fmean(pooled_seconds(datasets, 1, capacity, model) for datasets in draws)


@click.command()
@click.option("--seeds", default=6, show_default=True, help="Draws of the repeats' lengths.")
def main(seeds: int) -> None:
    click.echo("Simulated.")
    for name, (kv_tokens, model) in MACHINES.items():
        seconds = mean_seconds(kv_tokens, model, seeds)
        free_prefill = mean_seconds(kv_tokens, replace(model, per_prefill_token=0), seeds)
        with patch.object(slot, "LOOKAHEAD_SHARE", 0):
            small_reserve = mean_seconds(kv_tokens, model, seeds)
        click.echo(
            f"On {name}, prefill is {1 - free_prefill / seconds:.1%} of the run. The reserve for "
            f"long outputs saves {1 - seconds / small_reserve:.1%}."
        )


if __name__ == "__main__":
    main()
