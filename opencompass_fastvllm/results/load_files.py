"""Loads predictions files and JSON Lines from anywhere, and grades them with our own grader."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.grading.options import (
    letters_up_to,
    listed_options,
    looks_like_choices,
    named_letters,
)
from opencompass_fastvllm.grading.rows import grade_rows
from opencompass_fastvllm.results.load_dataset import StoredDataset
from opencompass_fastvllm.results.merging import LoadedDataset, merge_repeats
from opencompass_fastvllm.results.outputs import answers_of_file, past_unseen_thinking
from opencompass_fastvllm.results.results_file import Grades
from opencompass_fastvllm.results.rows import (
    StoredSample,
    scored_samples,
    stored_samples,
    with_ending_counts,
)
from opencompass_fastvllm.results.samples import DatasetResult, EvaluatorScore
from opencompass_fastvllm.storage.origins import read_origin
from opencompass_fastvllm.storage.rows import asked_in
from opencompass_fastvllm.storage.run_folder import DatasetFiles
from opencompass_fastvllm.storage.saved_outputs import read_rows


def load_files(
    files: Sequence[Path], thinking: bool | None = None, strict: bool = False
) -> list[DatasetResult]:
    """Grade the files. Each folder stands for one model, so only its own files can be repeats."""
    by_folder = defaultdict(list)
    for file in dict.fromkeys(files):
        by_folder[file.absolute().parent].append(file)
    results = []
    for folder, own in by_folder.items():
        prefix = f"{folder.name}/" if len(by_folder) > 1 else ""
        results += merge_repeats(
            [_load(prefix + file.stem, file, thinking, strict) for file in own]
        )
    return results


def _load(name: str, file: Path, thinking: bool | None, strict: bool) -> LoadedDataset:
    rows = dict(enumerate(row for _, row in read_rows(file)))
    if not (stored := [sample for sample in stored_samples(rows, True) if sample.outputs]):
        raise ConfigError(f"{file} has no rows. Give a predictions file.")
    outputs, references = [sample.last_output for sample in stored], _references(file, stored)
    answers = answers_of_file(outputs, file, thinking)
    if thinking:
        answers = list(map(past_unseen_thinking, outputs, answers))
    questions = [asked_in(sample.row)[0] for sample in stored]
    choices = _choices(references, questions)
    row_names = [output.row for output in outputs]
    found = grade_rows(str(file), row_names, answers, references, choices, strict, questions)
    score = EvaluatorScore(
        "accuracy",
        value=0,
        questions=0,
        repeats=0,
        unextracted=sum(grade.answer is None for grade in found),
        unboxed=sum(grade.unboxed for grade in found),
    )
    grades = Grades(score, [grade.correct for grade in found], [grade.answer for grade in found])
    repeats = None
    if origin := read_origin(file):
        repeats = origin.dataset.get("n", 0) * (len(stored) // len(rows))
        # The run's own evaluator has no part in these grades.
        origin.scoring = {"eval_cfg.evaluator.type": "FinalAnswerEvaluator"}
    samples = scored_samples(name, stored, answers, grades, repeats)
    result = DatasetResult(name, samples, origin, datasets=(name,))
    score = score._replace(
        value=result.accuracy, questions=len(result.questions), repeats=result.repeats
    )
    scores = (with_ending_counts(score, stored),)
    return LoadedDataset(
        StoredDataset(str(file), DatasetFiles(file, file)),
        replace(result, evaluator_scores=scores, planned_repeats=result.repeats),
    )


def _references(file: Path, stored: Sequence[StoredSample]) -> list[list[str]]:
    """Return the accepted answers of each sample."""
    golds = [sample.row.get("gold") for sample in stored]
    # OpenCompass leaves out a reference that is the number 0.
    missing = 0 if set(map(type, golds)) & {int, float} else None
    golds = [missing if gold is None else gold for gold in golds]
    lists = [gold if isinstance(gold, list) else [gold] for gold in golds]
    for sample, accepted in zip(stored, lists, strict=True):
        if not accepted or any(type(gold) not in (str, int, float) for gold in accepted):
            raise ConfigError(
                f'{file}: row {sample.number} needs a reference answer as "gold", or a list of '
                "accepted answers."
            )
    return [[str(gold).strip() for gold in accepted] for accepted in lists]


def _choices(references: Sequence[Sequence[str]], questions: Sequence[str]) -> list[str | None]:
    """Treat the rows whose references are letters as multiple choice, if most rows are such.

    The grader itself knows a choice by the options in its prompt, which a file may not have.
    """
    named = [list(map(named_letters, accepted)) for accepted in references]
    rows = [list(filter(None, row)) if all(map(looks_like_choices, row)) else [] for row in named]
    found = [letters for row in rows for letters in row]
    # References that all have several letters may be products, or names of line segments.
    if 2 * sum(map(bool, rows)) <= len(rows) or min(map(len, found)) > 1:
        return [None] * len(rows)
    offered = letters_up_to("".join(found))
    return [
        letters_up_to(offered + "".join(listed_options(question))) if row else None
        for row, question in zip(rows, questions, strict=True)
    ]
