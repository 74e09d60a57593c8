"""python -m benchmarks.table: writes benchmarks/results into docs/benchmarks.md."""

import re

from benchmarks.results import RESULTS, recorded

PAGE = RESULTS.parents[1] / "docs" / "benchmarks.md"
TABLE = re.compile(r"^\| workload \| card \|.*?\n(?!\|)", re.MULTILINE | re.DOTALL)
# Each results file that is shown, and the arm that the others in it are compared with.
BASELINES = {
    "whole-run": "stock",
    "whole-run-h200": "stock",
    "long-traces-defaults": "fastvllm",
    "long-traces": "plain",
    "kv-starved": "stock",
    "fp8-weights": "stock",
    "fp8": "stock",
    "suite": "stock",
    "suite-at-best": "stock-whole",
    "suite-drafts": "fastvllm",
    "drop-in": "stock",
    "drop-in-sampled": "stock",
    "vision": "bare-vllm",
    "loops": "bare-vllm",
}


def seconds(arm: dict) -> float:
    """Return an arm's time without kernel compilation, which only a machine's first arm pays."""
    return arm["generation_seconds"] - arm.get("stalled_seconds", 0)


def measure(arm: dict) -> str:
    if "tokens_per_second" in arm:
        return f"{arm['tokens_per_second']:,.0f} tokens/s"
    return f"over {int(seconds(arm))} s" if arm.get("unfinished") else f"{seconds(arm):.1f} s"


def gain(arm: dict, baseline: dict) -> str:
    """An unfinished arm's time is a lower bound, and so is a gain over it."""
    if arm is baseline or arm.get("unfinished"):
        return ""
    if "tokens_per_second" in arm:
        return f"{arm['tokens_per_second'] / baseline['tokens_per_second']:.2f}×"
    over = "over " if baseline.get("unfinished") else ""
    return f"{over}{seconds(baseline) / seconds(arm):.2f}×"


def card(result: dict) -> str:
    return result["hardware"].split()[1].rstrip(",")


def table() -> str:
    lines = [
        "| workload | card | vLLM | arm | measured | gain | steps | median step | KV tokens |",
        "|---" * 9 + "|",
    ]
    for name, first in BASELINES.items():
        result = recorded(name)
        arms = {first: result["arms"][first]} | result["arms"]
        heading = [f"`{result['workload']}`", card(result), result["versions"]["vllm"]]
        for arm_name, arm in arms.items():
            forms = {"steps": "{:,}", "median_step_ms": "{:.1f} ms", "kv_tokens": "{:,}"}
            profile = [form.format(arm[key]) if key in arm else "" for key, form in forms.items()]
            cells = [*heading, f"`{arm_name}`", measure(arm), gain(arm, arms[first]), *profile]
            lines.append(f"| {' | '.join(cells)} |")
            heading = [""] * len(heading)
    return "\n".join(lines) + "\n"


def current_page() -> str:
    return TABLE.sub(lambda _: table(), PAGE.read_text(encoding="utf-8"))


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
