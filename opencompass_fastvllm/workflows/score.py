"""Marks saved predictions again."""

import re
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from opencompass_fastvllm.digests import digest_json
from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.grading.grader import Grade
from opencompass_fastvllm.grading.rows import grade_rows
from opencompass_fastvllm.results.outputs import answers_of_file, past_unseen_thinking
from opencompass_fastvllm.results.scores import Marks, Score, combine
from opencompass_fastvllm.storage.saved_outputs import SavedOutput, read_outputs

LETTERS = "ABCDEFGHIJ"
LETTER = re.compile(r"\(?([A-Ja-j])[).]?")


def score_files(files: Sequence[Path], thinking: bool | None, strict: bool) -> list[Score]:
    several_models = len({file.absolute().parent for file in files}) > 1
    return combine(_marks(file, thinking, strict, several_models) for file in dict.fromkeys(files))


def graded(
    file: Path, thinking: bool | None, strict: bool
) -> tuple[list[SavedOutput], list[Grade]]:
    rows = list(read_outputs(file))
    if not rows:
        raise ConfigError(f"{file} has no rows. Give a predictions file.")
    outputs, references = [row.output for row in rows], _references(file, rows)
    answers = answers_of_file(outputs, file, thinking)
    if thinking:
        answers = list(map(past_unseen_thinking, outputs, answers))
    names = [output.row for output in outputs]
    choices = _choices(references)
    references = [
        gold.strip("().") if kind else gold for gold, kind in zip(references, choices, strict=True)
    ]
    return rows, grade_rows(str(file), names, answers, references, choices, strict)


def _marks(file: Path, thinking: bool | None, strict: bool, with_folder: bool) -> Marks:
    rows, grades = graded(file, thinking, strict)
    outputs = [row.output for row in rows]
    questions: dict[str, list[bool]] = {}
    for row, grade in zip(rows, grades, strict=True):
        question = row.question or row.output.row.partition("[")[0]
        questions.setdefault(digest_json([question, grade.reference]), []).append(grade.correct)
    repeats = min(map(len, questions.values()))
    means, endings = list(map(fmean, questions.values())), [output.ending for output in outputs]
    return Marks(
        name=f"{file.absolute().parent.name}/{file.stem}" if with_folder else file.stem,
        family=digest_json([str(file.absolute().parent), *questions]),
        metric="accuracy",
        value=100 * fmean(means),
        questions=len(means),
        repeats=repeats,
        planned_repeats=repeats,
        means=means,
        cut=endings.count("length") if all(endings) else None,
        looping=sum(output.looped for output in outputs) if all(endings) else None,
        unextracted=sum(grade.answer is None for grade in grades),
        unboxed=sum(grade.unboxed for grade in grades),
    )


def _references(file: Path, rows: Sequence[SavedOutput]) -> list[str]:
    references = []
    # OpenCompass leaves out a reference that is the number 0.
    numeric = {type(row.gold) for row in rows} & {int, float}
    for row in rows:
        gold = 0 if row.gold is None and numeric else row.gold
        if type(gold) not in (str, int, float):
            raise ConfigError(
                f'{file}: row {row.output.row} needs one reference answer, as "gold".'
            )
        references.append(str(gold).strip())
    return references


def _choices(references: Sequence[str]) -> list[str | None]:
    """Where most references are letters, those rows are choices. One odd row spoils no other."""
    letters = [LETTER.fullmatch(text) for text in references]
    found = [letter[1].upper() for letter in letters if letter]
    if 2 * len(found) <= len(references):
        return [None] * len(references)
    offered = LETTERS[: LETTERS.index(max([*found, "D"])) + 1]
    return [offered if letter else None for letter in letters]
