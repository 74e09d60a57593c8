"""Properties of the pure plan, over folders and configs that exist only as facts."""

from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opencompass_fastvllm.resume.facts import DatasetFacts, Requested, Stored
from opencompass_fastvllm.resume.plan import Stages, plan_resume
from opencompass_fastvllm.settings.identity import comparable
from opencompass_fastvllm.storage.origins import Origin
from opencompass_fastvllm.storage.run_folder import RunFolder

FILES = RunFolder(Path("nowhere")).files("m", "data")
LIMIT = "the output cap"


def either(usual, *others):
    return st.sampled_from([usual] * 3 + list(others))


def model(limit=64, temperature=0.6):
    return comparable({LIMIT: limit, "generation_kwargs.temperature": temperature})


ORIGIN = Origin(
    paths=["p"], files={"weights": 1}, model=model(), dataset={"n": 2}, scoring={"k": 1}
)


@st.composite
def datasets(draw):
    has_predictions, has_results = draw(either(True, False)), draw(st.booleans())
    stored = Stored(
        FILES,
        parts={FILES.predictions: ORIGIN} if has_predictions else {},
        origin=ORIGIN,
        has_results=has_results,
        scoring_version=draw(either(3, 2, 1, None)) if has_results else None,
        results_outdated=has_results and draw(either(False, True)),
    )
    repeats = draw(either(2, 1, 3))
    requested = Requested(
        ["p"],
        files=draw(either({"weights": 1}, {"weights": 2}, None)),
        model=model(draw(either(64, 32, 128)), draw(either(0.6, 1))),
        dataset={"n": repeats},
        scoring={"k": draw(either(1, 2))},
        keeps_rows=repeats >= 2,
    )
    return DatasetFacts("m", "data", stored, requested, answers_only=True)


def after(step):
    """Return the facts as they are once the step has been applied."""
    stored = step.facts.stored
    origin = step.origins.get(FILES.predictions, stored.origin)
    stored = replace(stored, origin=origin, parts=dict.fromkeys(stored.parts, origin))
    if FILES.predictions in step.files:
        stored = replace(stored, origin=None, parts={})
    if FILES.results in step.files:
        stored = replace(stored, has_results=False, scoring_version=None, results_outdated=False)
    return replace(step.facts, stored=stored)


@settings(max_examples=400)
@given(datasets(), st.builds(Stages, infer=either(True, False), score=either(True, False)))
def test_no_stale_file_stands_and_no_good_one_is_lost(facts, stages):
    [step] = plan_resume([facts], stages)
    stored, requested = facts.stored, facts.requested
    same_weights = requested.files in (ORIGIN.files, None)
    same = same_weights and (requested.model, requested.dataset) == (ORIGIN.model, ORIGIN.dataset)
    only_more = (
        requested.files == ORIGIN.files
        and requested.model in (model(64), model(128))
        and requested.dataset["n"] >= 2
    )
    assert (step.action == "extend") == (
        stages.infer and stored.is_whole and only_more and not same
    )
    if step.action == "refuse":
        assert step.files and step.reason and not step.origins
        assert not same or step.files == [FILES.results]
        return

    left = after(step)
    assert left.stored.is_whole == (stored.is_whole and same)
    if left.stored.has_results:
        assert same and requested.scoring == ORIGIN.scoring and not stored.results_outdated
        assert stored.scoring_version in (2, 3) or not (stages.score and stored.is_whole)
    elif left.stored.is_whole:
        assert left.stored.origin.scoring == requested.scoring
    [again] = plan_resume([left], stages)
    assert (again.action, list(again.files), again.origins) == ("keep", [], {})


@pytest.mark.parametrize(
    ("evaluator", "version", "action"),
    [
        ("FinalAnswerEvaluator", 3, "keep"),
        ("FinalAnswerEvaluator", 2, "rescore"),
        ("GenericLLMEvaluator", 2, "keep"),
    ],
)
def test_only_what_an_earlier_grader_of_ours_scored_is_scored_again(evaluator, version, action):
    origin = Origin(scoring={"eval_cfg.evaluator.type": evaluator})
    stored = Stored(FILES, {FILES.predictions: origin}, origin, True, version)
    [step] = plan_resume(
        [DatasetFacts("m", "data", stored, None, answers_only=True)], Stages(False, True)
    )
    assert step.action == action
