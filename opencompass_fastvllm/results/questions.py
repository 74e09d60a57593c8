"""The one rule for which rows of a dataset are repeats of one question."""

import math
from collections import Counter
from collections.abc import Sequence


def number_rows(
    digests: Sequence[str], golds: Sequence[object], configured_repeats: int | None
) -> list[tuple[str, int]]:
    """Give each row its question and its repeat, from the digest of its prompt and gold.

    A question that a dataset holds several times counts several times in OpenCompass's score. So
    each further copy is a question of its own here, named with `-2`, `-3` and so on.
    """
    if configured_repeats:
        size = len(digests) // configured_repeats
        # Random few-shot examples give the repeats of one question different prompts.
        is_uneven = math.gcd(*Counter(digests).values()) % configured_repeats
        if is_uneven and list(golds) == list(golds[:size]) * configured_repeats:
            digests = list(digests[:size]) * configured_repeats
    counts = Counter(digests)
    repeats = math.gcd(*counts.values(), configured_repeats or 0)
    # A file from elsewhere may have 8 samples of most questions, and 7 of some.
    has_gaps = not configured_repeats and repeats == 1 and min(counts.values(), default=0) > 1
    seen: Counter[str] = Counter()
    numbered = []
    for digest in digests:
        repeat, copy = divmod(seen[digest], 1 if has_gaps else counts[digest] // repeats)
        seen[digest] += 1
        numbered.append((question_name(digest, copy), repeat))
    return numbered


def question_name(digest: str, copy: int) -> str:
    return f"{digest}-{copy + 1}" if copy else digest
