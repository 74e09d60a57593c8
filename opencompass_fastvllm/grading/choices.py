"""Finds the letters that a model chose."""

import re

from opencompass_fastvllm.grading.answers import (
    CONCLUDING,
    DOUBT,
    GUESS,
    LABEL,
    PHRASE,
    RETRACTION,
    Found,
    asserted,
    tidy,
)
from opencompass_fastvllm.grading.boxes import find_boxes

ENDING_CHARACTERS = 2000
DECORATION = re.compile(
    r"\\(?:text|math)[a-z]*|\\(?:left|right|displaystyle)|\\[][()]|__|[*$`'\"“”{}#]"
    r"|</?(?:b|strong)>|</answer>|<\|\w{1,20}\|>|</s>"
)
LATEX_SPACE = re.compile(r"\\[ ,;:!]|\\q?quad")
# What may follow a letter that is a choice. "A molecule", "B-cells" and "C_2H_4" are not.
AFTER_CHOICE = (
    r" ?(?:$|[])）】>。，、：]|选?项|[.,:;!](?:\s|$)|\.(?=[A-Z][a-z]|\d|[一-鿿]))"
    r"| (?:[(（–—\d]|- |[A-Z][a-z]|(?:is|as|because|since|which|with|and|based|for|here)\b)"
)
ARTICLE = r"A (?:\d+[- ](?:year|month|week|day)|(?!The |This |It )[A-Z][a-z]+(?: [a-z]+){4})"
DISMISSAL = (
    r"(?: (?:is|are) (?:both |all |\w+ly )?(?:wrong|incorrect|not (?:correct|right|the answer))"
    r"| ?[两三]?[选个]?项?[均都]?(?:错|不|有误|排除))"
)
DISMISSED = rf"[A-Z]\)?(?:(?:,|,? and|,? or) \(?[A-Z]\)?){{0,8}}{DISMISSAL}"
BETWEEN_LETTERS = r"[)）]? ?(?:[,，、;&和与及]|,? ?and)? ?(?:[Oo]ption |选项)?[(（]?"
SECOND_THOUGHT = re.compile(
    rf"{RETRACTION.pattern}|(?:^|[.!?] )(?:but )?(?:wait|actually)\b", RETRACTION.flags
)
LONE = r"\A(?=.*\Z)(?!.{1,10} is\b)"
OPENING = r"[(\[（【<]"
OPTION = r"(?i:option|choice|answer|letter|statement|选项)"
VERDICT = (
    r"(?:is|seems|appears|would be|provides|gives)(?: to be)? (?:\w+ly )?(?:the |our )?(?:only )?"
    r"(?:correct|right|best|most|closest|answer|true)\b|(?:best|correctly|most \w+ly) \w|matches"
    r"|是?正确|符合题意"
)
REJECTION = re.compile(
    r"\b(?:not|cannot|neither|nor|none|if|unless|eliminat\w+|exclud\w+|rul\w+ out|incorrect|wrong"
    r"|false|unlike|tempting)\b|n't|不|排除|错误",
    re.IGNORECASE,
)
SENTENCE_END = re.compile(r"(?<![\s(][A-Z])[.!?] |。|(?<![:：])(?<!\bis)\n")


