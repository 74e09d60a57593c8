import random

import torch

from opencompass_fastvllm.engine.drafts.kernel import Drafter
from opencompass_fastvllm.traces.drafting import DRAFTS, Memory, decode_steps
from tests.gpu.device import DEVICE, ON_GPU, needs_triton

pytestmark = needs_triton
SIZE, PROMPT, LENGTH = 1 << 22, 5, 1500 if ON_GPU else 36


def phrases(seed):
    draw = random.Random(seed)
    book = [[150_000, 7, 7, 7, 7, 7], [1, 2, 3, 4], [1, 2, 5], [0, 9]]
    return [token for _ in range(LENGTH) for token in draw.choice(book)][:LENGTH]


def steps_in_engine(drafter, author, text):
    texts = torch.full((3, LENGTH), 11, dtype=torch.int32, device=DEVICE)
    lengths = torch.zeros(3, dtype=torch.int32, device=DEVICE)
    drafter.begin(2, author)
    position, steps = PROMPT + 1, 1
    while True:
        texts[2, :position], lengths[2] = torch.tensor(text[:position]), min(position, LENGTH)
        drafter.draft(texts, lengths, torch.tensor([2], device=DEVICE))
        assert 0 <= drafter.chances[0].min() <= drafter.chances[0].max() < 1
        if position >= LENGTH:
            return steps
        right = [a == b for a, b in zip(drafter.drafts[0].tolist(), text[position:], strict=False)]
        position, steps = position + [*right, False].index(False) + 1, steps + 1


def test_the_engine_takes_the_steps_that_audit_counts():
    drafter, memory = Drafter(3, DRAFTS, DEVICE, SIZE), Memory(SIZE)
    for author in (1, 2):
        text = phrases(author)
        expected = decode_steps(memory, text[:PROMPT], text[PROMPT:])
        assert steps_in_engine(drafter, author, text) == expected < LENGTH - PROMPT
