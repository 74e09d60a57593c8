"""Finds the two sides of a comparison: runs, models of a run, or files of outputs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from opencompass_fastvllm.errors import ConfigError, some_of
from opencompass_fastvllm.results.compare import Pair
from opencompass_fastvllm.results.load_dataset import StoredDataset, load_dataset
from opencompass_fastvllm.results.load_files import load_files
from opencompass_fastvllm.results.load_run import load_run
from opencompass_fastvllm.results.run_alike import grading_version
from opencompass_fastvllm.results.same_questions import PAIRINGS
from opencompass_fastvllm.results.samples import DatasetResult
from opencompass_fastvllm.results.scores import score_of
from opencompass_fastvllm.storage.run_folder import DatasetFiles, RunFolder


class Side(NamedTuple):
    label: str
    results: list[DatasetResult]  # empty for a file that has no grades of its own
    file: Path | None = None


class Pairing(NamedTuple):
    a: str
    b: str
    pairs: list[Pair]
    notes: list[str]  # what could not be paired, and what was graded here
    unchecked: list[str]  # the datasets that have no counterpart, or lack some of their grades


def pair(first: str, second: str | None) -> Pairing:
    a, b = _sides(first, second)
    notes: list[str] = []
    unchecked = []
    if any(side.file and not side.results for side in (a, b)):
        notes.append(
            "A file has no grades of its own, so both were graded as `fastvllm score` does."
            if a.file and b.file
            else "The file was graded as `fastvllm score` does, and the run by its own evaluator."
        )
        a, b = (
            _of_file(side.label, side.file, load_files([side.file])) if side.file else side
            for side in (a, b)
        )
    pairs: list[Pair] = []
    for evidence, find in PAIRINGS.items():
        found = find(_unpaired(a, pairs, 0), _unpaired(b, pairs, 1))
        pairs += found
        if found and evidence != "prompts":
            names = some_of([result.name for result, _ in found])
            notes.append(f"The prompts of {names} differ. Questions pair by their {evidence}.")
    order = [result.name for result in a.results]
    pairs.sort(key=lambda both: order.index(both[0].name))
    for number, side in enumerate((a, b)):
        letter, paired = "AB"[number], {both[number].name for both in pairs}
        notes += _left_out(letter, side, paired)
        unchecked += [
            f"{letter}'s {result.name}"
            for result in side.results
            if result.name not in paired or not _is_complete(result)
        ]
    if mixed := [ours.name for ours, theirs in pairs if _graded_differently(ours, theirs)]:
        notes.append(
            f"A and B were graded by different rules on {some_of(mixed)}, so a difference may be "
            "the grader's. Resume both with -r, which grades again and generates nothing, and give "
            "--keep-thinking to both or to neither."
        )
    if not pairs:
        raise ConfigError(
            "\n".join(["Nothing can be compared. The questions or their golds differ.", *notes])
        )
    return Pairing(a.label, b.label, pairs, notes, unchecked)


def _is_complete(result: DatasetResult) -> bool:
    has_failures = any(score.ungraded for score in result.evaluator_scores)
    return result.is_graded and not (result.unfinished or has_failures or score_of(result).partial)


def _unpaired(side: Side, pairs: Sequence[Pair], number: int) -> list[DatasetResult]:
    paired = {both[number].name for both in pairs}
    return [result.graded for result in side.results if result.name not in paired]


def _graded_differently(a: DatasetResult, b: DatasetResult) -> bool:
    return len({grading_version(a), grading_version(b)} - {None}) > 1


def _left_out(letter: str, side: Side, paired: set[str]) -> Iterator[str]:
    if ungraded := [result.name for result in side.results if not result.graded.samples]:
        yield (
            f"{letter} has no grade for each row of {some_of(ungraded)}. Finish and score it with "
            "-r, or give the two predictions files."
        )
    alone = [result.name for result in side.results if result.name not in (*paired, *ungraded)]
    if alone:
        yield f"{letter}'s {some_of(alone)} has no graded counterpart with the same questions."
    for result in side.results:
        if result.name in alone and not result.is_right_or_wrong:
            yield f"{letter}'s {result.name} has rewards, which compare only with other rewards."
        if failed := sum(score.ungraded for score in result.evaluator_scores):
            yield (
                f"{letter}'s {result.name} has no grade for {failed} of its samples, which count "
                "against it. Resume it with -r before you trust this comparison."
            )


def _sides(first: str, second: str | None) -> tuple[Side, Side]:
    if second is None:
        run = RunFolder(Path(first))
        if len(models := run.predicted_models()) != 2:
            raise ConfigError(
                f"{first} is not a run of two models. Give A and B: each a run's folder, "
                "RUN:MODEL or a predictions file."
            )
        return _of_model(run, models[0]), _of_model(run, models[1])
    return _side(first), _side(second)


def _side(name: str) -> Side:
    path, model = Path(name).expanduser(), None
    if not path.exists() and ":" in name:
        folder, _, model = name.rpartition(":")
        path = Path(folder).expanduser()
    if not path.exists():
        raise ConfigError(f"{name} does not exist. Give a run's folder or a predictions file.")
    runs = map(RunFolder, (path.absolute(), *path.absolute().parents))
    run = next((run for run in runs if path.absolute().is_relative_to(run.predictions)), None)
    if path.is_file():
        return _of_file(name, path, _with_own_grades(run, path) if run else [])
    if run and path.absolute() != run.predictions:
        model = path.absolute().relative_to(run.predictions).as_posix()
    run = run or RunFolder(path)
    if not (models := run.predicted_models()):
        inner = sorted(str(each) for each in path.glob("*") if RunFolder(each).predictions.is_dir())
        hint = f" Name one of its runs, such as {inner[-1]}." if inner else ""
        raise ConfigError(f"{name} holds no predictions.{hint}")
    if (model is None and len(models) > 1) or not (run.predictions / (model or "")).is_dir():
        raise ConfigError(f"{path} has {', '.join(models)}. Name one, as in {path}:{models[0]}.")
    return _of_model(run, model or models[0])


def _of_model(run: RunFolder, model: str) -> Side:
    return Side(f"{run.path}:{model}", load_run(run, model))


def _of_file(label: str, file: Path, results: Sequence[DatasetResult]) -> Side:
    return Side(label, [replace(each, predictions={file.stem: [file]}) for each in results], file)


def _with_own_grades(run: RunFolder, file: Path) -> list[DatasetResult]:
    files = DatasetFiles(file, run.results / file.absolute().relative_to(run.predictions))
    if not files.results.exists():
        return []
    result = load_dataset(StoredDataset(file.stem, files))
    return [result] if result.is_graded else []
