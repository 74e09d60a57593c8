"""python -m benchmarks.chart: draws benchmarks/results as docs/benchmarks.png."""

from matplotlib.figure import Figure

from benchmarks.results import RESULTS, recorded
from benchmarks.workloads import WORKLOADS

OURS, THEIRS = "#1f77b4", "#a8a8a8"


def draw(axes, result: dict) -> None:
    """Gains are over the slowest arm."""
    arms = {name: arm["generation_seconds"] for name, arm in result["arms"].items()}
    slowest = max(arms.values())
    names = sorted(arms, key=arms.get)
    colours = [OURS if name.startswith("fastvllm") else THEIRS for name in names]
    bars = axes.barh(names, [arms[name] for name in names], color=colours)
    gains = [f", {slowest / arms[it]:.2f}×" if arms[it] < slowest else "" for it in names]
    labels = [f"{arms[name]:.1f} s{gain}" for name, gain in zip(names, gains, strict=True)]
    axes.bar_label(bars, labels, padding=4)
    card = result["hardware"].split()[1].rstrip(",")
    axes.set_title(f"{result['workload']} ({card})", loc="left", fontsize=10, fontweight="bold")
    axes.set(xlim=(0, 1.3 * slowest), xticks=[])
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def main() -> None:
    results = [recorded(name) for name in WORKLOADS if (RESULTS / f"{name}.json").exists()]
    heights = [len(result["arms"]) for result in results]
    figure = Figure(figsize=(7, 0.4 + 0.3 * sum(heights) + 0.4 * len(heights)), layout="tight")
    rows = figure.subplots(len(results), squeeze=False, height_ratios=heights)
    for [axes], result in zip(rows, results, strict=True):
        draw(axes, result)
    figure.suptitle("Measured generation time; each workload has its own scale", fontsize=10)
    figure.savefig(RESULTS.parents[1] / "docs" / "benchmarks.png", dpi=110)


if __name__ == "__main__":
    main()
