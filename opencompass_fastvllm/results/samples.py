"""Each stored output beside its prompt and its mark: predictions and results, joined."""

import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

from opencompass_fastvllm.digests import digest_json
from opencompass_fastvllm.errors import StorageError
from opencompass_fastvllm.results.outputs import answers_of_file
from opencompass_fastvllm.results.results import with_results
from opencompass_fastvllm.results.scores import Marks, distinct_names
from opencompass_fastvllm.storage.origins import Origin, read_origin, scoring_family
from opencompass_fastvllm.storage.rows import Output, asked_in, outputs_of
from opencompass_fastvllm.storage.run_folder import DatasetFiles, RunFolder

BETWEEN_OUTPUTS = "\n\n---\n\n"


@dataclass(frozen=True)
class ScoredSample:
    """One row of a predictions file. What the run did not record is None."""

    dataset: str
    row: int
    question: str  # a digest of the prompt and the gold, so the same for repeats
    repeat: int
    prompt: str
    images: tuple[str, ...]
    output: str
    answer_start: int | None  # None if the thinking never ended
    extracted: str | None
    gold: str | None
    correct: bool | None
    finish_reason: str | None
    output_tokens: int | None

    @property
    def answer(self) -> str:
        """The output without its thinking."""
        return "" if self.answer_start is None else self.output[self.answer_start :]


@dataclass(frozen=True)
class DatasetResult:
    """The samples of one dataset, or of several that are repeats of one another."""

    name: str
    samples: Sequence[ScoredSample]
    origin: Origin | None

    @cached_property
    def questions(self) -> dict[str, list[ScoredSample]]:
        found = defaultdict(list)
        for sample in self.samples:
            found[sample.question].append(sample)
        return dict(found)

    @property
    def is_marked(self) -> bool:
        return all(sample.correct is not None for sample in self.samples)

    @cached_property
    def means(self) -> dict[str, float]:
        return {
            question: fmean(bool(sample.correct) for sample in repeats)
            for question, repeats in self.questions.items()
        }

    @property
    def repeats(self) -> int:
        return min(map(len, self.questions.values()))


def sheets_of(
    run: RunFolder, model: str, names: Sequence[str] | None = None
) -> list[DatasetResult]:
    """Of the datasets whose predictions are whole. By default, of all that are there."""
    wanted = run.predicted_datasets(model) if names is None else names
    return merged([sheet for name in wanted if (sheet := read_sheet(run.files(model, name), name))])


def merged(sheets: Sequence[DatasetResult]) -> list[DatasetResult]:
    families: dict[str, list[DatasetResult]] = defaultdict(list)
    for sheet in sheets:
        origin = sheet.origin or Origin()
        alike = {key: value for key, value in origin.model.items() if not key.endswith(".seed")}
        alike |= {key: it for key, it in origin.dataset.items() if key.startswith("infer_cfg.")}
        marking = scoring_family(origin.scoring), sheet.is_marked
        facts = [sorted(sheet.questions), origin.files, alike, marking]
        families[digest_json(facts)].append(sheet)
    names = distinct_names([[sheet.name for sheet in family] for family in families.values()])
    return [
        DatasetResult(
            name, _numbered([it for sheet in family for it in sheet.samples]), family[0].origin
        )
        for name, family in zip(names, families.values(), strict=True)
    ]


def read_sheet(files: DatasetFiles, name: str) -> DatasetResult | None:
    parts = files.prediction_parts()
    rows = [row for part in parts for row in _read(part).values()]
    if not all(isinstance(row, dict) and "prediction" in row for row in rows):
        raise StorageError(f'{parts[0]} is no predictions file: its rows need a "prediction".')
    if not rows:
        return None
    origin = read_origin(parts[0])
    samples = _numbered(list(samples_of(name, rows, parts[0])))
    if files.results.exists() and not (origin and origin.outdates(files.results)):
        guessed = min(Counter(sample.question for sample in samples).values())
        repeats = origin.dataset.get("n", guessed) if origin else guessed
        marks = with_results(Marks(name, name), _read(files.results), len(rows), repeats)
        samples = with_marks(samples, marks.verdicts, marks.answers)
    return DatasetResult(name, samples, origin)


def with_marks(
    samples: list[ScoredSample], verdicts: Sequence[bool] | None, answers: Sequence[object] | None
) -> list[ScoredSample]:
    def each(values: Sequence[Any] | None) -> Sequence[Any]:
        return values if values and len(values) == len(samples) else [None] * len(samples)

    return [
        replace(sample, correct=correct, extracted=_as_text(answer))
        for sample, correct, answer in zip(samples, each(verdicts), each(answers), strict=True)
    ]


def samples_of(name: str, rows: Sequence[Mapping[str, Any]], file: Path) -> Iterator[ScoredSample]:
    """Without their marks, and each as a first repeat."""
    outputs = [list(outputs_of(str(number), row)) for number, row in enumerate(rows)]
    last = [own[-1] if own else Output("", "", 0) for own in outputs]
    answers = answers_of_file(last, file)
    for number, (row, own, answer) in enumerate(zip(rows, outputs, answers, strict=True)):
        text = BETWEEN_OUTPUTS.join(output.text for output in own) or str(row.get("prediction", ""))
        prompt, images = asked_in(row)
        gold = _as_text(row.get("gold"))
        tokens, reasons = _flat(row.get("output_tokens")), _flat(row.get("finish_reason"))
        yield ScoredSample(
            dataset=name,
            row=number,
            question=digest_json([" ".join(prompt.split()) or number, images, gold]),
            repeat=0,
            prompt=prompt,
            images=tuple(images),
            output=text,
            answer_start=answer and (len(text) - len(answer.text) if own else 0),
            extracted=None,
            gold=gold,
            correct=None,
            finish_reason=max(reasons, key=lambda reason: reason != "stop", default=None),
            output_tokens=sum(tokens) if tokens else None,
        )


def _numbered(samples: list[ScoredSample]) -> list[ScoredSample]:
    counters: dict[str, Iterator[int]] = defaultdict(itertools.count)
    return [replace(sample, repeat=next(counters[sample.question])) for sample in samples]


def _flat(value: Any) -> list[Any]:
    if isinstance(value, list):
        return [item for part in value for item in _flat(part)]
    return [] if value is None else [value]


def _as_text(value: object) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False)


def _read(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise StorageError(f"{file} is damaged, or is not OpenCompass's JSON ({error}).") from error
