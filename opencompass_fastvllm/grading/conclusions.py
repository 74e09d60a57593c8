"""Extracts the answer from prose that has no box, without seeing the reference."""

import re
from collections.abc import Callable
from typing import NamedTuple

from opencompass_fastvllm.grading.amounts import SPELT, spelt_numbers, unit_after, with_their_words
from opencompass_fastvllm.grading.answers import (
    CONCLUDING,
    DOUBT,
    GUESS,
    LABEL,
    PHRASE,
    RETRACTION,
    Found,
    asserted,
    cleaned,
    tidy,
)
from opencompass_fastvllm.grading.chemistry import IN_PROSE
from opencompass_fastvllm.grading.values import Value, find_values

# Only this much is parsed, which bounds the time however long the output is.
WINDOW_CHARACTERS = 3000
LAST_SENTENCES = 6
MASK = "\0"
DRAWING = re.compile(r"\[asy\](?:(?!\[asy\]).)*?\[/asy\]", re.DOTALL)
NOISE = re.compile(r"<<[^<>\n]{1,80}>>|\0|I hope it is correct\.?")
ANNOUNCEMENT = re.compile(rf"(?P<label>{LABEL}|(?m:^)#### (?=-?\$?[\d,.]*\d$)|<answer>)|{PHRASE}")
ITEM_NUMBER = re.compile(r"(?<=\n)[#* ]{0,6}\d{1,2}[.)](?= \S)|\b[Ss]tep \d+")
SENTENCE_END = re.compile(
    r"(?<!\b[A-Z]r)(?<!Mrs)(?<!Ms)(?<!Rs)[.!?]\**(?: (?![a-z])|\n)|。|\n|(?<=\0)(?=[A-Z][a-z])"
)
RUNS_ON = re.compile(r"(?:[:：,=]|\b(?:is|are|be|by|to|of|and|or|get|have)|[是为])[* ]*$")
CLOSING_PUNCTUATION = re.compile(r"([.,])\s?(?:\$\$?|\\[])]|\\end\{[a-z*]+\})$")
CONSEQUENCE = re.compile(
    r"\b(?:so|thus|hence|therefore|then|meaning|means|giving|leading to|we (?:get|find|have))\b"
    r"|所以|因此",
    re.IGNORECASE,
)
# An equation that is a step, and does not just name a value.
CALCULATION = re.compile(
    r"[^=]*(?:[-+*/^×]|\\frac|\\times|\\cdot)[^=]*=|[^=]*=[^=]*[-+*/^×\\][^=]*="
)
RESULT = re.compile(r"(?:[=≈]|\\approx)[\s*$\\]{0,5}(?:[a-z]+\{\\?\$?)?(-?\d[\d,]*(?:\.\d+)?)")
ASIDE = re.compile(
    r"\W*(?:note|check|verif|to (?:verify|check|confirm)|let(?:'s| us| me) (?:verify|check|double)"
    r"|we can (?:verify|check)|indeed|explanation"
    r"|alternatively|this (?:is because|matches|confirms)"
    r"|(?:please )?let me know|however, if|验证|注)",
    re.IGNORECASE,
)
HEDGE = r"(?:(?:approximately|about|around|roughly|exactly|just|only|simply|therefore|thus) )?"
DIRECT = re.compile(rf"[\s*:：]*{HEDGE}\**{MASK}")
LISTING = re.compile(r"\**(?:,| ?[、，和或] ?|,? ?(?:and|or(?: \w+ly)?)|\n-)\s?\**")
ROUNDING = re.compile(r"\**,? \(?(?:which is |or )?(?:approximately|about|roughly) \**")
NEXT_BULLET = re.compile(r"- \**\0+\**\.?(?:\n|$)")
LISTING_WITH_UNITS = re.compile(r"\**((?: [a-z]+){1,3}?)\**(,|,? and|,? or) \**")
# A value gains these points when the pattern comes just before it.
LEADS = [
    (re.compile(rf"(?:{pattern})[\s*:：]*{HEDGE}[*(]*$", re.IGNORECASE), points)
    for pattern, points in (
        (r"[=≈]", 5),
        (r"\b(?:is|are|was|were|be|equals?|equal to|total of|(?<!to )get|gives)|[是为:：]", 4),
        (r"\b(?:after|in|for|over|per|on|at|with|from|than|within|during|into|among|when|if)", -3),
        (r"\b(?:the|all|each|every|first|last|next|other|an?|these|those|his|her|their|its)", -4),
        (r"(?<!total )\bof|\bor", -1),
        (r"\bto (?!be\b|pay|spend|have|get)[a-z]+", -2),
    )
]
SUBORDINATE = re.compile(
    r"\b(?:if|when|since|because|given|assuming|where|after|as|which occurs|such that)\b[^,]*$"
    r"|\([^)]*$",
    re.IGNORECASE,
)
NEGATED = re.compile(
    r"(?:\bnot(?: be| equal to)?|n't(?: be)?|rather than|instead of"
    r"|(?:more|less|greater|fewer) than|不是|(?:[Ii]f|[Ss]uppose)(?: that)? the answer is) ?\**$"
)
REJECTED = re.compile(
    r"\**,? (?:which )?(?:(?:does not|doesn't) (?:satisfy|work)"
    r"|is (?:an )?(?:extraneous|rejected|invalid|not (?:a )?(?:valid|solution)))"
)
# Phrases that withdraw an earlier value. "For k = 3 there is no solution" does not.
DENIAL = re.compile(
    r"\b(?:but|however),? (?:this|that|it)(?: value| root| solution)? "
    r"(?:is (?:extraneous|invalid|impossible|not (?:valid|possible))|(?:does not|doesn't) satisfy)"
    r"|\b(?:so|thus|hence|therefore),? (?:there (?:is|are)|the \w+ has) no (?:real )?solutions?\W*$"
    r"|(?:^|[.!?] )(?:(?:could|can) you (?:please )?|please )(?:provide|clarify|specify)\b",
    re.IGNORECASE | re.MULTILINE,
)
SECOND_GUESS = re.compile(
    rf"(?:\b(?:it|answer) (?:could|might|may) also be|\bor,? {GUESS}) \**{MASK}", re.IGNORECASE
)
APPOSITION = re.compile(rf"(?:, |\(|(?:which|that) (?:is|was|are) ){HEDGE}\**$")
COMPARISON = re.compile(
    r"\**(?: [a-z]+)? (?:(?:more|less|[a-z]+er)(?: [a-z]+)? than|times (?:as|the|what)|short of)\b"
)
SCALE = re.compile(r"\** ?((?:dozen|hundred|thousand|million|billion)(?=s?\b)|percent|万|亿)")
REMARK = re.compile(
    r"correct|right|valid|consistent|reasonable|worth|\b(?:the|in|not|an?|as|indeed)\b|verified",
    re.IGNORECASE,
)


