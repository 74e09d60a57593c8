"""Scores as text."""

from collections.abc import Sequence

from opencompass_fastvllm.reporting.table import as_text
from opencompass_fastvllm.results.scores import Score
from opencompass_fastvllm.results.subjects import whole_benchmarks

HEADINGS = (
    "dataset", "metric", "score", "95% interval", "questions", "repeats", "cut", "looping",
    "unextracted",
)  # fmt: skip


def cells(score: Score) -> list[str]:
    if score.score is None:
        return [score.name, "", "none yet", *[""] * (len(HEADINGS) - 3)]
    counts = (score.cut, score.looping, score.unextracted)
    return [
        score.name,
        score.metric,
        f"{score.score:.1f}" + " (partial)" * score.partial,
        "?" if score.low is None else f"{score.low:.1f} to {score.high:.1f}",
        str(score.questions),
        f"{score.repeats} of {score.planned_repeats}" if score.partial else str(score.repeats),
        *("?" if count is None else str(count) for count in counts),
    ]


def score_notes(scores: Sequence[Score]) -> list[str]:
    overall = {found.name: found for found, _ in whole_benchmarks([each.name for each in scores])}
    notes = []
    for score in scores:
        if benchmark := overall.get(score.name):
            over = "the questions" if benchmark.counts_questions else "the scores"
            notes.append(
                f"{score.name} is the mean over {over} of its {benchmark.subjects} subjects."
            )
        elif score.datasets[1:]:
            notes.append(f"{score.name} averages {', '.join(score.datasets)}.")
        if score.unboxed:
            notes.append(
                f"{score.name}: {score.unboxed} answers were read from a conclusion with no box "
                "or label. `fastvllm score --strict` counts those as wrong."
            )
        if score.judges_cut:
            notes.append(
                f"{score.name}: the judge was cut while thinking in {score.judges_cut} rows, "
                "which count as wrong."
            )
    if any(score.partial and score.repeats for score in scores):
        notes.append("A partial score is of the repeats that are whole so far.")
    return notes


def format_scores(scores: Sequence[Score]) -> str:
    table = as_text(HEADINGS, map(cells, scores), left=("dataset", "metric"))
    return "\n".join([table, *score_notes(scores)])
