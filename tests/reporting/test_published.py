import random

import pytest

from opencompass_fastvllm.reporting.published import describe, gaps_of
from opencompass_fastvllm.storage.origins import Origin
from opencompass_fastvllm.tasks.published import published_for
from tests.support.samples import drawn_result


@pytest.mark.parametrize(
    ("path", "mode", "score"),
    [
        ("Qwen/Qwen3-8B", {}, 67.3),
        ("/hub/models--Qwen--Qwen3-8B/snapshots/0a1b", dict(enable_thinking=True), 67.3),
        ("Qwen/Qwen3-8B", dict(enable_thinking=False), None),
        ("me/Qwen3-8B-tuned", {}, None),
        ("openai/gpt-oss-20b", {}, 72.1),
        ("openai/gpt-oss-20b", dict(reasoning_effort="high"), 91.7),
    ],
)
def test_a_score_is_of_that_very_model_and_mode(path, mode, score):
    entry = published_for(path, mode)
    assert (entry and entry.score("aime2025")) == score


@pytest.mark.parametrize(("questions", "repeats"), [(30, 1), (30, 8), (8, 4)])
def test_a_model_as_good_as_published_is_seldom_doubted(questions, repeats):
    draw, trial = random.Random(0), {"reader_cfg.test_range": f"[0:{questions}]"}
    origin = Origin(paths=["DeepSeek-R1-Distill-Qwen-7B"], dataset=trial)
    chances = [0.05] * 10 + [0.6] * 9 + [0.977] * 11  # 55.5% in all
    sheets = [
        drawn_result(draw, draw.sample(chances, questions), repeats, "aime2024", origin)
        for _ in range(300)
    ]
    gaps = list(gaps_of(sheets))
    assert len(gaps) == 300 and sum(not gap.is_explained for gap in gaps) < 0.08 * 300
    assert repeats < 8 or max(gap.margin for gap in gaps) < 6


@pytest.mark.parametrize(
    "dataset", [{}, {"type": "QuestionFile", "reader_cfg.test_range": "[:20]"}]
)
def test_other_questions_under_a_benchmarks_name_have_no_published_score(dataset):
    origin = Origin(paths=["Qwen3-8B"], dataset=dataset)
    assert not list(gaps_of([drawn_result(random.Random(0), [1] * 20, 1, "math500", origin)]))


def test_settings_that_differ_are_named_even_within_the_margin():
    origin = Origin(paths=["Qwen3-8B"], model={"the output cap": 64})
    [gap] = gaps_of([drawn_result(random.Random(0), [1] * 23 + [0] * 7, 1, "aime2024", origin)])
    assert gap.is_explained and "the output limit is 64, and theirs 38912" in describe(gap)
