"""Recognises a loop that numbers its rounds: "Step 203: …", "Step 204: …", with nothing else new.

An honest enumeration computes something in each item, so its sentences differ past their labels.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise, takewhile
from typing import NamedTuple

from opencompass_fastvllm.traces.lexicon import Lexicon

LABEL_TOKENS = 6  # a label's number starts within so many tokens of its sentence's start
LONGEST_LABEL = 6  # in digits
FEWEST_WORDS = 4
SENTENCE_ENDS = (".", "。", "!", "?", "？")
# A number behind one of these is a value: a variable's, a table cell's or a record's.
VALUE_SIGNS = set('=|{["&<>')
LIST_MARKS = (".", ")", "、")
# Behind these, or before a list's mark, a number only says where an item stands.
POSITIONS = (
    "attempt", "example", "method", "part", "point", "solution", "step", "步", "步骤", "第",
)  # fmt: skip


class Sentence(NamedTuple):
    end: int
    tokens: tuple[int, ...]  # without the label's number
    is_labelled: bool = False
    is_position: bool = False


def only_counts(recent: Sequence[int], last: int, lexicon: Lexicon) -> bool:
    """Tell whether the `last` tokens repeat earlier sentences, under labels that count up."""
    sentences = list(_sentences(recent, lexicon))
    times = Counter(sentence.tokens for sentence in sentences)
    latest = [sentence for sentence in sentences if sentence.end > len(recent) - last]
    labels = [place for place, sentence in enumerate(latest) if sentence.is_labelled]
    words = {token for sentence in latest for token in sentence.tokens if lexicon[token].is_word}
    new = sum(times[sentence.tokens] < 3 for sentence in latest)
    if len(words) < FEWEST_WORDS or 4 * new >= len(labels):
        return False
    if all(latest[place].is_position for place in labels):
        return True
    # "Test 91: it is divisible by 7" has few possible results, so any variety makes it honest.
    items = {
        tuple(sentence.tokens for sentence in latest[start:end]) for start, end in pairwise(labels)
    }
    return len(items) == 1


def _sentences(tokens: Sequence[int], lexicon: Lexicon) -> Iterator[Sentence]:
    """Yield each whole sentence or line. Its first number is a label if it follows another's."""
    kinds = [lexicon[token] for token in tokens]
    ends = [
        end
        for end, (before, kind) in enumerate(pairwise(kinds), 2)
        if kind.ends_line or (before.is_word and kind.stem in SENTENCE_ENDS)
    ]
    times = Counter(tuple(tokens[start:end]) for start, end in pairwise(ends))
    numbers: set[int] = set()
    for start, end in pairwise(ends):
        own, stems = tuple(tokens[start:end]), [kind.stem for kind in kinds[start:end]]
        lead = list(takewhile(lambda stem: not stem.isdecimal(), stems[:LABEL_TOKENS]))
        digits = list(takewhile(str.isdecimal, stems[len(lead) :]))
        if not 0 < len("".join(digits)) <= LONGEST_LABEL or VALUE_SIGNS & set("".join(lead)):
            yield Sentence(end, own)
            continue
        numbers.add(number := int("".join(digits)))
        if number - 1 not in numbers or times[own] >= 3:  # an inner list starts at 1 each time
            yield Sentence(end, own)
            continue
        name, rest = "".join(filter(str.isalpha, "".join(lead))), len(lead) + len(digits)
        is_position = name in POSITIONS if name else "".join(stems[rest:]).startswith(LIST_MARKS)
        yield Sentence(end, own[: len(lead)] + own[rest:], True, is_position)
