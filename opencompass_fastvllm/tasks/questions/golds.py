"""Turn the answers of a question file into golds, and refuse those that could mean two things."""

import re
from collections.abc import Callable, Sequence
from string import ascii_uppercase as LETTERS
from typing import NamedTuple

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.tasks.questions.choices import Choices, in_text, letters_of, with_text

MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
ASKS_FOR_DATE = r"(?i)\b(?:date|when|\w*day|deadline)\b|[日月节]|[哪那]一?天|几号|何时|时[间候]"
ASKS_FOR_TIME = r"(?i)\b(?:time|when|clock|hours?|minutes?|[ap]\.?m)\b|\d:\d\d|[点时钟]"
# What Excel leaves in a CSV, what it was, and the words of a question that could really want it.
SPREADSHEET_DAMAGE = [
    (rf"\d\d?月\d\d?日|\d\d?-{MONTH}|{MONTH}-\d\d", "a fraction made into a date", ASKS_FOR_DATE),
    (r"\d\d?:0\d|\d+:\d\d:00", "a ratio made into a time", ASKS_FOR_TIME),
    (r"-?\d\.\d{4,5}E\+(?:1[1-9]|[2-9]\d)", "a long number cut short", "(?i)scientific|科学"),
    (r"#(?:NAME\?|VALUE!|REF!|DIV/0!)", "a text taken for a formula", "(?i)excel|spreadsheet|公式"),
]
DECIMAL_COMMA = re.compile(r"-?\d+,\d+ ?%?")
WHOLE_NUMBER = re.compile(r"\d+(?:\.0)?")  # pandas adds ".0" in a column that has gaps
COMMON_LETTERS = "ABCDEFGHIJ"


class Answered(NamedTuple):
    """A choice question's answer as the file gives it."""

    place: str
    answers: list[str]
    choices: Choices


def refuse_damage(place: str, question: str, text: str) -> None:
    """Raise if a CSV's cell looks like what Excel makes of a fraction, a ratio or a number."""
    for pattern, cause, wanted in SPREADSHEET_DAMAGE:
        if re.fullmatch(pattern, text) and not re.search(wanted, question):
            raise ConfigError(
                f"{place}: {text!r} looks like {cause} by a spreadsheet. Format the column as "
                "text, type the value again, and save the file as xlsx."
            )


def refuse_decimal_comma(place: str, answer: str) -> None:
    if DECIMAL_COMMA.fullmatch(answer):
        raise ConfigError(
            f"{place}: the comma in the answer {answer!r} is unclear. Write a decimal with a "
            "point, thousands with no comma, and a list with a space after each comma."
        )


def names_a_choice(question: str, answer: str) -> bool:
    """Return whether an answer looks like the letters of choices that the question lacks."""
    if re.match(r"\([A-D]\) ?\w|[A-D][.、] ?[^\x00-\x7f]|[A-D][.)] \d", answer):  # as in "B. 12"
        return not in_text(question)[1]
    letters = letters_of(answer)
    in_order = letters == re.sub("[^A-Z]", "", answer) or len(letters) == 1 or not answer.isascii()
    if not (letters and in_order and set(letters) <= set(COMMON_LETTERS)):
        return False
    # "Who is taller, A or B?" and "Which side of ABC is longest?" offer their own letters.
    word = "[A-J]+" if len(letters) > 1 else "[a-h]" if answer.islower() else "[A-H]"
    offered = "".join(re.findall(rf"(?<![A-Za-z]){word}(?![A-Za-z])", question))
    return not set(letters) < set(offered.upper())


def choice_golds(rows: Sequence[Answered], are_lists: bool) -> tuple[list[str], str]:
    """Return each row's letters, and a note if whole numbers were taken for places."""
    are_named = [all(_named(answer, row.choices) for answer in row.answers) for row in rows]
    all_are_letters = all(are_named)
    if not all_are_letters and all(map(_is_number, rows)):
        return _of_numbers(rows, are_lists)
    others = [row for row, is_named in zip(rows, are_named, strict=True) if not is_named]
    if all(map(_is_number, others)):
        # Among letters, a small number may be a choice's text, or its place from 0 or from 1.
        for row in others:
            if row.answers[0].isdecimal() and float(row.answers[0]) <= len(row.choices.texts):
                raise _unclear(row)
    golds = []
    for row in rows:
        found = "".join(_letters(row, answer, all_are_letters) for answer in row.answers)
        if len(set(found)) < len(found):
            raise _unclear(row)
        golds.append("".join(sorted(found)))
    return golds, ""


def _is_number(row: Answered) -> bool:
    return all(map(WHOLE_NUMBER.fullmatch, row.answers))


def _named(answer: str, choices: Choices) -> str:
    """Return the letters that an answer names by the file's own labels, or by ours."""
    offered = LETTERS[: len(choices.texts)]
    by_label = dict(zip(choices.labels, offered, strict=False))
    if answer in by_label:
        return by_label[answer]
    letters = letters_of(answer.upper() if list(answer) == sorted(answer) else answer)
    if by_label.keys() >= set(letters):
        letters = "".join(by_label[letter] for letter in letters)
    return letters if set(letters) <= set(offered) else ""


def _letters(row: Answered, answer: str, all_are_letters: bool) -> str:
    named, meant = _named(answer, row.choices), with_text(answer, row.choices.texts)
    if len(named) == 1:
        # If other rows give their answer as text, "C" may be a text too, as in vitamin C.
        meant = {named} | (set() if all_are_letters else meant)
    elif named and not meant:  # as a choice's text, "AC" is a line in a figure
        meant = {named}
    if len(meant) != 1:
        raise _unclear(row)
    return meant.pop()


def _of_numbers(rows: Sequence[Answered], are_lists: bool) -> tuple[list[str], str]:
    """Read whole numbers as the choices' texts, or as places, whichever fits every row."""

    def counted_from(first: int) -> Callable[[str, Sequence[str]], set[str]]:
        return lambda answer, texts: {
            letter for n, letter in enumerate(LETTERS[: len(texts)], first) if n == float(answer)
        }

    readings = {
        "": with_text,
        "answers count the choices from 0, so 0 is A": counted_from(0),
        "answers count the choices from 1, so 1 is A": counted_from(1),
    }
    fitting: dict[tuple[str, ...], str] = {}
    for note, read in readings.items():
        meant = [[read(answer, row.choices.texts) for answer in row.answers] for row in rows]
        if all(len(letters) == 1 for own in meant for letters in own):
            fitting.setdefault(tuple("".join(sorted(set().union(*own))) for own in meant), note)
            # Programs count a list from 0, and "1.0" is sooner a choice's text than its place.
            if are_lists if note else "." in rows[0].answers[0]:
                break
    if len(fitting) != 1:
        unmatched = (row for row in rows if not with_text(row.answers[0], row.choices.texts))
        raise _unclear(next(unmatched, rows[0]))
    [(golds, note)] = fitting.items()
    return list(golds), note


def _unclear(row: Answered) -> ConfigError:
    return ConfigError(
        f"{row.place}: the answer {', '.join(row.answers)!r:.60} does not name one choice for "
        f"certain. Give its letter, from A to {LETTERS[len(row.choices.texts) - 1]}, and a letter "
        "in every other row."
    )
