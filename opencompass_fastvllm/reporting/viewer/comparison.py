"""Renders the page that shows two models side by side on the questions where they differ."""

from collections.abc import Sequence

from opencompass_fastvllm.reporting.compare_table import format_details, scores_of, verdict_of
from opencompass_fastvllm.reporting.viewer.document import render
from opencompass_fastvllm.reporting.viewer.packing import Group, pack
from opencompass_fastvllm.results.compare import Comparison
from opencompass_fastvllm.results.samples import DatasetResult


def comparison_page(
    label_a: str,
    label_b: str,
    pairs: Sequence[tuple[DatasetResult, DatasetResult]],
    found: Sequence[Comparison] = (),
    notes: Sequence[str] = (),
) -> str:
    """Return the page's HTML. A question is gained where B does better, and lost where A does.

    A pair is left out unless both sides are graded. The labels name the models in addresses.
    """
    groups = [_flipped(a, b) for a, b in pairs if a.is_graded and b.is_graded]
    return render(
        "viewer/comparison.html",
        pack(groups, sides=(label_a, label_b)),
        label_a=label_a,
        label_b=label_b,
        verdicts=[(row.name, scores_of(row), row.verdict, verdict_of(row)) for row in found],
        notes=notes,
        details=format_details(label_a, label_b, found, ()),
    )


def _flipped(a: DatasetResult, b: DatasetResult) -> Group:
    flipped = (key for key, mean in a.means.items() if b.means.get(key, mean) != mean)
    name = a.name if a.name == b.name else f"{a.name} / {b.name}"
    return Group(name, [(a.questions[key], b.questions[key]) for key in flipped])
