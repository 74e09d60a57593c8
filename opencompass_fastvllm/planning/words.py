"""Phrases that the planner, the log and the report share."""

BOTTLENECKS = {
    "kv": "the KV cache: too few sequences fit at once",
    "bandwidth": "memory bandwidth: the GPUs are kept busy decoding",
    "prefill": "prefill: reading the prompts is most of the work",
    "longest_output": "the longest output: the run waits for it after the others end",
}

UNREADABLE_ADVICE = (
    r"Ask for the answer in \boxed{} in the prompt, or grade with a judge or a scorer of your own, "
    "as --judge and --scorer do."
)


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
