"""The result of answer extraction, and the phrases with which a model announces its answer."""

import re
from typing import NamedTuple

from opencompass_fastvllm.grading.notation import half_width
from opencompass_fastvllm.traces.formats import AROUND_ANSWERS

LABEL = (
    r"(?i:(?:answer|答案)\s?[:：]|【答案】[:：]?|(?m:^)answer -(?= )"
    r"|(?m:^)[# ]{0,8}(?:final |最终)?(?:answer|答案) ?(?m:$))"
)
SUBJECT = r"(?:answer|(?:correct|best|right) (?:option|choice))"
PHRASE = (
    rf"(?i:{SUBJECT}(?: to (?:the|this|your) (?:question|problem))? (?:is|(?:would|must|should) be)"
    r"|答案(?:应[该当]?|就)?[是为选](?!项))\s?[:：]?"
)
CONCLUDING = re.compile(
    r"^\W{0,8}(?:so|finally|in (?:conclusion|summary|total)|conclusion|overall|altogether)\b"
    r"|\b(?:therefore|thus|hence|consequently)\b|\\therefore|∴|因此|所以|综上|故|答[:：]",
    re.IGNORECASE,
)
DOUBT = re.compile(
    r"\b(?:maybe|perhaps|hard to say|not sure|(?:not enough|insufficient) information"
    r"|unknown\W*$"
    r"|(?:cannot|can't|can not|unable to|impossible to) (?:be )?(?:determine|solve|answer))"
    r"|无法确定",
    re.IGNORECASE,
)
SUPPOSING = re.compile(
    r"(?:\b(?:if|unless|whether|suppos(?:e|ing)|assum(?:e|ing)|(?:might|may|could) (?:think|say))"
    r"(?: that)? (?:the|our|my) (?:final |correct )?|\b(?:wrong|tempting) |\bin(?:correct )?"
    r"|如果|假设|若|错误)$",
    re.IGNORECASE,
)
RETRACTION = re.compile(
    r"(?:^|[.!?] )\W{0,4}(?:correction:|on (?:reflection|second thought))"
    r"|\bI (?:made (?:an error|a mistake)|misread|miscalculated|was wrong)"
    r"|\b(?:wait|no|actually),? (?:that|this)(?: is|'s) (?:wrong|incorrect|not (?:right|correct))",
    re.IGNORECASE | re.MULTILINE,
)
GUESS = r"(?:possibly|maybe|perhaps|(?:it )?(?:could|might|may) (?:also )?be)"


class Found(NamedTuple):
    text: str
    unboxed: bool = False  # read from a conclusion that had no box or label
    around: tuple[str, str] = ("", "")  # its sentence's words before it, and after it


def asserted(text: str, lead: re.Match[str]) -> bool:
    """Return whether the answer is asserted, unlike in "if the answer is" or "wrong answer:"."""
    supposed = SUPPOSING.search(text, max(0, lead.start() - 40), lead.start())
    return not supposed or lead[0].startswith("故")


def cleaned(text: str) -> str:
    """Drop a model's markers, and make all but the punctuation of Chinese sentences half-width."""
    # Hunyuan puts its whole reply in these tags, so they label only a reply of one line.
    if re.search(r"<answer>\s?[^<\n]{1,2000}\n\s{0,9}[^<\s]", text):
        text = text.replace("<answer>", "\n")
    text = re.sub(r"(?<!\d)．|．(?!\d)", ". ", AROUND_ANSWERS.sub("", text))
    return re.sub(r"[^，：；！？（）]+", lambda run: half_width(run[0]), text)


def tidy(text: str) -> str:
    """Collapse each run of white space to one character, so no pattern can backtrack over it."""
    return re.sub(r"\s+", lambda run: "\n" if "\n" in run[0] else " ", text).strip()
