"""Reads the options that a question lists, and the references that name options."""

import re
from string import ascii_uppercase

from opencompass_fastvllm.grading.notation import half_width

USUAL_LETTERS = "ABCDEFGHIJ"
LONGEST_QUESTION = 20_000  # the options are at its end
STYLE = re.compile(r"\\(?:text|math)[a-z]* ?\{ ?(\(?[A-Z][).:]?)[ \\]*\}|\*\*(\(?[A-Z][).:]?)\*\*")
LABEL = re.compile(r"(?<![A-Za-z\\_^(])(?:[(\[]([A-Z])[])][.:]?|([A-Z]) ?[).:、])")
PADDING = re.compile(r"\\q?quad|(?<!\\)\\[ ,;:]|\\\\\s*$|(?<!\\)\$")
LETTERS = re.compile(r"\(?[A-Z]\)?(?:(?:[ ,;、/&和]|and){0,6}\(?[A-Z]\)?){0,25}\.?")
# The first letters of "E. coli" and "J. K. Rowling" are initials.
INITIAL = re.compile(r"[E-Z]\. ?[A-Za-z]{2}|[A-Z]\. ?[A-Z]\.")


def listed_options(question: str) -> dict[str, str]:
    """Return the text of each option by its letter, from the last list that starts at A."""
    text = _plain(question[-LONGEST_QUESTION:])
    if not LABEL.search(text):
        text = re.sub(r"(?<!\S)\(?[a-j] ?\)", lambda label: label[0].upper(), text)
    last: list[re.Match[str]] = []
    labels: list[re.Match[str]] = []
    for label in LABEL.finditer(text):
        letter = label[1] or label[2]
        # A list with one option on each line may have "vitamin A." inside an option.
        if labels and _opens_line(labels[0]) and not _opens_line(label) and letter == "A":
            continue
        if letter == "A":
            labels = [label]
        elif labels and letter == ascii_uppercase[len(labels) : len(labels) + 1]:
            labels.append(label)
            last = labels
        elif len(labels) > 1 and letter == ascii_uppercase[len(labels) - 1] and _opens_line(label):
            labels[-1] = labels[-1] if _opens_line(labels[-1]) else label
    ends = [*(label.start() for label in last[1:]), len(text)]
    texts = [
        PADDING.sub(" ", text[label.end() : end].strip().partition("\n")[0]).strip(" ,;")
        for label, end in zip(last, ends, strict=False)
    ]
    return dict(zip(ascii_uppercase, texts, strict=False)) if all(texts) else {}


def named_letters(reference: str) -> str | None:
    """Return the letters of a reference such as "B", "(b)", "AC" or "A, C", in its own order."""
    text = re.sub(r"\\(?:text|math)[a-z]*|\\?[{}]|\\[ ,;]", "", _plain(reference)).strip(" $")
    if not LETTERS.fullmatch(text.upper() if len(text.strip("().")) == 1 else text):
        return None
    letters = re.sub(r"and|[^A-Za-z]", "", text).upper()
    return letters if len(set(letters)) == len(letters) else None


def looks_like_choices(letters: str | None) -> bool:
    """Return whether letters could name options, as "AC" could and "CO" and "BAD" could not."""
    return bool(letters) and letters == "".join(c for c in USUAL_LETTERS if c in (letters or ""))


def is_an_order(letters: str, offered: str) -> bool:
    """Return whether letters put all the options in an order, as "DCAB" does."""
    every = offered or USUAL_LETTERS[: max(4, len(letters))]
    return len(letters) > 2 and letters != every and sorted(letters) == sorted(every)


def labelled_option(reference: str, offered: str) -> tuple[str, str] | None:
    """Split a reference such as "B. 12" into the option's letter and its text."""
    text = _plain(reference).strip(" $")
    label = LABEL.match(text)
    if not label or named_letters(text) or (INITIAL.match(text) and not offered):
        return None
    letter, rest = label[1] or label[2], PADDING.sub(" ", text[label.end() :]).strip()
    is_ratio = ":" in label[0] and re.match(r"[A-Z]\b", rest)
    if not rest or is_ratio or re.match(r"[*/^_=]|[-+] ", rest):
        return None
    return (letter, rest) if letter in (offered or USUAL_LETTERS) else None


def letters_up_to(letters: str) -> str:
    """Return the options that a question must have if these are among them: A to D at least."""
    return ascii_uppercase[: ascii_uppercase.index(max(f"{letters}D")) + 1]


def _plain(text: str) -> str:
    return STYLE.sub(lambda found: f" {found[1] or found[2]}", half_width(text)).strip()


def _opens_line(label: re.Match[str]) -> bool:
    return label.string[label.start() - 1 : label.start()] in ("", "\n")
