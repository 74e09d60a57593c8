"""python -m benchmarks.chart: draws benchmarks/results as docs/benchmarks.png."""

from matplotlib.figure import Figure

from benchmarks.results import RESULTS, recorded
from benchmarks.workloads import WORKLOADS

OURS, THEIRS = "#1f77b4", "#a8a8a8"


def label(arm: dict, slowest: dict) -> str:
    """An unfinished arm's time is a lower bound, and so is a gain over it."""
    seconds = arm["generation_seconds"]
    if arm.get("unfinished"):
        return f"over {int(seconds)} s"
    if arm is slowest:
        return f"{seconds:.1f} s"
    over = "over " if slowest.get("unfinished") else ""
    return f"{seconds:.1f} s, {over}{slowest['generation_seconds'] / seconds:.2f}×"


def draw(axes, title: str, result: dict) -> None:
    arms = result["arms"]
    names = sorted(arms, key=lambda name: arms[name]["generation_seconds"])
    seconds = [arms[name]["generation_seconds"] for name in names]
    colours = [OURS if name.startswith("fastvllm") else THEIRS for name in names]
    bars = axes.barh(names, seconds, color=colours)
    axes.bar_label(bars, [label(arms[name], arms[names[-1]]) for name in names], padding=4)
    card = result["hardware"].split()[1].rstrip(",")
    axes.set_title(f"{title} ({card})", loc="left", fontsize=10, fontweight="bold")
    axes.set(xlim=(0, 1.3 * seconds[-1]), xticks=[])
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def main() -> None:
    # A file is one machine's run, so a workload can have several panels.
    runs = {name: recorded(name) for name in sorted(file.stem for file in RESULTS.glob("*.json"))}
    in_order = sorted(runs, key=lambda name: list(WORKLOADS).index(runs[name]["workload"]))
    results = {name: runs[name] for name in in_order if len(runs[name]["arms"]) > 1}
    heights = [len(result["arms"]) for result in results.values()]
    figure = Figure(figsize=(7, 0.4 + 0.3 * sum(heights) + 0.4 * len(heights)), layout="tight")
    rows = figure.subplots(len(results), squeeze=False, height_ratios=heights)
    for [axes], (name, result) in zip(rows, results.items(), strict=True):
        draw(axes, name, result)
    figure.suptitle("Measured generation time; each panel has its own scale", fontsize=10)
    figure.savefig(RESULTS.parents[1] / "docs" / "benchmarks.png", dpi=110)


if __name__ == "__main__":
    main()
