"""One table gives the same prompts and golds in whichever form it is saved."""

import csv
import json
import random
from pathlib import Path

import openpyxl
import pytest

from tests.support.question_files import CHOOSE, CHOOSE_SEVERAL, OPEN, prompts_and_golds

ANY_LANGUAGE = ["x, y", 'say "hi"', "p; q", "|x|", "two\nlines", "tab\there", r"\frac{1}{2}", "007"]
LANGUAGES = {
    "gb18030": (
        ["材料", "题目", "选项A", "选项B", "选项C", "答案", "备注"],
        ["小明有三个苹果", "下列说法正确的是（　）", "铁", "角等于30°", "一，二；三"],
    ),
    "cp1252": (
        ["Passage", "Question", "A", "B", "C", "Answers", "Note"],
        ["café au lait", "a “quoted” word", "Größe", "voilà tout"],
    ),
}


def made_up_table(seed):
    """Return a code page that can hold the table, its rows, and their prompts and golds."""
    draw = random.Random(seed)
    code_page = draw.choice(sorted(LANGUAGES))
    header, words = LANGUAGES[code_page]

    def text():
        return " ".join(draw.sample([draw.choice(words), draw.choice(ANY_LANGUAGE)], 2))

    rows, right = [], []
    for _ in range(draw.randint(1, 12)):
        passage, question = draw.choice(["", text()]), text()
        choices = [text() for _ in range(draw.choice([0, 2, 3]))]
        letters = "ABC"[: len(choices)]
        gold = "".join(sorted(set(draw.choices(letters, k=2)))) if choices else text()
        rows.append([passage, question, *[*choices, "", "", ""][:3], gold, text()])
        listed = "\n".join(map("{}) {}".format, letters, choices))
        right.append(("\n\n".join(filter(None, [passage, question, listed])), gold, bool(choices)))
    has_several = any(is_choice and len(gold) > 1 for _, gold, is_choice in right)
    ending = CHOOSE_SEVERAL if has_several else CHOOSE
    order = draw.sample(range(len(header)), len(header))
    return (
        code_page,
        [[row[column] for column in order] for row in [header, *rows]],
        [(asked + (ending if is_choice else OPEN), gold) for asked, gold, is_choice in right],
    )


def saved_forms(rows, code_page):
    records = [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]
    sparse = [{key: value for key, value in record.items() if value} for record in records]
    for encoding in ("utf-8", "utf-8-sig", "utf-16", code_page):
        for suffix, separator in (("csv", ","), ("csv", ";"), ("tsv", "\t"), ("txt", "|")):
            with (path := Path(f"{encoding}.{suffix}")).open("w", encoding=encoding) as file:
                csv.writer(file, delimiter=separator).writerows(rows)
            yield path
        for suffix, text in (
            ("json", json.dumps(records, ensure_ascii=False)),
            ("json", json.dumps(dict(data=sparse), ensure_ascii=False, indent=2)),
            ("jsonl", "\n".join(json.dumps(record, ensure_ascii=False) for record in sparse)),
        ):
            (path := Path(f"{encoding}.{suffix}")).write_text(text, encoding, newline="\r\n")
            yield path
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append([cell or None for cell in row])
    book.save("q.xlsx")
    yield Path("q.xlsx")


@pytest.mark.parametrize("seed", range(30))
def test_every_form_of_a_table_gives_its_prompts_and_golds(seed):
    code_page, rows, right = made_up_table(seed)
    for path in saved_forms(rows, code_page):
        assert prompts_and_golds(path) == right, path