class Sentence(NamedTuple):
    start: int
    masked: str  # with each value replaced by MASK characters, so that it is not read as prose
    values: list[Value]
    text: str


def prose_answer(text: str, finished: bool, fallback: Callable[[str], str | None]) -> Found | None:
    """Return what follows the last label, or else the conclusion, or else `fallback`'s answer."""
    text = tidy(NOISE.sub("", DRAWING.sub("", cleaned(text))))
    text = re.sub(r"(?i)\*\*((?:final )?answer:?)\*\*", r"\1", text)
    leads = [
        lead
        for lead in ANNOUNCEMENT.finditer(text)
        if (finished or lead["label"]) and asserted(text, lead)
    ]
    for lead in reversed(leads[-3:]):
        following = text[lead.end() : lead.end() + WINDOW_CHARACTERS]
        retraction = RETRACTION.search(following)
        # An apology may also follow the corrected answer, with no new one after it.
        if retraction and re.search(r"\d", following[retraction.end() :]):
            text = text[lead.end() + retraction.end() :]
            break
        if DOUBT.search(following.lstrip().partition("\n")[0]):
            return None
        if stated := _stated(following, bool(lead["label"]), text[: lead.start()]):
            return None if _withdrawn(_sentences(following)[:2]) else stated
    if not finished:
        return None
    if len(text) > WINDOW_CHARACTERS:
        text = text[-WINDOW_CHARACTERS:]
        text = text.partition("\n")[2] or text
    sentences = _sentences(text)[-LAST_SENTENCES:]
    if not sentences or DOUBT.search(sentences[-1].masked):
        return None
    if conclusion := _conclusion(sentences):
        if _withdrawn(sentences[sentences.index(conclusion) :]):
            return None
        if picked := _pick(conclusion, text[: conclusion.start]):
            return picked._replace(unboxed=True)
        answer = _words(conclusion.masked)
    else:
        answer = _words(sentences[-1].masked) or fallback(text)
    return Found(answer, unboxed=True) if answer else None


def _withdrawn(sentences: list[Sentence]) -> bool:
    """Return whether the first sentence's value is hedged, or denied and not replaced."""
    masked = "".join(sentence.masked for sentence in sentences)
    if MASK not in sentences[0].masked:
        return False
    return bool(SECOND_GUESS.search(masked) or DENIAL.search(masked, masked.rfind(MASK)))


