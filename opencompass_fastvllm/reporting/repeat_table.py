"""pass@k, cons@k and the spread between repeats, as text."""

from collections.abc import Sequence

from opencompass_fastvllm.reporting.table import as_text
from opencompass_fastvllm.results.repeats import RepeatScores

HEADINGS = ("dataset", "k", "pass@k", "cons@k", "one repeat", "deviation", "at lower k")


def cells(scores: RepeatScores) -> list[str]:
    lower = (f"pass@{k} {value:.1f}" for k, value in scores.pass_at.items() if k < scores.repeats)
    return [
        scores.name,
        str(scores.repeats),
        f"{scores.pass_at[scores.repeats]:.1f}",
        "" if scores.majority is None else f"{scores.majority:.1f}",
        f"{min(scores.each_repeat):.1f} to {max(scores.each_repeat):.1f}",
        f"{scores.deviation:.1f}",
        ", ".join(lower),
    ]


def notes(scores: Sequence[RepeatScores]) -> list[str]:
    return [
        f"{row.name} has no cons@k: {row.why_no_majority}." for row in scores if row.why_no_majority
    ]


def format_repeats(scores: Sequence[RepeatScores]) -> str:
    table = as_text(HEADINGS, map(cells, scores), left=("dataset", "at lower k"))
    return "\n".join([table, *notes(scores)])
