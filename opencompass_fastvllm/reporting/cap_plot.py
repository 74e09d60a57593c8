"""The plot of a dataset's score and cost at lower caps, as the page draws it."""

from typing import Any

from opencompass_fastvllm.results.lower_caps import at_caps, longest_output
from opencompass_fastvllm.results.run_sheets import ReportedSheet

MOST_STEPS = 256


def cap_plot(reported: ReportedSheet) -> dict[str, Any] | None:
    """Lines in a box of 100 by 100, and the figures at each step."""
    if (longest := longest_output(reported)) < 2:
        return None
    # A power of two, so that the caps which people choose are among the steps.
    step = 1 << ((longest - 1) // MOST_STEPS).bit_length()
    points = at_caps(reported, [*range(0, longest, step), longest])
    return {
        "name": reported.sheet.name,
        "longest": longest,
        "points": [[round(value, 1) for value in point] for point in points],
        "lines": {
            key: " ".join(
                f"{100 * it.cap / longest:.2f},{100 - getattr(it, key):.2f}" for it in points
            )
            for key in ("kv", "tokens", "score")
        },
    }