def _stated(following: str, labelled: bool, working: str) -> Found | None:
    """Return the answer in the text that follows a label or "the answer is"."""
    sentences = _sentences(following)
    if not sentences:
        return None
    first, *later = sentences
    if verdict := re.match(r"(?i)[\s*]*(yes|no|true|false)\**(?:[,.]|$)", first.masked):
        return Found(verdict[1])
    if not first.values:
        words = re.split(r"[,.;]| \(| because| since", first.masked.strip(" *:\n"))[0].strip(" *")
        if not labelled and REMARK.match(words):
            return None
        short = 0 < len(words.split()) <= 4 and not any(rest.values for rest in later[:1])
        return Found(_words(first.masked) or words) if short else None
    direct = DIRECT.match(first.masked)
    # A label may also head the whole working.
    goes_on = any(rest.values and CONCLUDING.search(rest.masked) for rest in later)
    if direct and not (labelled and goes_on and len(first.masked.split()) > 3):
        return _pick(first, working, favour_first=True)
    if labelled and not goes_on and (len(later) < 2 or working.strip(" *#\n")):
        return _pick(first, working)
    return None


def _sentences(text: str) -> list[Sentence]:
    text = ITEM_NUMBER.sub(lambda found: "-".ljust(len(found[0])), text)
    values = []
    characters = list(text)
    for value in with_their_words(text, find_values(text)):
        characters[value.start : value.end] = MASK * (value.end - value.start)
        # Punctuation at the end of a formula belongs to the sentence.
        if stop := CLOSING_PUNCTUATION.search(text, value.start, value.end):
            ending = stop[1] if text[value.end : value.end + 1].isspace() else f"{stop[1]} "
            characters[value.end - len(ending) : value.end] = ending
            value = value._replace(end=value.end - len(ending))
        values.append(value)
    masked = "".join(characters)
    sentences, start = [], 0
    for end in [*(found.end() for found in SENTENCE_END.finditer(masked)), len(masked)]:
        piece = masked[start:end]
        if end < len(masked) and (
            RUNS_ON.search(piece[-12:].rstrip())
            or re.match(r"(?:and|or)\s", masked[end : end + 4])
            or (NEXT_BULLET.match(masked, end) and NEXT_BULLET.search(piece))
        ):
            continue
        if re.search(rf"[\w{MASK}]", piece):
            inside = [
                Value(value.start - start, value.end - start, value.text)
                for value in values
                if start <= value.start < end
            ]
            sentences.append(Sentence(start, piece, inside, text[start:end]))
        start = end
    return sentences


def _conclusion(sentences: list[Sentence]) -> Sentence | None:
    """Return the last sentence with a value, skipping remarks on an earlier conclusion."""
    chosen = None
    concluded = aside = False
    for sentence in sentences:
        concluding = bool(CONCLUDING.search(sentence.masked))
        checking = bool(ASIDE.match(sentence.masked))
        aside = concluded and (checking or (aside and not concluding))
        if not sentence.values and not (concluding and _words(sentence.masked)):
            continue
        emphasised = _emphasised(sentence)
        remark = concluded and re.match(r"\W*(?:This|That|It|These|If)\b", sentence.masked)
        if chosen and (
            aside or checking or (remark and not _calculates(sentence) and not emphasised)
        ):
            continue
        chosen, concluded = sentence, concluding or bool(emphasised)
    return chosen


def _calculates(sentence: Sentence) -> bool:
    return "=" in sentence.masked or any("=" in value.text for value in sentence.values)


def _emphasised(sentence: Sentence) -> list[Value]:
    """Return the values in bold, except those in a heading."""
    bold = re.finditer(r"\*\*[^*]*\*\*:?", sentence.masked)
    spans = [range(*found.span()) for found in bold if ":" not in found[0][-3:]]
    return [value for value in sentence.values if any(value.start in span for span in spans)]


