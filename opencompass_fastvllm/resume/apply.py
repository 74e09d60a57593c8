"""Carries out a resume plan. Files are set aside, and never deleted."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from opencompass_fastvllm.errors import StorageError
from opencompass_fastvllm.resume.plan import ResumeStep
from opencompass_fastvllm.resume.recording import complete_report
from opencompass_fastvllm.storage.origins import write_origin
from opencompass_fastvllm.storage.run_folder import RunFolder

log = logging.getLogger(__name__)
FILES_NAMED = 3
ANNOUNCEMENTS = {
    "extend": (logging.INFO, "%s is extended: %s. Its earlier files are in %s."),
    "regenerate": (logging.WARNING, "%s: %s, so it is run again. Its earlier files are in %s."),
    "rescore": (logging.WARNING, "%s: %s. The earlier results are in %s."),
}


def apply(plan: Sequence[ResumeStep], run: RunFolder) -> None:
    """Move and write the plan's files. If it refuses any, raise before anything changes."""
    raise_refusals(plan)
    for step in plan:
        facts, stored = step.facts, step.facts.stored
        if step.files:
            folder = run.set_aside(step.files)
            if step.action in ANNOUNCEMENTS:
                log.log(*ANNOUNCEMENTS[step.action], facts.dataset, step.reason, folder)
        for predictions, origin in step.origins.items():
            write_origin(predictions, origin)
        if step.completes_report:
            complete_report(run, facts.model, facts.dataset)
        if step.warning:
            log.warning("%s", step.warning)
        stands = step.action in ("keep", "rescore")
        if stands and facts.requested and stored.is_whole and not stored.recorded:
            _warn_of_unrecorded(stored.files.predictions.parent.absolute())


def raise_refusals(plan: Sequence[ResumeStep]) -> None:
    by_reason: dict[str, list[Path]] = defaultdict(list)
    for step in plan:
        if step.action == "refuse":
            by_reason[step.reason] += step.files
    if not by_reason:
        return
    lines = ["These files are stale, and would give an old score."]
    for reason, files in by_reason.items():
        lines += [f"- {reason}:", *(f"    {file}" for file in files[:FILES_NAMED])]
        lines += [f"    and {len(files) - FILES_NAMED} more"] * (len(files) > FILES_NAMED)
    lines.append(
        "Nothing was deleted. Start a new run, give the model a new abbr, put the settings back, "
        "or move these files away."
    )
    raise StorageError("\n".join(lines))


@cache  # the command, the partitioner and the task each resume
def _warn_of_unrecorded(folder: Path) -> None:
    log.warning(
        "%s holds predictions with no record of what made them, as unmodified OpenCompass writes "
        "them. They are kept. If the model or its settings have changed since, start a new run.",
        folder,
    )
