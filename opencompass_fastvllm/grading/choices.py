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
    cleaned,
    tidy,
)
from opencompass_fastvllm.grading.boxes import find_boxes
from opencompass_fastvllm.grading.verdicts import (
    BETWEEN_LETTERS,
    DISMISSAL,
    approved_letters,
    letters_in,
)

ENDING_CHARACTERS = 2000
DECORATION = re.compile(
    r"\\(?:text|math)[a-z]*|\\(?:left|right|displaystyle)|\\[][(){}]|__|[*$`'\"“”{}#]"
    r"|</?(?:b|strong)>"
)
SIMPLIFIED = str.maketrans("選擇項確錯誤為應綜題對說該", "选择项确错误为应综题对说该")
LATEX_SPACE = re.compile(r"\\[ ,;:!]|\\q?quad|~")
# What may follow a letter that is a choice. "A molecule", "B-cells" and "C_2H_4" are not.
AFTER_CHOICE = (
    r" ?(?:$|[])）】」>。，、：；！（【]|选?项|正确|[.,:;!](?:\s|$)"
    r"|点评|考点|解析|\.(?=[A-Z][a-z]|\d)|[.,;](?=[一-鿿【]))"
    r"| (?:[(（–—\d]|- |[A-Z][a-z]|(?:is|as|because|since|which|with|and|based|for|here)\b)"
)
ARTICLE = r"A (?:\d+[- ](?:year|month|week|day)|(?!The |This |It )[A-Z][a-z]+(?: [a-z]+){4})"
# "B，A、C错误" dismisses A and C.
LATER_LETTERS = r"(?:\)?(?:,|,? and|,? or|[、和与及])? ?\(?[A-Z](?![a-z])){0,8}"
DISMISSED = rf"(?![A-Z], ?[A-Z][^一-鿿]{{0,12}}[一-鿿])[A-Z]{LATER_LETTERS}{DISMISSAL}"
# What may follow a list of letters. In "B, A is too small", the list is only B.
AFTER_LIST = (
    r" ?(?:$|[])）】>。：；(（]|[.:;!](?:\s|$)|[,，](?! ?(?:[A-Z]\b|or\b))"
    r"|[两三]?个?选?项(?:[。.]|$))"
    r"| (?:are|because|since)\b"
)
# "故选D" and the like. "故选项A错误" and "不应选A" choose nothing.
CHOOSING = (
    r"(?:(?:故|所以|因此|答案|[本此该]题|(?<!不)应[该当]?|只能|我们?|最终)\s?|(?<![^\s，,。；;]))"
    r"选择?(?!项)(?:的是|答案)?\s?[:：；]?|(?<![一-鿿])答[:：]"
    r"|(?<!不)(?:正确|符合题意)的?(?:选项|说法|一项)?(?:应该?)?(?:[是为有]\s?[:：]?|[:：])"
)
SECOND_THOUGHT = re.compile(
    rf"{RETRACTION.pattern}|(?:^|[.!?] )(?:but )?(?:wait|actually)\b|等等|等一下|不对，",
    RETRACTION.flags,
)
# A line that opens with a letter, unless it goes through the options one by one in Chinese.
LONE = r"\A(?=.*\Z)(?!.{1,10} is\b|[A-Z] ?(?:选?项|正确|[.、：]).*[一-鿿，；。] ?[A-J](?![A-Za-z]))"
OPENING = r"[(\[（【「<]"
OPTION = r"(?i:option|choice|answer|letter|statement|选项)"
VERDICT = (
    r"(?:is|seems|appears|would be|provides|gives)(?: to be)? (?:\w+ly )?(?:the |our )?(?:only )?"
    r"(?:correct|right|best|most|closest|answer|true)\b|(?:best|correctly|most \w+ly) \w|matches"
    r"|是?正确|符合题意"
)
REJECTION = re.compile(
    r"\b(?:not|cannot|neither|nor|none|if|unless|eliminat\w+|exclud\w+|rul\w+ out|incorrect|wrong"
    r"|false|unlike|tempting)\b|n't|不|排除|错误|有误|无关|未",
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
        rf"(?:{OPTION} )?\(?{any_letter}"
        rf"(?![\w-]| [a-z]{{3}}| is )"
    )
    # A letter that was not offered makes the list wrong, and must not be left out of it.
    listed = f"[{re.escape(letters)}A-H]"
    together = (
        rf"{any_letter}(?:{BETWEEN_LETTERS}{listed}){{1,9}}(?={AFTER_LIST})"
        rf"(?!\)? ?(?:[,/]? ?or\b|或|/)|{LATER_LETTERS}{DISMISSAL})"
    )
    choice = (
        rf"\s?(?:- |(?:[a-z]{{1,12}}ly|therefore|thus) )?(?:{OPTION}:? ?)?{OPENING}? ?"
        rf"(?!{ARTICLE}|{DISMISSED})"
        rf"(?:({together})|(?P<undecided>{any_letter}{second_letter}(?!{LATER_LETTERS}{DISMISSAL}))"
        rf"|({any_letter})(?={AFTER_CHOICE})"
        rf"|((?i:{any_letter}))(?=\)|\.? ?$))"
    )
    # A label outranks a phrase, which may be part of an explanation.
    prose, phrase = finished and not strict, f"(?:{PHRASE}|{CHOOSING})"
    for lead in (LABEL, phrase, LONE) if prose else (LABEL,):
        if found := _last(lead + choice, text):
            if prose and (turn := SECOND_THOUGHT.search(text, found.end())):
                rest = text[turn.end() :]
                if revised := _last(phrase + choice, rest):
                    return _letter(revised)
                concluded = _concluded(rest[-ENDING_CHARACTERS:], any_letter, second_letter)
                if concluded and Found(concluded) != _letter(found):
                    return Found(concluded, unboxed=True)
            return _letter(found)
    if not prose:
        return None
    ending = text[-ENDING_CHARACTERS:]
    concluded = (
        approved_letters(ending, any_letter, several)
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
    return Found(letters_in(written))


def _plain(text: str) -> str:
    pieces, reached, text = [], 0, cleaned(text).translate(SIMPLIFIED)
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
