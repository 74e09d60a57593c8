"""Packs samples for the viewer: a small index, and the texts in compressed chunks.

The texts are one series of records: a question, then its samples, then the next question.
"""

import base64
import gzip
import json
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from opencompass_fastvllm.reporting.loop_start import loop_start
from opencompass_fastvllm.reporting.viewer.formulas import FORMULA, as_formula, formulas_in
from opencompass_fastvllm.reporting.viewer.thumbnails import Picture, thumbnails
from opencompass_fastvllm.results.groups import value_as_text
from opencompass_fastvllm.results.samples import ScoredSample

CHUNK_CHARACTERS = 500_000
TITLE_CHARACTERS = 90
SHORT_ANSWER_CHARACTERS = 24
GRADES = {True: "right", False: "wrong", None: "ungraded"}
ENDINGS = {
    "stop": "finished", "length": "cut", "loop": "looping", "budget": "forced", None: "unknown",
}  # fmt: skip

Question = Sequence[Sequence[ScoredSample]]  # for each side, the question's repeats in order
Record = dict[str, Any]


class Group(NamedTuple):
    """The questions under one heading of the viewer."""

    name: str
    questions: Sequence[Question]
    note: str = ""
    model: str = ""  # for addresses; without it they hold `name`, which a growing run can change
    unfinished: frozenset[str] = frozenset()  # the datasets that are still missing samples


class PackedSamples(NamedTuple):
    """What a page embeds. Each string is base64, so none can close its HTML element."""

    samples: int
    contents: str
    chunks: list[str]
    formulas: list[str]  # for each chunk, and last for the titles
    images: list[str]


def pack(groups: Sequence[Group], sides: Sequence[str] = ("",)) -> PackedSamples:
    """Pack the groups for one page. A comparison gives a label for each of its two sides."""
    groups = [group for group in groups if group.questions]
    questions = [question for group in groups for question in group.questions]
    samples = [sample for question in questions for sample in _samples(question)]
    loops = list(map(loop_start, samples))
    # If not all the images fit, those of wrongly answered questions matter most.
    by_need = sorted(questions, key=_is_solved)
    pictures, images = thumbnails(image for question in by_need for image in question[0][0].images)
    chunks = list(_chunked(_records(questions, iter(loops), pictures)))
    titles = [title for group in groups for title in _titles(group)]
    contents = {
        "formulaPattern": FORMULA.pattern,
        "sides": sides,
        "groups": list(map(_heading, groups)),
        "chunkSizes": list(map(len, chunks)),
        "titles": titles,
        "rows": [question[0][0].row for question in questions],
        "sideSizes": [len(side) for question in questions for side in question],
        "datasets": [sample.dataset for sample in samples],
        "questionIds": [name for group in groups for name in _question_ids(group)],
        "grades": [GRADES[sample.correct] for sample in samples],
        "endings": list(map(_ending, samples, loops)),
        "tokens": [sample.output_tokens for sample in samples],
        "characters": [len(sample.output) for sample in samples],
        "shortAnswers": [
            _shortened(sample.extracted or "", SHORT_ANSWER_CHARACTERS) for sample in samples
        ],
    }
    if any(sample.reward is not None for sample in samples):
        contents["rewards"] = [sample.reward for sample in samples]
        contents["grades"] = list(map(_grade_with_rewards, samples))
    with ThreadPoolExecutor(4) as threads:
        # The threads compress while this one converts formulas.
        blocks = threads.map(_compressed, [contents, *chunks])
        formulas = [
            threads.submit(_compressed, formulas_in(texts))
            for texts in (*map(_texts_with_formulas, chunks), titles)
        ]
    return PackedSamples(
        len(samples), next(blocks), list(blocks), [block.result() for block in formulas], images
    )


def _texts_with_formulas(chunk: list[Record]) -> Iterator[str]:
    for record in chunk:
        yield record["text"]
        if answer := as_formula(record.get("gold") or record.get("extracted")):
            yield answer


def _samples(question: Question) -> list[ScoredSample]:
    return [sample for side in question for sample in side]


def _grade_with_rewards(sample: ScoredSample) -> str:
    is_number = sample.correct is None and sample.reward is not None and not sample.grading_error
    return "rewarded" if is_number else GRADES[sample.correct]


def _heading(group: Group) -> Record:
    name, model = group.name, group.model or group.name
    return {"name": name, "note": group.note, "model": model, "size": len(group.questions)}


def _is_solved(question: Question) -> bool:
    return all(sample.correct for side in question for sample in side)


def _question_ids(group: Group) -> Iterator[str]:
    """Yield the name that each sample's question has in addresses.

    An unfinished dataset holds only the repeats that have finished. Counting those would give a
    sample another number as more finish, so its row goes into the name.
    """
    for question in group.questions:
        for sample in _samples(question):
            is_finished = sample.prompt and sample.dataset not in group.unfinished
            yield sample.question if is_finished else f"{sample.question}-row{sample.row}"


def _ending(sample: ScoredSample, loop: int | None) -> str:
    ending = ENDINGS.get(sample.finish_reason, "refused")
    return "looping" if loop is not None and ending != "forced" else ending


def _titles(group: Group) -> list[str]:
    """Return the start of each prompt, after the instructions and examples that all share."""
    prompts = [question[0][0].prompt for question in group.questions]
    shared = os.path.commonprefix(prompts)  # noqa: RUF071
    if shared in prompts:
        shared = shared.rstrip()[:-TITLE_CHARACTERS]
    start = max(shared.rfind(end) + len(end) if end in shared else 0 for end in ("\n", ": ", ". "))
    return [_shortened(prompt[start:], TITLE_CHARACTERS) for prompt in prompts]


def _shortened(text: str, max_length: int) -> str:
    line = " ".join(text[: 4 * max_length].split())
    return line if len(line) <= max_length else f"{line[: max_length - 1]}…"


def _records(
    questions: Sequence[Question], loops: Iterator[int | None], pictures: dict[str, Picture]
) -> Iterator[Record]:
    for question in questions:
        first = question[0][0]
        images = [pictures[image]._asdict() for image in first.images]
        columns = [[name, value_as_text(value)] for name, value in first.columns.items()]
        yield {"text": first.prompt, "gold": first.gold, "images": images, "columns": columns}
        for sample in _samples(question):
            record = {
                "text": sample.output,
                "extracted": sample.extracted,
                "answerStart": _in_utf_16(sample.output, sample.answer_start),
                "loopStart": _in_utf_16(sample.output, next(loops)),
                "row": sample.row,
                "reason": sample.finish_reason,
            }
            if sample.verdict or sample.grading_error:
                record |= {"verdict": sample.verdict, "gradingError": sample.grading_error}
            yield record


def _in_utf_16(text: str, index: int | None) -> int | None:
    """Convert an index into UTF-16 units, since JavaScript counts an emoji as two characters."""
    return index and len(text[:index].encode("utf-16-le", "replace")) // 2


def _chunked(records: Iterator[Record]) -> Iterator[list[Record]]:
    chunk, size = [], 0
    for record in records:
        chunk.append(record)
        size += len(record["text"]) + len(record.get("gold") or record.get("extracted") or "") + 100
        if size >= CHUNK_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _compressed(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return base64.b64encode(gzip.compress(text.encode(errors="replace"), 4, mtime=0)).decode()
