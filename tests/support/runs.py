"""Writing configs, running the real OpenCompass command on them, and reading the results."""

import json
import sys
import time
from pathlib import Path
from unittest import mock

from opencompass_fastvllm.storage.rows import with_whole_outputs

FAST = "opencompass_fastvllm.VLLMFastChat"
RUN_DIR = Path("out/run")


def dataset(abbr, questions, template=None, reader=None, inferencer=None, **extra):
    path = Path(f"{abbr}.jsonl").absolute()
    rows = [row if isinstance(row, dict) else dict(question=row, answer="4") for row in questions]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    human = dict(round=[dict(role="HUMAN", prompt="{question}")])
    return dict(
        type="opencompass.datasets.CustomDataset",
        abbr=abbr,
        path=str(path),
        reader_cfg=dict(input_columns=["question"], output_column="answer") | (reader or {}),
        infer_cfg=dict(
            prompt_template=template or dict(type="PromptTemplate", template=human),
            retriever=dict(type="ZeroRetriever"),
            inferencer=dict(type="GenInferencer") | (inferencer or {}),
        ),
        eval_cfg=dict(evaluator=dict(type="opencompass.datasets.Gsm8kEvaluator")),
        **extra,
    )


def stock_dataset(config, rows):
    import opencompass
    from mmengine.config import Config

    loaded = Config.fromfile(Path(opencompass.__file__).parent / "configs/datasets" / config)
    loaded.dump("stock_dataset.py")  # turns each class into its name
    plain = Config.fromfile("stock_dataset.py").to_dict()
    [found] = next(value for key, value in plain.items() if key.endswith("_datasets"))
    found["reader_cfg"]["test_range"] = f"[0:{rows}]"
    return found


def model(path, **options):
    return dict(type=FAST, abbr="m", path=str(path), max_out_len=64, batch_size=2) | options


def template_ending(cue):
    """SmolLM2's turns, with `cue` at the start of the model's."""
    turn = "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n"
    turns = "{% for m in messages %}" + turn + "{% endfor %}"
    return turns + "<|im_start|>assistant\n" + cue + "{{ '' }}"  # Jinja drops a last newline


def pooled(workers, task="opencompass_fastvllm.FastInferTask", runner=None, **options):
    partitioner = "opencompass_fastvllm.DataParallelPartitioner"
    return dict(
        partitioner=dict(type=partitioner, num_worker=workers, **options),
        runner=(runner or dict(type="opencompass.runners.LocalRunner"))
        | dict(task=dict(type=task)),
    )


def write_config(models, datasets, **extra):
    config = dict(models=models, datasets=datasets, **extra)
    Path("config.py").write_text("".join(f"{key} = {value!r}\n" for key, value in config.items()))
    return ["config.py", "-w", str(RUN_DIR.parent), "-r", RUN_DIR.name]


def wait_for_a_new_second():
    """Commands are told apart by their second and their process."""
    while any(Path().glob(f"out*/**/configs/{time.strftime('%Y%m%d_%H%M%S')}_*.py")):
        time.sleep(0.1)


def opencompass(models, datasets, *flags, mode="infer", **extra):
    """Run the command in this process, as its own --debug does."""
    from opencompass.cli.main import main

    wait_for_a_new_second()
    arguments = [*write_config(models, datasets, **extra), "--debug", "-m", mode, *flags]
    with mock.patch.object(sys, "argv", ["opencompass", *arguments]):
        main()


def predictions_path(abbr, model="m"):
    return RUN_DIR / "predictions" / model / f"{abbr}.json"


def predictions(abbr, model="m"):
    rows = json.loads(predictions_path(abbr, model).read_bytes())
    assert list(rows) == [str(number) for number in range(len(rows))]
    return list(rows.values())


def column(abbr, key="prediction", model="m"):
    return [row[key] for row in predictions(abbr, model)]


def whole_outputs(abbr):
    return [with_whole_outputs(row)["prediction"] for row in predictions(abbr)]


def report(model="m"):
    return json.loads((RUN_DIR / "fastvllm" / model / "report.json").read_bytes())


def results(abbr, model="m"):
    return json.loads((RUN_DIR / "results" / model / f"{abbr}.json").read_bytes())


def eventually(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up after {seconds} s"
        time.sleep(0.05)
    return found
