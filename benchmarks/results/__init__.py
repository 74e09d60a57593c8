"""The current measured results, in the format of `python -m benchmarks`."""

import json
from pathlib import Path

RESULTS = Path(__file__).parent


def recorded(workload: str) -> dict:
    return json.loads((RESULTS / f"{workload}.json").read_bytes())
