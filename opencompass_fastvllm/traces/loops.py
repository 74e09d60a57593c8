"""Detects when an output has become a loop. docs/reasoning.md gives the rules and figures.

Stopping a good output is worse than missing a loop, so the less exact the repetition, the longer it
must last. The detector keeps a few counters and reads a bounded span of recent tokens.
"""

from array import array
from collections.abc import Sequence
from itertools import pairwise

from opencompass_fastvllm.traces import counting, repetition
from opencompass_fastvllm.traces.lexicon import Lexicon, TokenKind

BLOCK = 512
HISTORY = 8192
LONGEST_PERIOD = 2304
# Both thresholds exceed 4,000 tokens, because legitimate repetition can last that long.
EXACT_TOKENS = 4200
ENOUGH_EVIDENCE = 60

# What one block adds to the evidence.
COUNTING = 7  # stops the output after 9 blocks
VERBATIM = 6  # after 10
SWAPPED_WORDS = 4  # after 15
DRIFTING = 3  # after 20
FRESH = -18
QUOTATION_SLACK = 2048
SHORTEST_TAIL = 16


class LoopDetector:
    __slots__ = (
        "_evidence", "_excused_until", "_lexicon", "_prompt", "_start", "_suspect_from",
        "next_check",
    )  # fmt: skip

    def __init__(self, lexicon: Lexicon, prompt: Sequence[int] = (), start: int = 0) -> None:
        self._lexicon = lexicon
        self._prompt = prompt
        self._start = start
        self._evidence = self._excused_until = 0
        self._suspect_from: int | None = None
        self.next_check = start + BLOCK

    def check(self, tokens: "array[int]") -> bool:
        """Return whether the first `next_check` tokens end in a loop, and advance `next_check`."""
        end = self.next_check
        self.next_check += BLOCK
        recent = tokens[max(self._start, end - HISTORY) : end]
        weight = self._weigh(recent)
        self._evidence = min(max(self._evidence + weight, 0), ENOUGH_EVIDENCE)
        if self._evidence < ENOUGH_EVIDENCE and not _is_periodic(recent):
            if end > self._excused_until:
                self._suspect_from = None
            return False
        return not self._is_quotation(tokens, end)

    def ends_in_loop(self, tokens: "array[int]") -> bool:
        """Return whether an output that has hit its limit was repeating itself at the end.

        This stops nothing, so it needs only the last third of a short output, or one block.
        """
        recent = tokens[max(self._start, len(tokens) - HISTORY) :]
        last = min(BLOCK, len(recent) // 3)
        if last < SHORTEST_TAIL:
            return False
        runs_of_8 = repetition.widen(repetition.as_hashes(recent), 1, 8)
        is_exact = bool(repetition.occurs_three_times(runs_of_8, last).all())
        is_exact = is_exact and recent[-2 * last :].tobytes() in recent[:-1].tobytes()
        if not (is_exact or self._weigh(recent, last) > 0):
            return False
        return 2 * repetition.shared_tokens(self._prompt, recent[-last:]) < len(recent)

    def _weigh(self, recent: "array[int]", last: int = BLOCK) -> int:
        """Return the evidence of a loop that the `last` tokens add."""
        # Require three occurrences, because writing something out a second time is normal.
        runs_of_4 = repetition.widen(repetition.as_hashes(recent), 1, 4)
        old_share = repetition.occurs_three_times(runs_of_4, last).mean()
        if old_share >= 0.5 and counting.only_counts(recent, last, self._lexicon):
            return COUNTING
        runs_of_8 = repetition.widen(runs_of_4, 4, 8)
        runs_of_16 = repetition.widen(runs_of_8, 8, 16)
        if old_share < 0.3 or repetition.occurs_three_times(runs_of_16, last).mean() < 0.3:
            return FRESH

        block = [self._lexicon[token] for token in recent[-last:]]
        words = [kind.stem for kind in block if kind.is_word]
        if len(words) < 0.25 * last or len(set(words)) < 8:
            return FRESH  # a table's cells repeat though its rows do not
        long_runs = repetition.occurs_three_times(repetition.widen(runs_of_16, 16, 32), last).mean()
        if long_runs >= 0.85:
            return VERBATIM
        openers = [kind for before, kind in pairwise(block) if before.ends_line and kind.stem]
        if 2 * sum(not kind.is_word for kind in openers) > len(openers):
            return FRESH  # a list, or the rows of a table
        if len(words) >= 0.55 * last and self._swaps_words(block, runs_of_8):
            return SWAPPED_WORDS
        computing = sum(kind.is_number for kind in block) >= 0.08 * last
        return DRIFTING if long_runs >= 0.5 and not computing else FRESH

    def _swaps_words(self, block: list[TokenKind], runs_of_8: repetition.Hashes) -> bool:
        """Return whether the block repeats prose with a few words changed, and is not a list."""
        if len({kind.stem for kind in block if kind.is_number}) > 5:
            return False  # the model is counting
        old = repetition.covered(repetition.occurs_three_times(runs_of_8, len(block)), 8)
        if old.mean() < 0.72:
            return False
        new = [kind.stem for kind, seen in zip(block, old, strict=False) if kind.is_word > seen]
        given = {self._lexicon[token].stem for token in self._prompt[-HISTORY:]}
        return 2 * sum(stem in given for stem in new) <= len(new)

    def _is_quotation(self, tokens: "array[int]", end: int) -> bool:
        """Return whether the repetition may be a copy of a repetitive prompt.

        Such a copy is allowed to run for about as long as the text that it copies.
        """
        if self._suspect_from is None:
            self._suspect_from = end - EXACT_TOKENS
        if end > self._excused_until:
            suspect = tokens[max(self._suspect_from, end - len(self._prompt) - HISTORY) : end]
            quoted = repetition.shared_tokens(self._prompt, suspect)
            self._excused_until = self._suspect_from + quoted + QUOTATION_SLACK
        return end <= self._excused_until


def _is_periodic(recent: "array[int]") -> bool:
    earlier = recent[-EXACT_TOKENS - LONGEST_PERIOD : -1].tobytes()
    return len(recent) > EXACT_TOKENS and recent[-EXACT_TOKENS:].tobytes() in earlier


def find_loop(tokens: "array[int]", lexicon: Lexicon, prompt: Sequence[int] = ()) -> int | None:
    """Return the position at which the detector would have stopped a finished output, if any."""
    detector = LoopDetector(lexicon, prompt)
    while (position := detector.next_check) <= len(tokens):
        if detector.check(tokens):
            return position
    return None
