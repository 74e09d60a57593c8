"""The problems that preflight finds, and their text."""

from collections.abc import Iterable
from typing import NamedTuple

from opencompass_fastvllm.errors import FastVLLMError, some_of


class PreflightFinding(NamedTuple):
    subject: str
    text: str
    fatal: bool = True


def cause(error: BaseException) -> str:
    text = str(error).strip().rstrip(".")
    return text if isinstance(error, FastVLLMError) else f"{type(error).__name__}: {text:.400}"


def summed_up(findings: Iterable[PreflightFinding]) -> str:
    """Return one line for each problem, however many datasets have it."""
    subjects: dict[str, dict[str, None]] = {}
    for finding in findings:
        subjects.setdefault(finding.text, {})[finding.subject] = None
    return "\n".join(f"- {some_of(list(names))}: {text}" for text, names in subjects.items())
