"""Joins the rows of a predictions file with their grades."""

import json
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from opencompass_fastvllm.digests import digest_json
from opencompass_fastvllm.grading.grader import Answer
from opencompass_fastvllm.results.questions import number_rows
from opencompass_fastvllm.results.results_file import Grades
from opencompass_fastvllm.results.samples import EvaluatorScore, ScoredSample
from opencompass_fastvllm.storage.rows import COLUMNS, Output, asked_in, outputs_of

BETWEEN_OUTPUTS = "\n\n---\n\n"
Row = Mapping[str, Any]


class StoredSample(NamedTuple):
    """What gets one grade: a whole row, or one of a row's several outputs."""

    number: int
    row: Row
    outputs: Sequence[Output]
    tokens: Sequence[int]
    finish_reasons: Sequence[str]

    @property
    def last_output(self) -> Output:
        return self.outputs[-1] if self.outputs else Output("", "", 0)


def stored_samples(rows: Mapping[int, Row], one_for_each_output: bool) -> list[StoredSample]:
    """List all rows' first outputs before their second ones, since each is then a repeat."""
    samples = [
        StoredSample(
            number,
            row,
            list(outputs_of(str(number), row)),
            _flat(row.get("output_tokens")),
            _flat(row.get("finish_reason")),
        )
        for number, row in rows.items()
    ]
    if not one_for_each_output:
        return samples
    repeats = zip_longest(*map(_split, samples))
    return [sample for repeat in repeats for sample in repeat if sample]


def scored_samples(
    dataset: str,
    stored: Sequence[StoredSample],
    answers: Sequence[Answer | None],
    grades: Grades | None,
    repeats: int | None,
) -> list[ScoredSample]:
    """Build the samples of a dataset that is known to have `repeats` repeats, if that is given."""

    def for_each_sample(values: Sequence[Any] | None) -> Sequence[Any]:
        return values if values and len(values) == len(stored) else [None] * len(stored)

    correct = for_each_sample(grades and grades.correct)
    extracted = for_each_sample(grades and grades.extracted)
    rewards = for_each_sample(grades and grades.rewards)
    verdicts = for_each_sample(grades and grades.verdicts)
    errors = for_each_sample(grades and grades.errors)
    asked = [asked_in(sample.row) for sample in stored]
    golds = [_gold_as_text(sample.row.get("gold")) for sample in stored]
    digests = [
        digest_json([" ".join(prompt.split()) or sample.number, images, gold])
        for sample, (prompt, images), gold in zip(stored, asked, golds, strict=True)
    ]
    samples = []
    for index, (question, repeat) in enumerate(number_rows(digests, golds, repeats)):
        (number, row, outputs, tokens, reasons), answer = stored[index], answers[index]
        texts = [output.text for output in outputs] or [str(row.get("prediction", ""))]
        text = BETWEEN_OUTPUTS.join(texts)
        samples.append(
            ScoredSample(
                dataset=dataset,
                row=number,
                question=question,
                repeat=repeat,
                prompt=asked[index][0],
                images=tuple(asked[index][1]),
                output=text,
                answer_start=answer and (len(text) - len(answer.text) if outputs else 0),
                extracted=_as_text(extracted[index]),
                gold=golds[index],
                columns=columns if isinstance(columns := row.get(COLUMNS), dict) else {},
                correct=correct[index],
                finish_reason=max(reasons, key=lambda reason: reason != "stop", default=None),
                output_tokens=sum(tokens) if tokens else None,
                looped=any(output.looped for output in outputs),
                reward=rewards[index],
                verdict=verdicts[index],
                grading_error=errors[index],
            )
        )
    return samples


def with_ending_counts(score: EvaluatorScore, stored: Sequence[StoredSample]) -> EvaluatorScore:
    """Count the outputs that were cut or looped, if every row records how it ended."""
    if not (stored and all(sample.finish_reasons for sample in stored)):
        return score
    outputs = [output for sample in stored for output in sample.outputs]
    return score._replace(
        cut=sum(output.ending == "length" for output in outputs),
        looping=sum(output.looped or output.ending == "loop" for output in outputs),
    )


def _split(sample: StoredSample) -> list[StoredSample]:
    if len(sample.outputs) < 2:
        return [sample]
    return [
        sample._replace(
            outputs=[output],
            tokens=sample.tokens[index : index + 1],
            finish_reasons=sample.finish_reasons[index : index + 1],
        )
        for index, output in enumerate(sample.outputs)
    ]


def _flat(value: Any) -> list[Any]:
    if isinstance(value, list):
        return [item for part in value for item in _flat(part)]
    return [] if value is None else [value]


def _gold_as_text(gold: object) -> str | None:
    """Show a list of one accepted answer as that answer, so that both forms are one question."""
    return _as_text(gold[0] if isinstance(gold, list) and len(gold) == 1 else gold)


def _as_text(value: object) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False)
