"""Finds the two sides of a comparison: runs, models of a run, or predictions files."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from opencompass_fastvllm.errors import ConfigError, some_of
from opencompass_fastvllm.results.compare import pair_up
from opencompass_fastvllm.results.samples import DatasetResult, read_sheet, sheets_of, with_marks
from opencompass_fastvllm.storage.run_folder import DatasetFiles, RunFolder
from opencompass_fastvllm.workflows.score import graded


class Side(NamedTuple):
    label: str
    sheets: list[DatasetResult]
    file: Path | None = None  # if it is one predictions file


class Pairing(NamedTuple):
    a: str
    b: str
    pairs: list[tuple[DatasetResult, DatasetResult]]
    notes: list[str]  # what could not be paired, and how it was marked


def pair(first: str, second: str | None) -> Pairing:
    a, b = _sides(first, second)
    notes = []
    if a.file and b.file and not all(sheet.is_marked for sheet in a.sheets + b.sheets):
        a, b = _marked_afresh(a), _marked_afresh(b)
        notes.append("Not both have marks of their own, so both were marked as `score` does.")
    elif not all(sheet.is_marked for side in (a, b) if side.file for sheet in side.sheets):
        a, b = (_marked_afresh(side) if side.file else side for side in (a, b))
        notes.append("The file was marked as `score` does, and the run by its own evaluator.")
    pairs = pair_up(*([sheet for sheet in side.sheets if sheet.is_marked] for side in (a, b)))
    for number, side in enumerate((a, b)):
        notes += _left_out("AB"[number], side, {id(both[number]) for both in pairs})
    if not pairs:
        raise ConfigError(
            "\n".join(["Nothing can be compared. Questions pair by their prompt and gold.", *notes])
        )
    return Pairing(a.label, b.label, pairs, notes)


def _left_out(letter: str, side: Side, paired: set[int]) -> Iterator[str]:
    if unmarked := [sheet.name for sheet in side.sheets if not sheet.is_marked]:
        yield (
            f"{letter} has no right or wrong for each row of {some_of(unmarked)}. Score it with "
            "-r, or give the two predictions files."
        )
    alone = [it.name for it in side.sheets if it.is_marked and id(it) not in paired]
    if alone:
        yield f"{letter}'s {some_of(alone)} has no marked counterpart with the same questions."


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
    run = next((it for it in runs if path.absolute().is_relative_to(it.predictions)), None)
    if path.is_file():
        inside = path.absolute().relative_to(run.predictions) if run else None
        results = run.results / inside if run and inside else path.with_suffix(".no-results")
        if not (sheet := read_sheet(DatasetFiles(path, results), path.stem)):
            raise ConfigError(f"{path} has no rows. Give a predictions file.")
        return Side(name, [sheet], path)
    if run and path.absolute() != run.predictions:
        model = path.absolute().relative_to(run.predictions).as_posix()
    run = run or RunFolder(path)
    if not (models := run.predicted_models()):
        inner = sorted(str(it) for it in path.glob("*") if RunFolder(it).predictions.is_dir())
        hint = f" Name one of its runs, such as {inner[-1]}." if inner else ""
        raise ConfigError(f"{name} holds no predictions.{hint}")
    if (model is None and len(models) > 1) or not (run.predictions / (model or "")).is_dir():
        raise ConfigError(f"{path} has {', '.join(models)}. Name one, as in {path}:{models[0]}.")
    return _of_model(run, model or models[0])


def _of_model(run: RunFolder, model: str) -> Side:
    return Side(f"{run.path}:{model}", sheets_of(run, model))


def _marked_afresh(side: Side) -> Side:
    assert side.file
    [sheet], (_, grades) = side.sheets, graded(side.file, None, False)
    verdicts, answers = [it.correct for it in grades], [it.answer for it in grades]
    samples = with_marks(list(sheet.samples), verdicts, answers)
    return side._replace(sheets=[replace(sheet, samples=samples)])
