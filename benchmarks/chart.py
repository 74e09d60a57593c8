"""python -m benchmarks.chart: draws the main rows of the table as docs/benchmarks.png."""

from matplotlib.figure import Figure

from benchmarks.results import recorded
from benchmarks.table import BASELINES, PAGE, card, gain, measure, seconds

OURS, THEIRS = "#1f77b4", "#a8a8a8"
TITLES = {
    "whole-run": "QwQ's whole outputs, with the KV cache of two L20s",
    "long-traces": "Decoding at QwQ's full size, without the packed KV cache",
    "kv-starved": "Two L20s in small",
    "fp8": "The same with FP8, which can change a score",
    "suite": "Five datasets",
    "vision": "2,000 images",
}


def draw(axes, name: str) -> None:
    result = recorded(name)
    arms, first = result["arms"], BASELINES[name]
    speed = {key: arm.get("tokens_per_second") or 1 / seconds(arm) for key, arm in arms.items()}
    names = sorted(arms, key=speed.get, reverse=True)
    colours = [THEIRS if key == first else OURS for key in names]
    bars = axes.barh(names, [speed[key] for key in names], color=colours)
    labels = [f"{measure(arms[key])}  {gain(arms[key], arms[first])}" for key in names]
    axes.bar_label(bars, labels, padding=4)
    axes.set_title(f"{TITLES[name]} ({card(result)})", loc="left", fontsize=10, fontweight="bold")
    axes.set(xlim=(0, 1.45 * max(speed.values())), xticks=[])
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def main() -> None:
    heights = [len(recorded(name)["arms"]) for name in TITLES]
    figure = Figure(figsize=(7, 0.4 + 0.3 * sum(heights) + 0.4 * len(heights)), layout="tight")
    for axes, name in zip(figure.subplots(len(TITLES), height_ratios=heights), TITLES, strict=True):
        draw(axes, name)
    figure.suptitle("Measured speed: longer is faster, on each panel's own scale", fontsize=10)
    figure.savefig(PAGE.with_suffix(".png"), dpi=110)


if __name__ == "__main__":
    main()