def chosen_letters(
    text: str, letters: str, strict: bool, finished: bool, several: bool = False
) -> Found | None:
    """Return the model's choice. A `strict` or unfinished output needs a box or a label.

    Letters that are listed together are one choice, such as "AC". Only if the question has
    `several` right options does approving of them one by one choose them all.
    """
    text = _plain(text)
    any_letter = f"[{re.escape(letters)}]"
    second_letter = (
        rf"\)? ?(?:[,/&、和或]|[,(]? ?(?:or|and|(?:or|but|though),? {GUESS})) ?"
        rf"(?:{OPTION} )?\(?{any_letter}(?![\w-]| [a-z]{{3}}| is )"
    )
    # A letter that was not offered makes the list wrong, and must not be left out of it.
    listed = f"[{re.escape(letters)}A-H]"
    together = (
        rf"{any_letter}(?:{listed}{{1,9}}|(?:{BETWEEN_LETTERS}{listed}(?![A-Za-z\d])){{1,9}})"
        rf"(?={AFTER_CHOICE}| are\b)(?!\)? ?(?:[,/]? ?or\b|或|/)|\)?{DISMISSAL})"
    )
    choice = (
        rf"\s?(?:- |(?:[a-z]{{1,12}}ly|therefore|thus) )?(?:{OPTION}:? ?)?{OPENING}? ?"
        rf"(?!{ARTICLE}|{DISMISSED})"
        rf"(?:({together})|(?P<undecided>{any_letter}{second_letter})"
        rf"|({any_letter})(?={AFTER_CHOICE})"
        rf"|((?i:{any_letter}))(?=\)|\.? ?$))"
    )
    # A label outranks a phrase, which may be part of an explanation.
    prose = finished and not strict
    for lead in (LABEL, PHRASE, LONE) if prose else (LABEL,):
        if found := _last(lead + choice, text):
            if prose and (turn := SECOND_THOUGHT.search(text, found.end())):
                rest = text[turn.end() :]
                if revised := _last(PHRASE + choice, rest):
                    return _letter(revised)
                concluded = _concluded(rest[-ENDING_CHARACTERS:], any_letter, second_letter)
                if concluded and Found(concluded) != _letter(found):
                    return Found(concluded, unboxed=True)
            return _letter(found)
    if not prose:
        return None
    ending = text[-ENDING_CHARACTERS:]
    concluded = (
        (several and _all_approved(ending, any_letter))
        or _concluded(ending, any_letter, second_letter)
        or _labelled_correct(ending, any_letter)
        or _on_its_own_line(text, any_letter)
    )
    return Found(concluded, unboxed=True) if concluded else None


def _last(pattern: str, text: str) -> re.Match[str] | None:
    found = [lead for lead in re.finditer(pattern, text, re.MULTILINE) if asserted(text, lead)]
    return found[-1] if found else None


def _letter(found: re.Match[str]) -> Found | None:
    if found["undecided"]:
        return None
    written = found[found.lastindex or 0]
    if written.isascii() and written.isalpha():
        # They keep their order, since BA may be a product.
        return Found(written.upper()) if len(set(written)) == len(written) else None
    return Found("".join(sorted(set(re.findall(r"[A-Z](?![a-z])", written)))))


def _plain(text: str) -> str:
    pieces, reached = [], 0
    for box in find_boxes(text):
        pieces += [text[reached : box.start], f"\nAnswer: {box.content}\n"]
        reached = box.end
    text = "".join([*pieces, text[reached:]]).replace("<answer>", "\nAnswer: ")
    text = re.sub(r"\*\*([A-Z])\*\*", r"(\1)", text)
    text = tidy(DECORATION.sub("", LATEX_SPACE.sub(" ", text)))
    # Boxes side by side are one answer.
    return re.sub(r"(?<=: [A-Z])\n(or|and|[,，、和或])\nAnswer:", r" \1", text)


def _concluded(text: str, any_letter: str, second_letter: str) -> str | None:
    """Return the letter of the last sentence that settles on one option."""
    mention = re.compile(
        rf"{OPTION}s? ?{OPENING}?({any_letter})(?![A-Za-z\d-])|(?<![\w)])[(（]({any_letter})[)）]"
        rf"|(?:\b(?:is|be|choose|select|pick|with|to|so):?\s|[:：]\s|[选是为]择?)(?:- )?"
        rf"({any_letter})(?= ?[.)。]|:? ?$|[,:] | [(-])"
        rf"|(?<![\w-])({any_letter})(?=\) | ?选?项| (?:{VERDICT}))",
        re.MULTILINE,
    )
    approval = re.compile(rf"\)?(?: ?[(,:][^\n]{{1,80}}?[),])? ?(?:{VERDICT})")
    approved: set[str] = set()
    sentences = SENTENCE_END.split(text)
    for distance, sentence in enumerate(reversed(sentences)):
        mentions = list(mention.finditer(sentence))
        if not mentions:
            continue
        first = mentions[0]
        letter = first[first.lastindex or 0]
        before, after = sentence[: first.start(first.lastindex or 0)], sentence[first.end() :]
        following = sentences[len(sentences) - distance] if distance else ""
        several = re.match(second_letter, after) or re.search(
            rf"\b{any_letter}\)?,? (?:or|and) \S*$", before
        )
        if several or DOUBT.search(sentence):
            if not approved and (not distance or CONCLUDING.search(sentence)):
                return None
            continue
        if "\n" in before and _option_line(following, any_letter):
            continue  # the head of a list of the options
        alone = len({found[found.lastindex or 0] for found in mentions}) == 1
        if approval.match(after) and not REJECTION.search(before):
            if CONCLUDING.search(sentence) and alone and not approved:
                return letter
            approved.add(letter)
        elif alone and not approved and _settles(before, after, distance):
            return letter
    return approved.pop() if len(approved) == 1 else None


