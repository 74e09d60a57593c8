"""What a check found."""

from collections.abc import Iterable
from typing import NamedTuple

from opencompass_fastvllm.errors import FastVLLMError

SUBJECTS_NAMED = 3


class PreflightFinding(NamedTuple):
    subject: str
    text: str
    fatal: bool = True


def cause(error: BaseException) -> str:
    text = str(error).strip().rstrip(".")
    return text if isinstance(error, FastVLLMError) else f"{type(error).__name__}: {text:.400}"


def summed_up(findings: Iterable[PreflightFinding]) -> str:
    """One line for each problem, however many datasets have it."""
    subjects: dict[str, dict[str, None]] = {}
    for finding in findings:
        subjects.setdefault(finding.text, {})[finding.subject] = None
    lines = []
    for text, names in subjects.items():
        others = len(names) - SUBJECTS_NAMED
        named = ", ".join(list(names)[:SUBJECTS_NAMED]) + f" and {others} more" * (others > 0)
        lines.append(f"- {named}: {text}")
    return "\n".join(lines)
