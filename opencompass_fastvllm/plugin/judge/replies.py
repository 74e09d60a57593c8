"""Reads the verdict in a judge's reply.

OpenCompass takes the first capital A or B anywhere, so that "Answer: B" is right and "Based on
this, A" is wrong. Here a verdict must stand by itself, and any other reply has none.
"""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

from opencompass_fastvllm.plugin.judge.prompts import Messages
from opencompass_fastvllm.storage.verdicts import Verdict

DECORATION = re.compile(r"""\\boxed|\\text\w*|[*_`"'“”#$()\[\]{}（）【】\\]""")
SENTENCE_END = re.compile(r"[.!](?=\s|$)|[\n。]")
NOUN = "(?:verdict|grade|judge?ment|answer|判断|判定|结论|答案)"
LABEL = rf"(?:(?:final |the |my )?{NOUN}\s*(?:[:：]|is:?)\s*)?"
RIGHT, WRONG = "(?:A|CORRECT|正确)", "(?:B|INCORRECT|错误|不正确)"
VERDICTS = {
    correct: re.compile(rf"{LABEL}{word}(?:[\s:：,-]+{word})?", re.IGNORECASE)
    for correct, word in ((True, RIGHT), (False, WRONG))
}
CUT = "the judge was cut off before its verdict"


class Case(NamedTuple):
    """One answer that awaits a verdict."""

    messages: Messages
    failures: int  # how many earlier commands got no verdict for it


class Judge(Protocol):
    def ask(self, cases: Mapping[str, Case], keep: Callable[[str, Verdict], None]) -> None:
        """Call `keep` once for each case, with its key and what came of it."""


def read_verdict(reply: str) -> Verdict:
    """Read a reply whose thinking has been removed."""
    sentences = [part.strip() for part in SENTENCE_END.split(DECORATION.sub("", reply))]
    found = {
        correct
        for correct, pattern in VERDICTS.items()
        if any(pattern.fullmatch(sentence) for sentence in sentences)
    }
    if len(found) == 1:
        return Verdict(found.pop(), reply.strip())
    return Verdict(None, reply.strip(), "the judge's reply is neither A nor B")
