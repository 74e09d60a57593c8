"""Scores as text."""

from collections.abc import Iterator, Sequence

from opencompass_fastvllm.errors import FastVLLMError, some_of
from opencompass_fastvllm.reporting.table import as_text, decimals_for
from opencompass_fastvllm.results.benchmark_scores import benchmark_scores
from opencompass_fastvllm.results.repeats import repeat_scores
from opencompass_fastvllm.results.results_file import REWARD
from opencompass_fastvllm.results.samples import DatasetResult
from opencompass_fastvllm.results.scores import Score
from opencompass_fastvllm.results.subjects import whole_benchmarks

HEADINGS = (
    "dataset", "metric", "score", "95% interval", "questions", "repeats", "cut", "looping",
    "unextracted",
)  # fmt: skip
ROWS_NAMED = 20


def form_of(score: Score) -> str:
    """Return the format in which a score and its interval are shown."""
    is_reward = score.metric == REWARD
    return f".{decimals_for([score.score, score.low, score.high]) if is_reward else 1}f"


def cells(score: Score) -> list[str]:
    if score.score is None:
        return [score.name, "", "none yet", *[""] * (len(HEADINGS) - 3)]
    counts = (score.cut, score.looping, score.unextracted)
    form = form_of(score)
    return [
        score.name,
        score.metric,
        f"{score.score:{form}}"
        + " (partial)" * score.partial
        + f" ({score.ungraded} ungraded)" * bool(score.ungraded),
        "?" if score.low is None else f"{score.low:{form}} to {score.high:{form}}",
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
        if score.ungraded_rows and not score.group:
            notes.append(ungraded_note(score))
    if any(score.partial and score.repeats for score in scores):
        notes.append("A partial score is of the repeats that are whole so far.")
    return notes


def spoiled_outputs(results: Sequence[DatasetResult]) -> Iterator[str]:
    """Give the counts that a table of several models has no room for."""
    for score, _ in benchmark_scores(results):
        counts = {"cut": score.cut, "looping": score.looping, "unextracted": score.unextracted}
        if found := [f"{count} {name}" for name, count in counts.items() if count]:
            yield f"{score.name}: {', '.join(found)}, of {score.questions * score.repeats} outputs."


def ungraded_note(score: Score) -> str:
    rows = some_of(list(map(str, score.ungraded_rows)), ROWS_NAMED)
    counted = "0, or as the lowest reward if that is less" if score.metric == REWARD else "wrong"
    return (
        f"{score.name}: no grade for {'rows' if score.ungraded > 1 else 'row'} {rows}, since "
        f"{some_of(score.grading_errors)}. Until it has one, a row counts as {counted}."
    )


def require_grades(scores: Sequence[Score]) -> None:
    """Raise if a sample has no verdict, or its scorer failed."""
    wholes = (score for score in scores if not score.group)
    if counts := [f"{each.ungraded} in {each.name}" for each in wholes if each.ungraded_rows]:
        raise FastVLLMError(
            f"Some samples have no grade ({some_of(counts)}), so the score may be too low. Fix "
            "the cause named above, and run again with -r. Outputs and verdicts are kept."
        )


def format_scores(scores: Sequence[Score], results: Sequence[DatasetResult] = ()) -> str:
    """Return the table with its notes. `results` add pass@k and cons@k, where k is the repeats."""
    repeated = {row.name: row for row in filter(None, map(repeat_scores, results))}
    headings, rows = list(HEADINGS), list(map(cells, scores))
    if repeated:
        headings += ["pass@k", "cons@k"]
        for row, score in zip(rows, scores, strict=True):
            own = repeated.get(score.name)
            figures = (own.pass_at[own.repeats], own.majority) if own else (None, None)
            row += ["" if figure is None else f"{figure:.1f}" for figure in figures]
    return "\n".join([as_text(headings, rows, left=("dataset", "metric")), *score_notes(scores)])
