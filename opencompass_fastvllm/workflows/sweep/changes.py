"""Tests which checkpoints differ significantly from a sweep's first."""

from collections.abc import Sequence
from typing import NamedTuple

from opencompass_fastvllm.results.paired import LEVEL, Difference, holm, paired
from opencompass_fastvllm.workflows.sweep.finding import Checkpoint


class Change(NamedTuple):
    difference: float  # in points
    p: float  # adjusted for all of the sweep's comparisons
    differs: str  # "better", "worse" or nothing
    compared_with: str

    def rounded(self, digits: int = 2) -> "Change":
        return self._replace(difference=round(self.difference, digits), p=float(f"{self.p:.3g}"))


Changes = dict[tuple[str, str], Change]  # by checkpoint and score


def changes_from_first(checkpoints: Sequence[Checkpoint]) -> Changes:
    first: dict[str, Checkpoint] = {}
    found: dict[tuple[str, str], Difference] = {}
    for checkpoint in checkpoints:
        for name, means in checkpoint.means.items():
            base = first.setdefault(name, checkpoint).means[name]
            if base is not means and base.by_question.keys() & means.by_question.keys():
                found[checkpoint.name, name] = paired(base, means)
    changes = {}
    for (key, gap), p in zip(found.items(), holm([gap.p for gap in found.values()]), strict=True):
        word = "" if p >= LEVEL else "better" if gap.mean > 0 else "worse"
        changes[key] = Change(
            first[key[1]].means[key[1]].scale * gap.mean, p, word, first[key[1]].name
        )
    return changes