def _pick(sentence: Sentence, working: str, favour_first: bool = False) -> Found | None:
    """Return the value that the sentence asserts, and not one that it repeats from the question."""
    masked = sentence.masked
    emphasised = _emphasised(sentence)
    results = RESULT.findall(working[-WINDOW_CHARACTERS:])
    last_result = results[-1].replace(",", "") if results else None

    turns = [found.end() for found in CONSEQUENCE.finditer(masked, 0, _last_start(sentence))]
    consequence = 0 if favour_first or not turns else turns[-1]

    def points(group: list[Value]) -> int:
        first = group[0]
        before, after = masked[: first.start], masked[group[-1].end :]
        total = next((worth for lead, worth in LEADS if lead.search(before[-40:])), 0)
        if CALCULATION.match(first.text):
            total = max(total, 0)
        total += 10 * any(first.start <= value.start < group[-1].end for value in emphasised)
        total -= 8 * (first.start < consequence)
        total -= 12 * bool(re.search(r"[a-z] [*]*[A-Z][A-Za-z]{2,} $", before[-30:]))  # "Route 66"
        total += 8 * (favour_first and first.start == sentence.values[0].start)
        total += 5 * bool(re.search(r"=|\\approx|≈", first.text))
        total += 4 * (re.sub(r"[\\$,%]", "", first.text) == last_result)
        total -= 5 * bool(SUBORDINATE.search(before[-80:]))
        total -= 6 * bool(re.match(r"-[a-z]|(?:st|nd|rd|th)\b", after))
        total -= 12 * bool(APPOSITION.search(before[-30:]) and COMPARISON.match(after))
        # What is followed by "is" or "=" is being asked about.
        total -= 3 * bool(re.match(r"\s(?:is|are|equals)\b(?! the| our)", after))
        total -= 12 * bool(re.match(r"[^,;:=\n]{0,40}[=≈]", after))
        total -= 6 * bool(re.fullmatch(r"[A-Za-z]{1,3}|\\(?:theta|alpha|triangle.*)", first.text))
        total -= 3 * bool(re.fullmatch(IN_PROSE, first.text))  # "4.4 g CO2"
        return total

    groups = [
        group
        for group in _groups(sentence)
        if not NEGATED.search(masked[: group[0].start][-30:])
        and not REJECTED.match(masked, group[-1].end)
    ]
    if not groups:
        return None
    # Calculations and Chinese end in the result, while English prose tends to lead with it.
    ends_in_result = _calculates(sentence) or re.search("[一-鿿]", masked)
    best = max(reversed(groups) if ends_in_result else groups, key=points)
    listed = ", ".join(value.text for value in best)
    if len(best) == 1 and (unit := unit_after(sentence.text, best[0], favour_first)):
        listed = f"{listed} {unit}"
    elif scale := SCALE.match(masked, best[-1].end):
        listed = f"{listed} {scale[1]}"
    return Found(listed, around=(sentence.text[: best[0].start], sentence.text[best[-1].end :]))


def _last_start(sentence: Sentence) -> int:
    return sentence.values[-1].start if sentence.values else 0


def _groups(sentence: Sentence) -> list[list[Value]]:
    """Group the values that are listed together, so that "1 or 2" is neither 1 nor 2."""
    masked = sentence.masked
    groups: list[list[Value]] = []
    for value in sentence.values:
        gap = masked[groups[-1][-1].end : value.start] if groups else "."
        rest = masked[value.end :]
        closed_later = re.match(rf"[^.{MASK}]{{0,30}}(?:,|\band|\bor) \**{MASK}", rest)
        if ROUNDING.fullmatch(gap):
            exact = groups[-1].pop()
            groups[-1].append(Value(exact.start, value.end, f"{exact.text} ≈ {value.text}"))
            continue
        if units := LISTING_WITH_UNITS.fullmatch(gap):
            # "120 minutes, or 2 hours" says one thing twice.
            joined = {"or": rest.startswith(units[1]), ",": bool(closed_later)}.get(
                units[2].split()[-1], True
            )
        elif gap.strip() == ",":
            joined = bool(closed_later or len(groups[-1]) > 1 or not rest.strip(" .*\n"))
            before = masked[: groups[-1][0].start][-80:]
            joined = joined and not (SUBORDINATE.search(before) or before in ("At ", "For "))
        else:
            joined = bool(gap.strip(" *\n") and LISTING.fullmatch(gap))
        pair = [groups[-1][-1], value] if joined else []
        if pair and not any(CALCULATION.match(member.text) for member in pair):
            groups[-1].append(value)
        else:
            groups.append([value])
    return groups


def _words(sentence: str) -> str | None:
    """Return an answer in words: bold text, the word after a final "is", or a spelt-out number."""
    sentence = sentence.strip()[-300:]
    found = re.search(r"\*\*([A-Za-z][A-Za-z .-]{0,40})\*\*(?!:)", sentence[1:]) or re.search(
        r"\b(?:is|are) (?:an? )?([A-Za-z]+)\.?$", sentence
    )
    if found and not REMARK.match(found[1]):
        if not (SPELT.fullmatch(found[1]) and spelt_numbers(found[1])):
            return found[1]
        sentence = found[1]
    spelt = spelt_numbers(sentence)
    return spelt[0] if len(spelt) == 1 else None
