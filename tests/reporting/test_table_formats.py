import csv
import io
import random
import shutil
import string
import subprocess
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from opencompass_fastvllm.reporting.table_formats import FORMATS
from opencompass_fastvllm.results.model_table import model_table
from tests.support.samples import right_on

DRAW = random.Random(0)
NAMES = [
    "=cmd|' /C calc'!A0", "<img src=x>", "[a](b)", "**a**_b_", r"\input{x}", "50% & $1^2~#",
    "a,\"b\"",
    *("".join(DRAW.choices(string.punctuation + "ab", k=8)) for _ in range(40)),
]  # fmt: skip


def table_of(names):
    results = [right_on(range(5), name, range(10)) for name in names[:7]]
    shorter = [right_on(range(1), name, range(9)) for name in names[:7]]
    return model_table({name: shorter if name == names[1] else results for name in names})


def test_names_stay_text_in_markdown():
    text = FORMATS["markdown"](table_of([*NAMES, "通义\n千问"]))
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(text)
    inlines = [token.children for token in tokens if token.type == "inline"]
    kinds = {child.type for children in inlines for child in children}
    assert kinds == {"text", "strong_open", "strong_close"}
    cells = ["".join(child.content for child in children) for children in inlines]
    assert cells[1:8] == NAMES[:7] and cells[9::9][: len(NAMES) + 1] == [*NAMES, "通义 千问"]
    assert cells[10] == "50.0 [23.7, 76.3]" and cells[19].endswith("†")


def test_names_stay_text_in_a_spreadsheet():
    text = FORMATS["csv"](table_of([*NAMES, "通义千问"]))
    heading, *rows = csv.reader(io.StringIO(text.encode().decode("utf-8-sig")))
    assert text[0] == "\ufeff" and {len(row) for row in rows} == {len(heading)}
    assert [cell for row in [heading, *rows] for cell in row if cell[:1] in tuple("=+-@")] == []
    assert all(row[0] in (name, f"'{name}") for row, name in zip(rows, NAMES, strict=False))
    assert rows[1][1:7] == ["11.11", "1.99", "43.5", "tied", "False", "the questions"]


def test_a_wide_table_keeps_each_row_on_one_line():
    names = ["x" * 300, "[bold]a[/bold] :smile:", "a\x1b[2J\nb", *NAMES]
    lines = FORMATS["text"](table_of(names)).splitlines()
    shown = [*names[:2], "a [2J b", *NAMES]
    assert all(line.startswith(f" {name} ") for line, name in zip(lines[2:], shown, strict=False))
    assert lines[2].count("50.0*") == 8 and lines[-1].startswith("Not run alike")


def test_latex_has_no_command_from_a_name():
    text = FORMATS["latex"](table_of([r"\input{x}", "[a]--50% & $1_2#"]))
    assert r"\textbackslash{}input\{x\} & \textbf{50.0} {\scriptsize [23.7, 76.3]} &" in text
    assert "\n" + r"{[}a{]}-{}-50\% \& \$1\_2\# & " in text


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_with_no_package():
    body = FORMATS["latex"](table_of(NAMES))
    Path("t.tex").write_text(
        f"\\documentclass{{article}}\\begin{{document}}\n{body}\n\\end{{document}}"
    )
    done = subprocess.run(["pdflatex", "-halt-on-error", "t.tex"], capture_output=True, input=b"")
    assert done.returncode == 0, done.stdout
