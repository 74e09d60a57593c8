import random

import pytest

from opencompass_fastvllm.traces import drafting
from opencompass_fastvllm.traces.drafting import DRAFTS, Memory, decode_steps, draft_tokens

SIZE = 1 << 22


def text(seed, length=900, words=50_000):
    return random.Random(seed).choices(range(1, words), k=length)


def test_new_text_takes_a_step_a_token_and_a_repeat_takes_the_fewest():
    memory = Memory(SIZE)
    assert decode_steps(memory, [1], text(0)) == 900
    assert decode_steps(memory, [1], text(0)) == pytest.approx(900 / (DRAFTS + 1), abs=2)
    assert decode_steps(memory, [1], []) == 0


@pytest.mark.parametrize("seed", range(5))
def test_a_draft_token_never_depends_on_later_tokens(seed, monkeypatch):
    whole, cut = text(seed, words=6), random.Random(seed).randrange(1, 900)
    early = draft_tokens(Memory(SIZE), whole[:cut] + text(seed + 9, words=6))[: cut + 1]
    monkeypatch.setattr(drafting, "POSITIONS_AT_ONCE", 37)
    assert list(draft_tokens(Memory(SIZE), whole)[: cut + 1]) == list(early)
