import json
from pathlib import Path

from tests.real.conftest import KNOWS_THE_FIRST_ROWS
from tests.support import recipes as support
from tests.support.commands import fastvllm


def test_a_recipe_gets_the_score_that_a_real_engines_answers_earn(
    real_model, public_data, monkeypatch
):
    monkeypatch.setenv("COMPASS_DATA_CACHE", support.data_folder(public_data))
    # Left to itself, the recipe would start an engine, and not use the shared one.
    monkeypatch.setattr("opencompass_fastvllm.plugin.score_runner.close_all", lambda: None)
    monkeypatch.setattr(
        "opencompass_fastvllm.plugin.partitioner.DataParallelPartitioner._spread",
        lambda self, model, datasets: model,
    )
    small = {key: real_model[key] for key in ("path", "model_kwargs", "run_cfg")}
    config = support.swapped("qwq_32b_2xl20", **small, **KNOWS_THE_FIRST_ROWS)
    assert fastvllm("run", config, "--limit", "3", "--debug").exit_code == 0
    results = Path("outputs").glob("*/*/results/qwq-32b/*.json")
    assert [round(json.loads(file.read_bytes())["accuracy"]) for file in results] == [33] * 3
