"""The record beside each predictions file of what made it. docs/formats.md has its keys."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from opencompass_fastvllm import credentials
from opencompass_fastvllm.checkpoints.fingerprint import content_digest
from opencompass_fastvllm.digests import digest_json
from opencompass_fastvllm.errors import StorageError
from opencompass_fastvllm.files import write_json

FORMAT_VERSION = 1
SUFFIX = ".origin"
SHOWN_CHARACTERS = 160
SHOWN_AS = {"the output cap": "the output limit"}  # a stored key cannot change
OUTDATED = "made from earlier predictions"


class Markers(msgspec.Struct):
    start: str
    end: str
    opened_by_prompt: bool


class Origin(msgspec.Struct):
    format_version: int = FORMAT_VERSION
    # Where the weights were. Like the next three, empty for unmodified OpenCompass's predictions.
    paths: list[str] = []
    files: dict[str, Any] = {}
    model: dict[str, Any] = {}
    dataset: dict[str, Any] = {}
    scoring: dict[str, Any] = {}
    # The digest of a results file that was made from earlier predictions.
    outdated_results: str | None = None
    # Whether each row says where its answer starts. If not, `thinking` helps to find that.
    answers_recorded: bool = False
    thinking: Markers | None = None
    # Whether each row's `prediction` is the answer alone, with the rest under `thinking`.
    thinking_apart: bool = False

    def outdates(self, results: Path) -> bool:
        if not (self.outdated_results and results.exists()):
            return False
        return self.outdated_results == content_digest([results])


def read_origin(predictions: Path) -> Origin | None:
    path = predictions.with_suffix(SUFFIX)
    if not path.exists():
        return None
    try:
        fields = msgspec.json.decode(path.read_bytes(), type=dict)
        if (version := fields["format_version"]) <= FORMAT_VERSION:
            return msgspec.convert(credentials.masked(fields), Origin)
    except (OSError, ValueError, KeyError, TypeError, msgspec.MsgspecError) as error:
        raise StorageError(
            f"{path} is damaged ({error}). Move it away to take its predictions on trust."
        ) from error
    raise StorageError(
        f"{path} has format {version}, and this release reads up to {FORMAT_VERSION}. "
        "Upgrade opencompass_fastvllm."
    )


def write_origin(predictions: Path, origin: Origin) -> None:
    write_json(predictions.with_suffix(SUFFIX), msgspec.to_builtins(origin))


def scoring_family(scoring: Mapping[str, Any]) -> str:
    """Return a digest of the scoring that repeats share, though a judge's config names each."""
    return digest_json({key: value for key, value in scoring.items() if not key.endswith(".abbr")})


def changes(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    """Describe each setting that differs."""
    found = []
    for name in sorted({*before, *after}):
        old, new = before.get(name), after.get(name)
        if old != new:
            name = SHOWN_AS.get(name, name)
            brief = max(len(repr(old)), len(repr(new))) <= SHOWN_CHARACTERS
            found.append(f"{name} changed from {old!r} to {new!r}" if brief else f"{name} changed")
    return found
