"""The current measured results, as `python -m benchmarks` writes them."""

import json
from pathlib import Path

RESULTS = Path(__file__).parent


def recorded(workload: str) -> dict:
    return json.loads((RESULTS / f"{workload}.json").read_bytes())
