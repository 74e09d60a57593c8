"""How many questions a benchmark has, and how long a reasoning model's outputs are."""

import re

# Until a dataset's own outputs say otherwise: rough lengths from reasoning models.
LENGTH_HINTS = (
    (re.compile(r"aime|hmmt|olym|omni|hle|livecode|lcb", re.IGNORECASE), 12_000),
    (re.compile(r"gpqa|math|amc", re.IGNORECASE), 4_000),
    (re.compile(r"gsm", re.IGNORECASE), 1_000),
)
UNKNOWN_LENGTH = 3_000
# QwQ-32B on AIME 2025, in Qwen tokens, counted on outputs published in
# tianyi-lab/MiP-Overthinking and AngelaZZZ-611/reasoning_models_probing.
QWQ_AIME = (
    3725, 3927, 4443, 4687, 4688, 5598, 6741, 7302, 8605, 9446, 10659, 11177, 12867, 13131, 13422,
    13643, 13732, 14128, 14936, 15720, 16215, 19555, 22820, 23920, 25960, 31786, 32301, 32302,
    32767, 32768,
)  # fmt: skip
KNOWN_SIZES = {"aime": 30, "hmmt": 30, "math.*500": 500, "gsm8k": 1319, "gpqa.*diamond": 198}


def hinted_length(name: str, cap: int | None) -> int:
    hint = next((tokens for known, tokens in LENGTH_HINTS if known.search(name)), UNKNOWN_LENGTH)
    return min(hint, cap or hint)
