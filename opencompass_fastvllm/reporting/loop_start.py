"""Locates the start of the loop that an output ends in. `traces.loops` decides what is a loop."""

import re
from array import array

import numpy as np

from opencompass_fastvllm.results.samples import ScoredSample
from opencompass_fastvllm.traces import repetition
from opencompass_fastvllm.traces.lexicon import Lexicon
from opencompass_fastvllm.traces.loops import EXACT_TOKENS, find_loop

# All in characters.
NGRAM = 32
TAIL = 12_000  # longer than the longest period that the loop detector sees
SHORTEST_REPETITION = 3 * NGRAM
DETECTOR_INPUT = 100_000  # more than the loop detector needs for its slowest verdict
NEARBY = 120
# One new character outweighs this many repeated ones.
NEW_WEIGHT = 4
# A report has no tokenizer. Words, digits and symbols give about as many tokens as one would.
TOKEN = re.compile(r" ?[A-Za-z]{1,8}| ?\S|\s+")
LINE_START = re.compile(r"^\S", re.MULTILINE)
WORD_START = re.compile(r"(?<!\S)\S")


def loop_start(sample: ScoredSample) -> int | None:
    """Return the index in the output at which its final loop begins, or None if it has none."""
    detected = sample.looped or sample.finish_reason == "loop"
    if not detected and sample.finish_reason not in ("length", "budget", None):
        return None
    shortest = SHORTEST_REPETITION if detected else EXACT_TOKENS
    # If an answer was forced after the loop, the loop ends with the thinking.
    for text in (sample.output, sample.output[: sample.answer_start or 0]):
        if len(text) < shortest or len(text) - (start := _repetition_start(text)) < shortest:
            continue
        if detected or _is_loop(text[start : start + DETECTOR_INPUT], sample.prompt):
            return _next_boundary(text, start)
    return None


def _is_loop(text: str, prompt: str) -> bool:
    """Ask the loop detector about a text that it did not stop, as when it was switched off."""
    ids: dict[str, int] = {}
    tokens, prompt_tokens = (
        array("i", [ids.setdefault(token, len(ids)) for token in TOKEN.findall(part)])
        for part in (text, prompt)
    )
    vocabulary = list(ids)
    lexicon = Lexicon(lambda ids, skip_special_tokens: "".join(vocabulary[n] for n in ids))
    return find_loop(tokens, lexicon, prompt_tokens) is not None


def _repetition_start(text: str) -> int:
    """Return where the suffix starts that best consists of the n-grams repeated in the tail."""
    characters = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), dtype=np.uint32)
    ngrams = repetition.widen(characters, 1, NGRAM)
    recurring = repetition.occurs_three_times(ngrams, len(ngrams)) & np.isin(ngrams, ngrams[-TAIL:])
    repeated = np.convolve(recurring, np.ones(NGRAM)) > 0
    gains = np.cumsum(np.where(repeated, 1, -NEW_WEIGHT)[::-1])
    return len(text) - 1 - int(gains.argmax()) if gains.max() > 0 else len(text)


def _next_boundary(text: str, start: int) -> int:
    """Move on to the start of a line or a word, since the text before a loop often ends like it."""
    found = (pattern.search(text, start, start + NEARBY) for pattern in (LINE_START, WORD_START))
    return next((match.start() for match in found if match), start)
