import random
from pathlib import Path

import pytest

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.text_files import BYTE_ORDER_MARK, open_text

CHINESE = ["一加一等于几", "氖", "下列说法正确的是（　　）", "√2≈1.41", "△ABC中∠A=30°", "魑魅魍魉"]
WESTERN = ["Café au lait?", "“quoted”", "Größe", "élève", "£5", "Señor"]
NOISE = ["😀😀", "∑∫∂∇", "{[(<>)]}|||~~~^^^", "H₂O", "\x1b[0m", "\u200b", "charset=cp1252", "µm"]


@pytest.mark.parametrize(
    ("encoding", "header", "cells"),
    [
        ("utf-8", "question", CHINESE + WESTERN + NOISE),
        ("utf-8-sig", "question", CHINESE + WESTERN + NOISE),
        ("utf-16", "question", CHINESE + WESTERN + NOISE),
        ("gb18030", "题目,答案\n下列哪个是金属？,铁", CHINESE),
        ("cp1252", "question", WESTERN),
    ],
)
def test_a_text_is_read_as_it_was_saved(encoding, header, cells):
    draw = random.Random(0)
    for _ in range(200):
        rows = (",".join(draw.choices(cells, k=2)) for _ in range(draw.choice([1, 2, 3, 100])))
        text = "\n".join([header, *rows])
        Path("saved").write_text(text, encoding, newline="\r\n")
        assert open_text(Path("saved")).read().lstrip(BYTE_ORDER_MARK) == text


@pytest.mark.parametrize("text", ["It is 20°C.", "5\xa0km", "3×x"])
def test_a_lone_western_sign_is_not_half_of_a_chinese_character(text):
    Path("saved").write_text(f"question,answer\n{text},1", "cp1252")
    assert text in open_text(Path("saved")).read()


@pytest.mark.parametrize("text", ["问题,答案", "一加一等于几", "café"])
@pytest.mark.parametrize("stray", [b"a\xa0b", b"it\x92s", b"\xe9"])
def test_utf_8_with_a_stray_byte_is_refused_with_its_line(text, stray):
    Path("saved").write_bytes(f"{text}\n".encode() + stray)
    with pytest.raises(ConfigError, match="saved:2 has a byte that is not UTF-8"):
        open_text(Path("saved"))


def test_utf_8_that_was_joined_to_gbk_is_refused():
    Path("saved").write_bytes("一加一等于几\n".encode() + "下列哪个是金属\n".encode("gbk") * 9)
    with pytest.raises(ConfigError, match="UTF-8"):
        open_text(Path("saved"))
