"""Recognises a loop that numbers its rounds: "Step 203: …", "Step 204: …", and gets nowhere.

An honest enumeration computes something in each item, so its sentences differ past their labels,
and its sums are right.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise, takewhile
from typing import NamedTuple

from opencompass_fastvllm.traces.lexicon import Lexicon
from opencompass_fastvllm.traces.sums import often_miscalculates
from opencompass_fastvllm.traces.text import INCOMPLETE_CHARACTER

LABEL_TOKENS = 6  # a label's number starts within so many tokens of its sentence's start
LONGEST_LABEL = 6  # in digits
FEWEST_WORDS = 4
WORDY = 12  # words in an item
SENTENCE_ENDS = (".", "。", "!", "?", "？")
# A number behind one of these is a value: a variable's, a table cell's or a record's.
VALUE_SIGNS = set('=|{["&<>')
LIST_MARK = re.compile(r"\.(?!\d)|[)、]")
POSITIONS = (
    "attempt", "day", "example", "iteration", "method", "part", "point", "round", "solution",
    "step", "步", "步骤", "第",
)  # fmt: skip


class Sentence(NamedTuple):
    end: int
    tokens: tuple[int, ...]  # without the label's number
    is_labelled: bool = False


def only_counts(recent: Sequence[int], last: int, lexicon: Lexicon) -> bool:
    """Tell whether the `last` tokens repeat earlier sentences, under labels that count up."""
    sentences = list(_sentences(recent, lexicon))
    first = sum(sentence.end <= len(recent) - last for sentence in sentences)
    count = sum(sentence.is_labelled for sentence in sentences[first:])
    wordings = [_words_of(sentence.tokens, lexicon) for sentence in sentences]
    words = list(chain.from_iterable(wordings[first:]))
    if len(set(words)) < FEWEST_WORDS or 4 * _count_new(wordings, first) >= count:
        return False
    has_new_values = 4 * _count_new([sentence.tokens for sentence in sentences], first) >= count
    if not has_new_values and _items_repeat(sentences, count, words, lexicon):
        return True
    return often_miscalculates(lexicon.text(recent))


def _words_of(tokens: Iterable[int], lexicon: Lexicon) -> tuple[int, ...]:
    return tuple(token for token in tokens if lexicon[token].is_word)


def _count_words(tokens: Iterable[int], lexicon: Lexicon) -> int:
    """Leave out parts of characters, which make a short Chinese sentence look long."""
    kinds = (lexicon[token] for token in tokens)
    return sum(kind.is_word and INCOMPLETE_CHARACTER not in kind.stem for kind in kinds)


def _count_new(sentences: Sequence[tuple[int, ...]], first: int) -> int:
    times = Counter(sentences)
    return sum(times[sentence] < 3 for sentence in sentences[first:])


def _items_repeat(
    sentences: Sequence[Sentence], count: int, words: Sequence[int], lexicon: Lexicon
) -> bool:
    """Tell whether the last `count` items, which hold these `words`, get nowhere."""
    starts = [place for place, sentence in enumerate(sentences) if sentence.is_labelled]
    items = [tuple(own.tokens for own in sentences[start:end]) for start, end in pairwise(starts)]
    latest = set(items[-count:])
    if len(latest) == 1:
        return True
    # A puzzle's moves also reuse a few sentences. They are short, or follow no cycle.
    headings = {item[0] for item in latest}
    if len(headings) == 1 and _count_words(headings.pop(), lexicon) >= WORDY:
        return True
    return _count_words(words, lexicon) >= WORDY * count and _ends_in_cycle(items, count)


def _ends_in_cycle(items: Sequence[object], shortest: int) -> bool:
    """Tell whether the last items, at least `shortest` of them, go round a cycle three times."""
    spans = ((period, max(shortest, 3 * period)) for period in range(2, len(items) // 3 + 1))
    return any(items[period - span :] == items[-span:-period] for period, span in spans)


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
        rest = len(lead) + len(digits)
        is_short = 0 < len("".join(digits)) <= LONGEST_LABEL
        if not (is_short and _is_position(lexicon.text(own[: len(lead)]), "".join(stems[rest:]))):
            yield Sentence(end, own)
            continue
        numbers.add(number := int("".join(digits)))
        if number - 1 not in numbers or times[own] >= 3:  # an inner list starts at 1 each time
            yield Sentence(end, own)
        else:
            yield Sentence(end, own[: len(lead)] + own[rest:], is_labelled=True)


def _is_position(before: str, after: str) -> bool:
    """Tell whether a number only says where an item stands. In "Try 91" or "case 7" it is data."""
    if VALUE_SIGNS & set(before):
        return False
    name = "".join(filter(str.isalpha, before)).casefold()
    return name in POSITIONS if name else bool(LIST_MARK.match(after))
