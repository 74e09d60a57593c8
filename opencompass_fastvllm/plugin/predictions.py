"""Adds to OpenCompass's prediction rows how each output ended."""

from collections.abc import Mapping
from typing import Any

from opencompass_fastvllm.traces.outcome import Outcome

Rows = Mapping[str, dict[str, Any]]


class Prediction(str):
    """Text that carries its outcome through an unmodified inferencer."""

    outcome: Outcome

    def __new__(cls, outcome: Outcome) -> "Prediction":
        text = super().__new__(cls, outcome.text)
        text.outcome = outcome
        return text

    def __reduce__(self) -> tuple[Any, ...]:
        return Prediction, (self.outcome,)


def _each(prediction: object, attribute: str) -> Any:
    """Return the attribute in the prediction's shape. A turn from the dataset is all answer."""
    if isinstance(prediction, list | tuple):
        return [_each(item, attribute) for item in prediction]
    if isinstance(prediction, dict):  # one round of a dialogue
        return _each(prediction.get("assistant"), attribute)
    if isinstance(prediction, Prediction):
        return getattr(prediction.outcome, attribute)
    return 0 if attribute == "answer_start" else None


def with_endings(rows: Rows) -> Rows:
    for row in rows.values():
        for key in ("output_tokens", "finish_reason", "ending", "looped", "answer_start"):
            row[key] = _each(row["prediction"], key)
        if isinstance(row["prediction"], Prediction) and row["prediction"].outcome.problem:
            row["problem"] = row["prediction"].outcome.problem
    return rows
