"""Runs one arm on a staged workload, and checks that it did the work."""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

from benchmarks import probes
from benchmarks.deadline import run_for
from benchmarks.workloads import Arm, Workload
from opencompass_fastvllm.planning.choices import BLOCK_TOKENS
from opencompass_fastvllm.prompts.image_sources import resolve_all
from opencompass_fastvllm.replicas.installed import takes_extensions
from opencompass_fastvllm.storage.report import read_report

STOCK, FAST = "opencompass.models.VLLMwithChatTemplate", "opencompass_fastvllm.VLLMFastChat"


def config_for(arm: Arm, workload: Workload, folder: Path) -> dict[str, Any]:
    engine = dict(tokenizer=str(folder / "tokenizer"), load_format="dummy")
    if takes_extensions() and not workload.image_tokens:
        engine["enable_trace_replay"] = True
    if workload.window_is_given:
        engine["max_model_len"] = workload.cap + workload.prompt_tokens
    model = dict(
        type=STOCK if arm.kind == "stock" else FAST,
        abbr="model",
        path=str(folder / "model"),
        model_kwargs=engine | arm.engine,
        generation_kwargs=workload.sampling,
        max_out_len=workload.cap,
        batch_size=arm.batch_size,
        run_cfg=dict(num_gpus=int(workload.shape != "tiny")),
    )
    template = dict(type="PromptTemplate", template="{question}")
    if workload.image_tokens:
        template = dict(type="RawPromptTemplate", messages=[dict(expand_column="messages")])
    datasets = [
        dict(
            type="opencompass.datasets.CustomDataset",
            abbr=name,
            path=str(folder / "data" / f"{name}.jsonl"),
            reader_cfg=dict(input_columns=["question", "messages"], output_column="answer"),
            infer_cfg=dict(
                prompt_template=template,
                retriever=dict(type="ZeroRetriever"),
                inferencer=dict(type="GenInferencer"),
            ),
        )
        for name in workload.datasets
    ]
    config = dict(models=[model], datasets=datasets)
    if arm.partitioner:
        partitioner = "opencompass_fastvllm.DataParallelPartitioner"
        config["infer"] = dict(
            partitioner=dict(type=partitioner, **arm.partitioner),
            runner=dict(type="LocalRunner", task=dict(type="opencompass_fastvllm.FastInferTask")),
        )
    return config


def _environment(folder: Path, home: Path) -> dict[str, str]:
    search_path = [str(folder), str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, search_path)),
        "VLLM_NO_USAGE_STATS": "1",
        probes.FOLDER: str(home),
    }


def run_long_arm(name: str, samples: Path, folder: Path, limit: float) -> dict[str, Any]:
    home = folder / name
    home.mkdir()
    command = [sys.executable, "-m", "benchmarks.long_traces", "run", name, str(samples.absolute())]
    run_for(limit, command, cwd=home, env=_environment(folder, home))
    if not (home / "result.json").exists():
        raise SystemExit(f"{name} had not finished after {limit:g} s. Raise --limit.")
    return json.loads((home / "result.json").read_bytes())


def run_arm(name: str, workload: Workload, folder: Path, limit: float) -> dict[str, Any]:
    arm, home = workload.arms[name], folder / name
    home.mkdir()
    env = _environment(folder, home)
    command = _command(arm, config_for(arm, workload, folder), home)
    started = time.time()
    finished, ended = run_for(limit, [sys.executable, "-m", *command], cwd=home, env=env)
    if finished or all(file.exists() for file in _predictions(workload, home)):
        generated_at, outcome = _checked_work(name, workload, home)
    elif generated_at := probes.last_step_at(home):  # so that a hang does not count as work
        outcome = dict(unfinished=True)
    else:
        raise SystemExit(f"{name} had not begun to generate after {limit:g} s. Raise --limit.")

    generating_from = probes.started_at(home)
    if arm.kind == "fastvllm":
        generating_from -= _hashing_seconds(folder)
    result = dict(
        generation_seconds=round(generated_at - generating_from, 2),
        startup_seconds=round(generating_from - started, 2),
        command_seconds=round(ended - started, 2),
        **outcome,
        **probes.summary(home, probes.started_at(home)),
    )
    if arm.kind == "fastvllm" and workload.real_tokens and finished:
        [replica] = read_report(home / "run" / "fastvllm" / "model" / "report.json").replicas
        result |= dict(tokens_per_step=replica.tokens_per_step, settings=arm.engine)
        result |= dict(packed_matrices=replica.packed_matrices, restarts=replica.restarts)
        result |= dict(self_test_seconds=replica.self_tests[-1].seconds)
    prompts = sum(map(len, workload.datasets.values())) * workload.image_tokens
    if "unfinished" not in result and result["computed_tokens"] < prompts:
        raise SystemExit(f"{name} read fewer image tokens than the {prompts} that it was given.")
    if blocks := arm.engine.get("num_gpu_blocks_override"):
        result["step_bound"] = step_bound(workload, blocks * BLOCK_TOKENS)
    return result


def _predictions(workload: Workload, home: Path) -> list[Path]:
    return [home / "run" / "predictions" / "model" / f"{name}.json" for name in workload.datasets]


def _checked_work(name: str, workload: Workload, home: Path) -> tuple[float, dict[str, Any]]:
    """Return when the last predictions were written, and how many tokens they hold."""
    files = _predictions(workload, home)
    if not all(file.exists() for file in files):
        logs = "".join(log.read_text()[-6000:] for log in home.glob("run/logs/**/*.out"))
        raise SystemExit(f"{name} wrote no predictions. Its log ends:\n{logs}")
    tokens = sum(checked_tokens(workload.arms[name], workload, file) for file in files)
    return max(file.stat().st_mtime for file in files), dict(tokens=tokens)


def _command(arm: Arm, config: dict[str, Any], home: Path) -> list[str]:
    if arm.kind == "bare":
        (home / "config.json").write_text(json.dumps(config))
        return ["benchmarks.bare", "config.json"]
    (home / "config.py").write_text("".join(f"{key} = {config[key]!r}\n" for key in config))
    return ["opencompass.cli.main", "config.py", "-m", "infer", "-w", ".", "-r", "run"]


def _hashing_seconds(folder: Path) -> float:
    """We read each image once before the first request, which counts as loading it."""
    started = time.perf_counter()
    resolve_all(map(str, folder.glob("images/*")))
    return time.perf_counter() - started


def step_bound(workload: Workload, kv_tokens: int) -> int:
    """For whole outputs at one token a step."""
    lengths = [len(output) for outputs in workload.datasets.values() for output in outputs]
    area = sum(workload.prompt_tokens * length + length**2 / 2 for length in lengths)
    return round(max(*lengths, area / kv_tokens))


def checked_tokens(arm: Arm, workload: Workload, predictions: Path) -> int:
    rows, total = json.loads(predictions.read_bytes()), 0
    for number, output in enumerate(workload.datasets[predictions.stem]):
        row, script = rows[str(number)], "".join(output[: workload.cap])
        tokens = min(len(output) + 1, workload.cap)
        if row.get("finish_reason") == "loop" and (predictions.stem, number) in workload.runaway:
            right, tokens = script.startswith(row["prediction"]), row["output_tokens"]
        else:
            right = row.get("output_tokens", tokens) == tokens
            right &= bool(workload.image_tokens) or row["prediction"] == script
        if not right:
            raise SystemExit(f"{arm.kind} left the script in row {number} of {predictions.stem}.")
        total += tokens
    return total
