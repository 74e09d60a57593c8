"""The file of a dataset's verdicts, one on each line. docs/formats.md has its keys."""

import contextlib
import json
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from opencompass_fastvllm.files import write_failure

FORMAT_VERSION = 1


class Verdict(NamedTuple):
    correct: bool | None  # None if there is no verdict, and `error` then says why
    reply: str = ""
    error: str = ""


class VerdictFile:
    """Verdicts by their key, which is a digest of the judge and of all that it was shown."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.latest: dict[str, Verdict] = {}
        self.failures: Counter[str] = Counter()
        content = path.read_bytes() if path.exists() else b""
        self._is_torn = content[-1:] not in (b"", b"\n")
        for line in content.splitlines():
            with contextlib.suppress(ValueError, KeyError, TypeError):  # a kill tore it
                record = json.loads(line)
                if record["format_version"] == FORMAT_VERSION:
                    self._note(record["key"], Verdict(*(record[key] for key in Verdict._fields)))

    def has(self, key: str) -> bool:
        return key in self.latest and self.latest[key].correct is not None

    def add(self, key: str, verdict: Verdict) -> None:
        line = json.dumps({"format_version": FORMAT_VERSION, "key": key, **verdict._asdict()})
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a") as file:
                file.write("\n" * self._is_torn + line + "\n")
        except OSError as error:
            raise write_failure(self._path, error) from error
        self._is_torn = False
        self._note(key, verdict)

    def _note(self, key: str, verdict: Verdict) -> None:
        self.latest[key] = verdict
        self.failures[key] += verdict.correct is None
