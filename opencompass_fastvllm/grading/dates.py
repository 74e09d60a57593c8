"""Compares dates and codes, which arithmetic would misread: 1969-07-20 is not 1942."""

import calendar
import re

MONTHS = {
    name.lower(): number
    for names in (calendar.month_name, calendar.month_abbr)
    for number, name in enumerate(names)
    if name
}
ISO_DATE = re.compile(r"(\d{4})-(\d\d)-(\d\d)")
CODE = re.compile(r"\d+(?:-\d+)+|\d+(?:/\d+){2,}|\d+(?:\.\d+){2,}")


def same_date(answer: str, reference: str) -> bool | None:
    """Return whether the two are the same date, or None unless both are dates."""
    ours, theirs = (
        _date(re.sub(r"\\text|[{}]", " ", side).strip()) for side in (answer, reference)
    )
    return ours == theirs if ours and theirs else None


def same_code(answer: str, reference: str) -> bool | None:
    """Compare digits in groups, such as a phone number. Return None for any other reference."""
    if not CODE.fullmatch(reference):
        return None
    ours, theirs = _groups(answer), _groups(reference)
    # With two groups, another separator makes a number: 3.1 and 3/1 are not 3-1.
    return ours == theirs and (len(theirs) > 2 or "-" in answer)


def _date(text: str) -> tuple[int, list[int]] | None:
    """Return the month and the sorted day and year, or None if the text is not a date."""
    if found := ISO_DATE.fullmatch(text):
        return int(found[2]), sorted([int(found[1]), int(found[3])])
    words = [word for word in re.findall(r"[^\d\s,.]+", text.lower()) if word not in ("the", "of")]
    if len(words) == 1 and words[0] in MONTHS:
        return MONTHS[words[0]], sorted(map(int, re.findall(r"\d+", text)))
    return None


def _groups(text: str) -> list[str]:
    return [group.lstrip("0") for group in re.split(r" *[-/.] *", text)]
