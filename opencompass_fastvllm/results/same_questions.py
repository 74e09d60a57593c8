"""Finds the questions that two results share, although their prompts differ."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import and_
from pathlib import Path
from statistics import median
from typing import Any

from opencompass_fastvllm.checkpoints.fingerprint import content_digest
from opencompass_fastvllm.digests import digest_json
from opencompass_fastvllm.results.compare import Pair, pair_up
from opencompass_fastvllm.results.samples import DatasetResult, ScoredSample
from opencompass_fastvllm.storage.run_folder import ASKED_ROWS, PREDICTIONS_KEY

Results = Sequence[DatasetResult]
ADDED_BY_OPENCOMPASS = ("idx", "subdivision")
# A question file's other columns, such as an id, may change while the question does not.
OF_A_QUESTION_FILE = ("messages", "choice_letters")
WORD = re.compile(r"[A-Za-z]{2,}|\d+|\S")
# With fewer words of its own, a question cannot be told from its template.
FEWEST_OWN_WORDS = 4


def _pair_by_rows(a: Results, b: Results) -> list[Pair]:
    if not (a and b):
        return []
    return pair_up(*(list(filter(None, map(by_rows, side))) for side in (a, b)))


def _pair_by_words(a: Results, b: Results) -> list[Pair]:
    pairs: list[Pair] = []
    for first in a:
        paired = {second.name for _, second in pairs}
        renamed = (by_words(first, second) for second in b if second.name not in paired)
        pairs += pair_up([first], list(filter(None, renamed)))
    return pairs


# The ways to pair questions, in the order to try them, each under the name of its evidence.
PAIRINGS: dict[str, Callable[[Results, Results], list[Pair]]] = {
    "prompts": pair_up,
    "saved rows": _pair_by_rows,
    "order and words": _pair_by_words,
}


def row_digests(predictions: Sequence[Path]) -> list[str]:
    """Digest the dataset's rows that are saved beside these files. A missing copy gives none."""
    digests = []
    for file in predictions:
        if not file.with_suffix(ASKED_ROWS).exists():
            return []
        import pyarrow as pa  # type: ignore[import-untyped]
        from pyarrow import feather

        try:
            table = feather.read_table(file.with_suffix(ASKED_ROWS), memory_map=False)
        except (OSError, pa.ArrowException):
            return []
        if (table.schema.metadata or {}).get(PREDICTIONS_KEY) != content_digest([file]).encode():
            return []
        names: Any = sorted({*table.column_names} - {*ADDED_BY_OPENCOMPASS})
        names = OF_A_QUESTION_FILE if {*OF_A_QUESTION_FILE} <= {*names} else names
        digests += [digest_json(repr(row)) for row in table.select(list(names)).to_pylist()]
    return digests


def by_rows(result: DatasetResult) -> DatasetResult | None:
    """Name each question after its row in the dataset and its gold, and not after its prompt."""
    rows = {name: row_digests(result.predictions.get(name, ())) for name in result.datasets}
    names = {}
    copies: Counter[str] = Counter()
    for sample in _one_for_each_question(result):
        if sample.row >= len(digests := rows.get(sample.dataset, ())):
            return None
        digest = digest_json([digests[sample.row], sample.images, sample.gold])
        copies[digest] += 1
        names[sample.question] = f"{digest}-{copies[digest]}"
    return _renamed(result, names)


def by_words(a: DatasetResult, b: DatasetResult) -> DatasetResult | None:
    """Give B the names of A's questions, if both ask the same ones in the same order.

    Each must have the same gold and images, and the same words beside those that all the prompts
    of its side share, which are the template's. One exception means that the questions differ.
    """
    pairs = list(zip(_one_for_each_question(a), _one_for_each_question(b), strict=False))
    if not pairs or any((x.gold, x.images) != (y.gold, y.images) for x, y in pairs):
        return None
    first, second = map(_own_words, zip(*pairs, strict=True))
    if first != second or median(words.total() for words in first) < FEWEST_OWN_WORDS:
        return None
    return _renamed(b, {y.question: x.question for x, y in pairs})


def _own_words(samples: Sequence[ScoredSample]) -> list[Counter[str]]:
    prompts = [Counter(WORD.findall(sample.prompt)) for sample in samples]
    template = reduce(and_, prompts)
    return [words - template for words in prompts]


def _one_for_each_question(result: DatasetResult) -> list[ScoredSample]:
    return [samples[0] for samples in result.questions.values()]


def _renamed(result: DatasetResult, names: Mapping[str, str]) -> DatasetResult:
    samples = [
        replace(sample, question=names.get(sample.question, sample.question))
        for sample in result.samples
    ]
    return replace(result, samples=samples)
