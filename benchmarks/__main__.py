"""python -m benchmarks WORKLOAD --json FILE"""

import json
import os
import tempfile
from functools import partial
from pathlib import Path

import click

from benchmarks import long_traces, step_profile, whole_run
from benchmarks.arms import run_arm, run_long_arm
from benchmarks.machine import hardware
from benchmarks.outputs import Traces
from benchmarks.stage import stage, write_plugin
from benchmarks.workloads import WORKLOADS
from opencompass_fastvllm.replicas.installed import takes_extensions
from opencompass_fastvllm.storage.report import versions

THROUGH_COMMANDS = {whole_run.NAME: whole_run.whole_run, **WORKLOADS}


def _test_traces() -> Path | None:
    data = os.environ.get("FASTVLLM_TEST_DATA")
    return Path(data, "traces") if data else None


@click.command()
@click.argument(
    "name", metavar="WORKLOAD", type=click.Choice([long_traces.NAME, *THROUGH_COMMANDS])
)
@click.option("--json", "path", required=True, type=Path, help="The results file to add to.")
@click.option("--arms", metavar="A,B", help="Some of the workload's arms. Default: all.")
@click.option("--keep", type=Path, help="A new folder in which to keep the runs and their logs.")
@click.option("--traces", type=Path, default=_test_traces, help="The folder of real outputs.")
@click.option("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="For those.")
@click.option("--limit", default=540.0, metavar="SECONDS", help="Stop an arm after this long.")
@click.option("--rehearse", type=int, metavar="TOKENS", help="A tiny model and outputs, on a CPU.")
@click.option("--profile", is_flag=True, help="Split a step's time by kernel. This slows the run.")
def main(
    name: str,
    path: Path,
    arms: str | None,
    keep: Path | None,
    traces: Path | None,
    tokenizer: str,
    limit: float,
    rehearse: int | None,
    profile: bool,
) -> None:
    """Run a workload's arms back to back on one GPU. docs/benchmarks.md lists the workloads."""
    if name == long_traces.NAME:
        samples = Path(traces or "", long_traces.FILE)
        if rehearse or not (samples.exists() and takes_extensions()):
            raise click.UsageError(
                f"{name} needs a GPU, vLLM 0.35 or later, and {samples}. Make that with "
                "`python -m benchmarks.long_traces tokenise TRACES`, and give --traces TRACES."
            )
        known, prepare = list(long_traces.ARMS), write_plugin
        run = partial(run_long_arm, samples=samples)
    else:
        if name == whole_run.NAME and (rehearse or not takes_extensions()):
            raise click.UsageError(f"{name} needs a GPU and vLLM 0.35 or later.")
        workload = THROUGH_COMMANDS[name](Traces(traces, tokenizer))
        if rehearse:
            name, workload = f"{name} (rehearsal)", workload.for_a_cpu(rehearse)
        known, prepare = list(workload.arms), partial(stage, workload)
        run = partial(run_arm, workload=workload)
    chosen = arms.split(",") if arms else known
    if not set(known) >= set(chosen):
        raise click.BadParameter(f"{name} has {', '.join(known)}", param_hint="--arms")
    if profile:
        if rehearse or not takes_extensions():
            raise click.UsageError("--profile needs a GPU and vLLM 0.35 or later.")
        name, os.environ[step_profile.SWITCH] = f"{name} (profiled)", "1"
    header = dict(workload=name, hardware=hardware(), versions=versions())
    results = json.loads(path.read_bytes()) if path.exists() else dict(header, arms={})
    if any(results.get(key) != value for key, value in header.items()):
        raise click.UsageError(f"{path} is from another workload or set-up. Name a new file.")

    with tempfile.TemporaryDirectory() as scratch:
        folder = (keep or Path(scratch)).absolute()
        prepare(folder)
        for arm in chosen:
            results["arms"][arm] = run(arm, folder=folder, limit=limit)
            if profile:
                results["arms"][arm]["step_ms"] = step_profile.summary(folder / arm)
            path.write_text(json.dumps(results, indent=2) + "\n")
            click.echo(f"{arm}: {results['arms'][arm]}")


if __name__ == "__main__":
    main()
