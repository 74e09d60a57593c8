"""The plot of a dataset's score and cost at lower output limits, as the page draws it."""

from typing import Any

from opencompass_fastvllm.results.lower_limits import at_limits, longest_output
from opencompass_fastvllm.results.samples import DatasetResult

MOST_STEPS = 256


def limit_plot(result: DatasetResult) -> dict[str, Any] | None:
    """Lay out the lines in a box of 100 by 100, with the figures at each step."""
    if (longest := longest_output(result)) < 2:
        return None
    # A power of two, so that the limits which people choose are among the steps.
    step = 1 << ((longest - 1) // MOST_STEPS).bit_length()
    points = at_limits(result, [*range(0, longest, step), longest])
    return {
        "name": result.name,
        "longest": longest,
        "points": [[round(value, 1) for value in point] for point in points],
        "lines": {
            key: " ".join(
                f"{100 * point.limit / longest:.2f},{100 - getattr(point, key):.2f}"
                for point in points
            )
            for key in ("kv", "tokens", "score")
        },
    }
