"""Writes a sweep as a CSV file, a plot and text."""

import csv
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from opencompass_fastvllm.files import write_failure
from opencompass_fastvllm.reporting.csv_cells import never_a_formula
from opencompass_fastvllm.reporting.score_table import HEADINGS, cells, form_of, ungraded_note
from opencompass_fastvllm.reporting.table import as_text
from opencompass_fastvllm.results.results_file import REWARD
from opencompass_fastvllm.results.scores import Score
from opencompass_fastvllm.text_files import EXCEL_ENCODING
from opencompass_fastvllm.workflows.sweep.changes import Change, Changes, changes_from_first
from opencompass_fastvllm.workflows.sweep.finding import Checkpoint

SCORE_COLUMNS = (
    "metric", "score", "low", "high", "questions", "repeats", "cut", "looping", "unextracted",
)  # fmt: skip


def write_sweep(checkpoints: Sequence[Checkpoint], folder: Path) -> None:
    from matplotlib import rc_context

    changes = changes_from_first(checkpoints)
    try:
        _write_csv(checkpoints, changes, folder / "sweep.csv")
        with rc_context({"text.parse_math": False}):  # a name may hold dollar signs
            _write_plot(checkpoints, changes, folder / "sweep.png")
    except OSError as error:
        raise write_failure(folder, error) from error


def format_sweep(checkpoints: Sequence[Checkpoint]) -> str:
    changes = changes_from_first(checkpoints)
    forms = {score.name: form_of(score) for each in checkpoints for score in each.scores}
    words = {
        key: f"{change.difference:+{forms[key[1]]}} {change.differs}".strip()
        for key, change in changes.items()
    }
    words |= {(change.compared_with, name): "the first" for (_, name), change in changes.items()}
    rows = [
        [checkpoint.name, *cells(score), words.get((checkpoint.name, score.name), "")]
        for checkpoint in checkpoints
        for score in checkpoint.scores
    ]
    notes = [
        f"{checkpoint.name}, {ungraded_note(score)}"
        for checkpoint in checkpoints
        for score in checkpoint.scores
        if score.ungraded_rows
    ]
    table = as_text(
        ("checkpoint", *HEADINGS, "from first"),
        rows,
        left=("checkpoint", "dataset", "metric", "from first"),
    )
    return "\n".join(filter(None, [table, format_notes(checkpoints), *notes]))


def format_notes(checkpoints: Sequence[Checkpoint], every: bool = False) -> str:
    return "\n".join(
        f"{checkpoint.name}: {checkpoint.status}; {checkpoint.note or checkpoint.folder}"
        for checkpoint in checkpoints
        if checkpoint.note or every
    )


def _write_csv(checkpoints: Sequence[Checkpoint], changes: Changes, path: Path) -> None:
    columns = ("checkpoint", "step", "dataset", *SCORE_COLUMNS, "status", "note", *Change._fields)
    with path.open("w", newline="", encoding=EXCEL_ENCODING) as file:
        table = csv.DictWriter(file, columns, extrasaction="ignore")
        table.writeheader()
        for checkpoint in checkpoints:
            note = " ".join(checkpoint.note.split())
            common = {
                "checkpoint": checkpoint.name,
                "step": checkpoint.step,
                "status": checkpoint.status,
                "note": note,
            }
            rows = [
                score.rounded()._asdict() | {"dataset": score.name} for score in checkpoint.scores
            ]
            for row in rows:
                if change := changes.get((checkpoint.name, row["dataset"])):
                    row |= change.rounded(6 if row["metric"] == REWARD else 2)._asdict()
            for row in rows or [{}]:
                table.writerow({key: never_a_formula(cell) for key, cell in (common | row).items()})


def _write_plot(checkpoints: Sequence[Checkpoint], changes: Changes, path: Path) -> None:
    from matplotlib.figure import Figure

    by_step = len({checkpoint.step for checkpoint in checkpoints} - {None}) == len(checkpoints)
    places = [
        checkpoint.step or 0 if by_step else number for number, checkpoint in enumerate(checkpoints)
    ]
    lines: dict[str, list[tuple[float, Score]]] = defaultdict(list)
    for place, checkpoint in zip(places, checkpoints, strict=True):
        for score in checkpoint.scores:
            if score.score is not None and not score.partial:
                lines[score.name].append((place, score))

    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    for name, points in lines.items():
        steps = [place for place, _ in points]
        scores = [score.score or 0 for _, score in points]
        [line] = axes.plot(steps, scores, marker="o", label=name)
        if all(score.low is not None for _, score in points):
            lows, highs = (
                [score.low or 0 for _, score in points],
                [score.high or 0 for _, score in points],
            )
            axes.fill_between(steps, lows, highs, color=line.get_color(), alpha=0.15, linewidth=0)
    stars = [
        (place, score.score)
        for place, checkpoint in zip(places, checkpoints, strict=True)
        for score in checkpoint.scores
        if (change := changes.get((checkpoint.name, score.name))) and change.differs
    ]
    if stars:
        across, heights = zip(*stars, strict=True)
        axes.scatter(across, heights, marker="*", s=160, color="black", zorder=3)
        axes.set_title(
            "A star differs significantly from the first checkpoint", loc="left", fontsize=9
        )
    if not by_step:
        axes.set_xticks(
            places, [checkpoint.name for checkpoint in checkpoints], rotation=30, ha="right"
        )
    axes.set(xlabel="step" if by_step else "checkpoint", ylabel="score, with its 95% interval")
    axes.grid(alpha=0.3)
    if lines:
        figure.legend(axes.get_lines(), list(lines), loc="outside right upper", frameon=False)
    figure.savefig(path, dpi=150)
