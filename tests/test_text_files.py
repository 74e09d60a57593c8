import random
from pathlib import Path

import pytest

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
