"""The current measured results, in the format of `python -m benchmarks`."""

import json
from pathlib import Path

RESULTS = Path(__file__).parent


def recorded(name: str) -> dict:
    return json.loads((RESULTS / f"{name}.json").read_bytes())