def _all_approved(text: str, any_letter: str) -> str | None:
    """Return the letters of the last list that is picked, or else all that are called correct."""
    group = rf"(?<![A-Za-z]){any_letter}(?:{BETWEEN_LETTERS}{any_letter}){{0,9}}(?![A-Za-z\d])"
    picking = r"(?:(?:correct|right|true) \w+ are|choose|select|pick|正确的(?:选项)?[是有为])"
    picked = list(re.finditer(rf"{picking}:?\s?(?:{OPTION}s? )?\(?({group})\)?(?:[.。]|$)", text))
    if picked and not REJECTION.search(text, max(0, picked[-1].start() - 8), picked[-1].start(1)):
        groups = [picked[-1][1]]
    else:
        approval = r"(?:is|are) (?:both |all |also )?(?:correct|right|true)\b|选?项?[均都]?正确"
        groups = re.findall(rf"({group})\)? ?(?:{approval})", text)
    return "".join(sorted(set(re.findall(r"[A-Z](?![a-z])", " ".join(groups))))) or None


def _settles(before: str, after: str, distance: int) -> bool:
    """Return whether a sentence picks the option that stands between `before` and `after`."""
    lead = re.sub(rf"(?:{OPTION} ?)?{OPENING}?$", "", before).rstrip(" -")
    concluding = bool(CONCLUDING.search(before))
    if not re.search(r"\w\w", lead) or re.search(r"\b(?:[Ii]f|[Uu]nless)\b", lead):
        return False
    if lead.endswith(", so") and not after.strip(").。 "):
        return not distance
    # "The false statement is D" picks D, so a rejection counts only next to the letter.
    if re.search(r"(?:\b(?:is|be|are):?|[选是为]择?[:：]?)\s?$", lead):
        return not REJECTION.search(lead[-8:]) and (concluding or distance < 4)
    if REJECTION.search(lead[-30:]) or REJECTION.search(after[:30]):
        return False
    picking = re.search(r"match|correspond|closest|choose|select|pick|go with|align|对应", lead)
    return distance < 4 if concluding or picking else not distance and not after.strip(").。 ")


def _labelled_correct(text: str, any_letter: str) -> str | None:
    """Return the option that a list labels as correct, if there is exactly one."""
    labelled = {
        letter
        for line in text.split("\n")
        if (letter := _option_line(line, any_letter))
        and re.search(r"(?i)[-.:)(–—] ?(?:this is )?correct(?:[.!:,)]| [-–—]|$)", line)
    }
    return labelled.pop() if len(labelled) == 1 else None


def _on_its_own_line(text: str, any_letter: str) -> str | None:
    """Return the only option that opens a line, if that line is the first or the last."""
    lines = text.split("\n")
    named = [_option_line(line, any_letter) for line in lines]
    if len(set(filter(None, named))) == 1:
        for end in (-1, 0):
            if named[end] and not REJECTION.search(lines[end][:30]):
                return named[end]
    return (
        lines[-1][0]
        if re.fullmatch(rf"{any_letter}\.?", lines[-1]) and not any(named[-2:-1])
        else None
    )


def _option_line(line: str, any_letter: str) -> str | None:
    found = re.match(rf"(?:- )?(?:{OPTION} )?\(?({any_letter})(?:[.):、](?: |$)|$)", line)
    return found[1] if found else None
