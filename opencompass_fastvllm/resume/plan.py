"""Decides what becomes of each dataset's files when a run is resumed. It touches no file.

OpenCompass takes any predictions or results file that exists as done, so a file that the config
would not have produced must be set aside or refused.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import msgspec

from opencompass_fastvllm.errors import some_of
from opencompass_fastvllm.results.results_file import EARLIER_GRADER, SCORING_VERSION, WHOLE_OUTPUTS
from opencompass_fastvllm.resume.facts import DatasetFacts, Requested, Stored
from opencompass_fastvllm.resume.growth import RANGE, REPEATS, only_raises_limits, without_shard
from opencompass_fastvllm.settings.datasets import OWN_EVALUATORS
from opencompass_fastvllm.settings.identity import DEFAULT_JUDGE, SERVED, comparable
from opencompass_fastvllm.storage.origins import OUTDATED, SUFFIX, Origin, changes
from opencompass_fastvllm.storage.run_folder import ASKED_ROWS

EVALUATOR = "eval_cfg.evaluator.type"
MARKERS_DROPPED = "decoding dropped the markers around its thinking"


@dataclass(frozen=True)
class Stages:
    """What the command is about to do."""

    infer: bool
    score: bool
    # OpenCompass's partitioners take a shard's file as done. Ours makes the whole file anew.
    keeps_shards: bool = False
    # What the run was made with, such as "--limit 3", if that is not this command's limit.
    other_limit: str = ""


@dataclass(frozen=True)
class ResumeStep:
    """What becomes of one model's files for one dataset.

    keep: they stand, and the command does whatever is left.
    extend: the config asks for more repeats, rows or tokens, and the journal gives the rest back.
    rescore: the predictions stand, and the results are made again.
    regenerate: the predictions are made again, from the journal as far as it reaches.
    refuse: they would give an old score, and only the user can say what to do.
    """

    facts: DatasetFacts
    action: Literal["keep", "extend", "rescore", "regenerate", "refuse"]
    reason: str = ""
    files: Sequence[Path] = ()  # to set aside, in this order, or else the refused ones
    origins: Mapping[Path, Origin] = field(default_factory=dict)  # to write, by predictions file
    warning: str = ""
    completes_report: bool = False
    # Whether the config is the cause of a refusal, and not a change on disk.
    other_config: bool = False


def plan_resume(facts: Iterable[DatasetFacts], stages: Stages) -> list[ResumeStep]:
    """Return one step for each model and dataset."""
    return [
        _plan_predictions(dataset, stages) or _plan_results(dataset, stages) for dataset in facts
    ]


def _plan_predictions(facts: DatasetFacts, stages: Stages) -> ResumeStep | None:
    """Return a step unless the predictions can stand."""
    stored, requested = facts.stored, facts.requested
    if stages.other_limit and stored.parts and not stored.recorded:
        reason = f"the run was made with {stages.other_limit}, and these do not record their rows"
        return ResumeStep(facts, "refuse", reason, [*stored.parts], other_config=True)
    if requested is None:
        return None
    # Results go first: if a kill left them without their predictions, they would be refused.
    results = [stored.files.results] * stored.has_results
    records = [part.with_suffix(suffix) for part in stored.parts for suffix in (SUFFIX, ASKED_ROWS)]
    everything = [*results, *stored.verdicts, *stored.parts, *records]
    if requested.markers_dropped and stages.infer:
        return ResumeStep(facts, "regenerate", MARKERS_DROPPED, everything)

    is_sharded = bool(stored.parts) and not stored.is_whole
    found = {
        file: _compare(origin, requested, is_sharded) for file, origin in stored.recorded.items()
    }
    if stale := {file: change for file, change in found.items() if change.reasons}:
        reason = "; ".join(next(iter(stale.values())).reasons)
        if stages.infer and stored.parts and all(change.extends for change in stale.values()):
            return ResumeStep(facts, "extend", reason, everything)
        counts_as_done = stored.is_whole or stages.keeps_shards or not stages.infer
        refused = [file for file in stale if counts_as_done and file in stored.parts] + results
        if refused:
            other_config = any(change.other_config for change in stale.values())
            return ResumeStep(facts, "refuse", reason, refused, other_config=other_config)
    ranges = {file: origin.dataset.get(RANGE) for file, origin in stored.recorded.items()}
    if requested.shards is not None and not ranges.items() <= requested.shards.items():
        return ResumeStep(facts, "regenerate", "it is now cut into other shards", everything)
    return None


def _plan_results(facts: DatasetFacts, stages: Stages) -> ResumeStep:
    stored, requested = facts.stored, facts.requested
    step = ResumeStep(facts, "keep")
    version = SCORING_VERSION if facts.answers_only else WHOLE_OUTPUTS
    current = {None, version}
    # Other evaluators are unchanged, and asking a judge again would cost its tokens.
    scoring = [*stored.recorded.values(), stored.origin, requested]
    if facts.answers_only and not any(
        "FinalAnswerEvaluator" in each.scoring.values() for each in scoring if each
    ):
        current.add(EARLIER_GRADER)
    if stages.score and stored.parts and stored.scoring_version not in current:
        read = "answers alone" if facts.answers_only else "whole outputs"
        reason = f"it was scored in another way, so its {read} are scored again"
        step = ResumeStep(facts, "rescore", reason, [stored.files.results, *stored.verdicts])
    elif stages.score and stored.parts and (reason := _why_grade_again(stored, requested)):
        step = ResumeStep(facts, "rescore", reason, [stored.files.results, *stored.verdicts])
    elif stored.has_results:
        step = _refuse_results(facts, stages) or step
    elif stages.score:
        # A cascade takes these as done, and nothing records what its judge was shown.
        cached = [file for file in stored.verdicts if "_llm_judge_replica" in file.name]
        step = replace(step, files=[file for file in cached if file.suffix == ".json"])
    if requested is None or step.action == "refuse":
        return step
    awaits_score = step.action == "rescore" or not stored.has_results
    warning = f"{facts.dataset}: {MARKERS_DROPPED}, so the thinking is scored too. To fix that, "
    return replace(
        step,
        origins=_updated_origins(stored, requested, awaits_score),
        warning=f"{warning}run with -r and without -m." if requested.markers_dropped else "",
        completes_report=stored.is_whole and bool(stored.recorded) and not stored.reported,
    )


def _why_grade_again(stored: Stored, requested: Requested | None) -> str:
    """Return why our judge or scorer runs again. No verdict is lost, so nothing is refused."""
    if stored.has_results and stored.origin and requested:
        before, after = stored.origin.scoring, requested.scoring
        is_ours = any(each.get(EVALUATOR) in OWN_EVALUATORS for each in (before, after))
        if is_ours and before.get(EVALUATOR) != after.get(EVALUATOR):
            before, after = ({"the evaluator": each.get(EVALUATOR)} for each in (before, after))
        if is_ours and (changed := changes(before, after)):
            return f"{some_of(changed)}, so it is scored again"
    return f"the rows with no grade ({stored.ungraded}) are tried again" if stored.ungraded else ""


def _refuse_results(facts: DatasetFacts, stages: Stages) -> ResumeStep | None:
    stored, requested = facts.stored, facts.requested
    refusal = ResumeStep(facts, "refuse", files=[stored.files.results])
    if stored.results_outdated:
        return replace(refusal, reason=OUTDATED)
    if requested is None:
        return None
    if stored.scoring_version is None:
        return replace(refusal, reason="cut short or damaged")
    if stored.origin is None:
        orphaned = stages.infer and not stored.parts
        return replace(refusal, reason="made from predictions that are gone") if orphaned else None
    # Finished results can be read with no judge in the environment.
    before = stored.origin.scoring
    judge = {key: before[key] for key in before.keys() & {DEFAULT_JUDGE}}
    changed = changes(before, judge | requested.scoring)
    return replace(refusal, reason="; ".join(changed), other_config=True) if changed else None


def _updated_origins(
    stored: Stored, requested: Requested, awaits_score: bool
) -> dict[Path, Origin]:
    """Return the origins that must now record how they are scored, or their thinking markers."""
    updates: dict[str, object] = {"scoring": requested.scoring} if awaits_score else {}
    if requested.markers and not requested.markers_dropped:
        updates["thinking"] = requested.markers
    before = {file: origin or Origin() for file, origin in stored.parts.items()}
    after = {file: msgspec.structs.replace(origin, **updates) for file, origin in before.items()}
    return {file: origin for file, origin in after.items() if origin != before[file]}


@dataclass(frozen=True)
class _Mismatch:
    reasons: list[str]
    extends: bool
    other_config: bool


def _compare(origin: Origin, requested: Requested, is_shard: bool) -> _Mismatch:
    model, before, after = comparable(origin.model), origin.dataset, requested.dataset
    if is_shard:
        before, after = without_shard(before), after | {RANGE: after.get(RANGE) or None}
    changed = {name for name in {*before, *after} if before.get(name) != after.get(name)}
    only_grows = (
        only_raises_limits(model, requested.model)
        and changed <= {REPEATS, RANGE}
        and requested.keeps_rows
    )
    files = _changed_files(origin, requested)
    return _Mismatch(
        reasons=files + changes(model, requested.model) + changes(before, after),
        extends=only_grows and requested.files is not None and not files,
        other_config=not only_grows or bool(files and list(requested.paths) != origin.paths),
    )


def _changed_files(origin: Origin, requested: Requested) -> list[str]:
    before, after, moved = origin.files, requested.files, ""
    if list(requested.paths) != origin.paths:
        moved = f", from {' + '.join(origin.paths)} to {' + '.join(requested.paths)}"
    if after is None:  # a checkpoint may be deleted once it has been run
        return [f"the weights changed{moved}"] if moved else []
    if requested.is_served and SERVED in before:  # a server that is down is not needed
        after = {SERVED: before[SERVED]} | after
    found = changes({SERVED: before.get(SERVED)}, {SERVED: after.get(SERVED)})
    kinds = ("weights", "lora", "tokenizer")
    if changed := [kind for kind in kinds if before.get(kind) != after.get(kind)]:
        found.append(f"the {' and '.join(changed)} changed{moved or ' on disk'}")
    return found
