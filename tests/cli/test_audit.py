import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from opencompass_fastvllm.cli.main import main
from tests.support.texts import LOG, prose

LOOP = "Wait, let me check that again. " * 1200
TEXTS = ["short\u2028。</think>4", LOOP, prose(5000) + "</think>" + prose(5000, seed=1)]
LINES = "".join(json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in TEXTS)
ROWS = {str(n): {"origin_prompt": "Q", "prediction": text} for n, text in enumerate(TEXTS)}


@pytest.fixture
def audit(model_path):
    def run(content, *flags, tokenizer=model_path):
        Path("saved").write_bytes(content if isinstance(content, bytes) else content.encode())
        return CliRunner().invoke(main, ["audit", "saved", "--tokenizer", tokenizer, *flags])

    return run


@pytest.mark.parametrize(
    "content",
    [
        LINES,
        "\ufeff\r\n" + LINES.replace("\n", "\r\n\r\n").rstrip(),
        LINES.encode("utf-16"),
        json.dumps(ROWS, indent=4, ensure_ascii=False),
        json.dumps(ROWS),
        json.dumps(list(ROWS.values()), indent=1),
        json.dumps({"0": {"prediction": TEXTS[:2]}, "1": {"prediction": TEXTS[2:]}}),
    ],
    ids=["lines", "windows", "utf-16", "stock", "one line", "array", "lists"],
)
def test_every_way_of_saving_gives_the_same_audit(audit, content):
    result = json.loads(audit(content, "--json").stdout)
    short, loop, long = result["rows"]
    assert (short["loop_at"], loop["loop_at"], long["loop_at"]) == (None, 4608, None)
    assert result["tokens_saved"] == loop["tokens"] - 4608
    assert result["budgets"] == {"4096": 2, "8192": 1, "16384": 0}


def test_thinking_ends_at_any_spelling_of_its_marker(audit):
    texts = [f"Here is my thought process: Hm. Here{it} my response: 4" for it in (" is", "'s")]
    lines = "\n".join(json.dumps({"text": text}) for text in texts)
    main, other = json.loads(audit(lines, "--json").stdout)["rows"]
    assert other["thinking_closed"] and other["thinking_tokens"] == main["thinking_tokens"]


def test_the_summary_names_the_looping_rows(audit):
    output = audit(LINES).stdout
    assert "1 loop." in output and output.split("cut at")[1].split()[::2][:2] == ["1", "4,608"]


def test_a_quotation_of_the_saved_prompt_is_no_loop(audit):
    row = {"origin_prompt": [{"role": "HUMAN", "prompt": LOG}], "prediction": LOG}
    assert json.loads(audit(json.dumps({"0": row}), "--json").stdout)["loops"] == 0


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"text": "a"}\n\n{"text": "b', "saved:3 is not valid JSON"),
        ('{"text": "a"}\n{"txt": "b"}', 'saved:2 has no "text"'),
        ('{"text": null}', 'saved:1: "text" must be text'),
        (b'{"text": "a"}\n{"text": "\x81"}', "saved is not text in UTF-8"),
        ('{\n"0": {"prediction": "a"},\n"1": {"gold": 1}\n}', "saved:3, row 1 has no"),
        ('{\n\n"0": {"prediction": "a"}\n"1"', "saved:4 is not valid JSON"),
        ("\n", "saved is empty"),
    ],
)
def test_what_cannot_be_read_is_named_by_file_and_line(audit, content, message):
    result = audit(content)
    assert result.exit_code == 1 and message in result.stderr


def test_a_missing_tokenizer_is_named(audit):
    assert "./nowhere does not exist" in audit(LINES, tokenizer="./nowhere").stderr


def test_tokens_a_step_count_what_earlier_rows_taught(audit):
    line = json.dumps({"text": prose(600)}) + "\n"
    once, twice = (json.loads(audit(line * n, "--json").stdout)["tokens_per_step"] for n in (1, 2))
    assert 1 <= once < twice / 1.3
    assert json.loads(audit('{"text": ""}', "--json").stdout)["tokens_per_step"] is None
