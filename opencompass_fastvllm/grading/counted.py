"""Reads what a sentence says that its number counts, as "cats" in "So she has 4 cats left."

Such words are no part of the extracted answer, since the sentence may just go on. They can only
make an answer wrong, by naming something else than the reference does.
"""

import re

from opencompass_fastvllm.grading.amounts import unit_length
from opencompass_fastvllm.grading.notation import MEASURE_WORDS, normalise, quantity
from opencompass_fastvllm.grading.units import SCALES, agree, read_words

MARKUP = re.compile(r"\\(?:text|mathrm)|\\[])]|[${}*]")
SPACE = re.compile(r"(?:\\[ ,;:]|[~ ])+")
# A noun phrase ends before any of these.
_FUNCTION_WORDS = (
    "a an the and or but so as at by for from in into of on to with per than that which who if "
    "when where while because since is was are were has have had does can will would each every "
    "this these his its their he she it they we always remains works satisfies gives makes means "
    "equals plus minus less thus hence"
)
ENGLISH = re.compile(rf"(?: (?!(?i:{_FUNCTION_WORDS.replace(' ', '|')})\b)[A-Za-z]+){{1,3}}")
# Nouns that can stand for any other.
GENERAL = re.compile(r"\b(?:items?|ones|people|persons?|pieces?|things?|times|ways)\b")
CHILDREN = re.compile("child|kid|student|pupil|grader|小朋友|孩子|学生|同学")
# A noun is told from a verb or an adverb by its plural, or by a name's capital.
NOUN = re.compile(
    rf".*\b(?:[a-z]{{2,}}[^su ]s|children|(?:wo)?men|{'|'.join(SCALES)}"
    r"|(?:north|south)(?:east|west)?|east|west|(?:in|de)crease)\b"
)
NAME = re.compile(r"(?: [A-Z][A-Za-z]+){1,3}(?=[.,]|\s*$)")
_NOT_NOUNS = "就才即可还没未不都也了在被是能要和与或的时后给多少以左比剩够符满送放分借卖买用"
_OF_NOUN = rf"(?![{_NOT_NOUNS}])[一-鿿]"
# 种 and 次 count ways and times, which have many names.
CHINESE = re.compile(rf" ?(?![种次])[{MEASURE_WORDS}]((?:{_OF_NOUN}){{1,3}})(?!{_OF_NOUN})")


def contradicts(before: str, after: str, reference: str) -> bool:
    """Return whether the words `after` an answer disagree with those after the reference."""
    wanted = after.strip() and quantity(normalise(reference)).words
    if not wanted:
        return False
    after = SPACE.sub(" ", MARKUP.sub("", after[:120].partition("\n")[0]))
    after = after.replace(r"\cdot", "·")
    if CHILDREN.search(wanted) and CHILDREN.search(after[:20]):
        return False
    if counted := CHINESE.match(after):
        noun = CHINESE.match(wanted)
        return bool(noun and noun[1] not in before and _other_thing(counted[1], noun[1]))
    # A reference often leaves out the rate that the question names.
    if not re.search("/|per |每|-|p[hms]$", wanted):
        after = after.partition(" per ")[0]
    unit = after[: unit_length(after)]
    ours, theirs = (
        read_words(normalise(unit) + _noun_phrase(after[len(unit) :])),
        read_words(wanted),
    )
    if 1 != ours.scale != theirs.scale != 1:
        return True
    # "The number of apples is 9 boxes" has named them already.
    is_named = theirs.others <= read_words(f"{before} {after}").others or GENERAL.search(wanted)
    if theirs.others and is_named:
        ours = ours._replace(others=theirs.others)
    return not agree(ours, theirs)


def _other_thing(ours: str, theirs: str) -> bool:
    """Return whether two Chinese nouns differ, as 梨 and 苹果 or 桃树 and 梨树 do. 鸭 is 鸭子."""
    is_sibling = ours != theirs and len(ours) == len(theirs) and ours[-1] == theirs[-1]
    return is_sibling or {*ours}.isdisjoint(theirs)


def _noun_phrase(text: str) -> str:
    words = ENGLISH.match(text)
    if words and re.match(r" [a-z]{3,}ing [a-z]", words[0]):  # "9 buying toys"
        return ""
    found = words and (NOUN.match(words[0]) or NAME.match(text))
    # "Boys and girls" and "turns per minute" are only the start of what is counted.
    if found and re.match(" (?:and|or|per) [a-z]+", text[found.end() :]) and found[0][-1] == "s":
        return ""
    return found[0] if found and not GENERAL.search(found[0]) else ""
