"""python -m benchmarks.fit_drafter TRACES.jsonl...: fits the votes in traces/drafting.py."""

import json
import sys
from pathlib import Path

import numpy as np
from scipy.optimize import minimize

from opencompass_fastvllm.checkpoints.tokenizer import load_tokenizer
from opencompass_fastvllm.traces.drafting import LEVEL_ORDERS, SLOTS, Memory

LEVELS = len(LEVEL_ORDERS)
EVERY = 8  # positions, to keep the fit quick


def tallies(files: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """By position and level: how many entries there were, and how many named the next token."""
    encode, memory, parts = load_tokenizer("HuggingFaceTB/SmolLM3-3B").encode, Memory(), []
    rows = (json.loads(line) for file in files for line in Path(file).read_bytes().splitlines())
    for text in (encode(row["text"]) for row in rows if row["ending"] == "finished"):
        counts = np.zeros((2, len(text), LEVELS))
        for found in memory.read_and_learn(text):
            counts[0, found.position, found.level] = found.level_size
            right = found.token == np.take(text, found.position)
            np.add.at(counts[1], (found.position, found.level), right)
        parts.append(counts[:, ::EVERY])
    return tuple(np.concatenate(parts, axis=1))


def loss(logs: np.ndarray, sizes: np.ndarray, right: np.ndarray) -> tuple[float, np.ndarray]:
    """The next token's log share of the votes. One that had none has the unseen vote, of 1."""
    weights, damping = np.exp(logs).reshape(2, LEVELS)
    vote = weights / (sizes + damping)
    won, total = (vote * right).sum(axis=1), (vote * sizes).sum(axis=1) + 1
    won[won == 0] = 1
    by_weight = vote * (sizes / total[:, None] - right / won[:, None])
    by_damping = -by_weight * damping / (sizes + damping)
    return np.log(total / won).mean(), np.concatenate([by_weight.mean(0), by_damping.mean(0)])


if __name__ == "__main__":
    bounds = [(-6, 12)] * LEVELS + [(-3, np.log(8 * SLOTS))] * LEVELS
    fit = minimize(loss, np.zeros(2 * LEVELS), tallies(sys.argv[1:]), jac=True, bounds=bounds)
    for name, values in zip(("WEIGHTS", "DAMPING"), np.exp(fit.x).reshape(2, -1), strict=True):
        print(f"{name} = ({', '.join(f'{value:.3g}' for value in values)})")
