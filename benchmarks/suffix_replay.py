"""python -m benchmarks.suffix_replay long-traces.json: tokens a step of vLLM's `suffix` and ours.

Each drafter reads a sample's prefix, drafts the rest with 8 drafts a step, and remembers it all.
"""

import json
import sys
from pathlib import Path
from types import SimpleNamespace as Bag

import numpy as np
import torch
from vllm.config import SpeculativeConfig
from vllm.v1.worker.gpu.spec_decode.suffix.speculator import SuffixSpeculator

from opencompass_fastvllm.traces.drafting import DRAFTS, Memory, decode_steps

WINDOW = 32768


def suffix_steps(samples: list[list[list[int]]]) -> int:
    text = torch.zeros(1, WINDOW, dtype=torch.int32, device="cuda")
    length, slot, one = (torch.full([1], n, dtype=torch.int32, device="cuda") for n in (0, 0, 1))
    defaults = {
        name: field.default
        for name, field in SpeculativeConfig.__pydantic_fields__.items()
        if name.startswith("suffix_")
    }
    config = Bag(
        speculative_config=Bag(
            num_speculative_tokens=DRAFTS, enable_adaptive_verification=False, **defaults
        ),
        scheduler_config=Bag(max_num_seqs=1),
        model_config=Bag(max_model_len=WINDOW),
    )
    requests = Bag(
        all_token_ids=Bag(gpu=text), total_len=Bag(gpu=length), req_id_to_index={"only": 0},
        prompt_len=Bag(np=np.zeros(1)),
    )  # fmt: skip
    drafter, steps = SuffixSpeculator(config, text.device, requests), 0
    batch = Bag(num_reqs=1, idx_mapping=slot)
    for prefix, rest in samples:
        whole, position = prefix + rest, len(prefix) + 1
        text[0, : len(whole)], steps = torch.tensor(whole), steps + 1
        while position < len(whole):
            length.fill_(position)
            last = text[0, position - 1 : position].long()
            drafts = drafter.propose(batch, *[None] * 4, one, slot, last, *[None] * 3)[0].tolist()
            right = [a == b for a, b in zip(drafts, whole[position:], strict=False)]
            position, steps = position + [*right, False].index(False) + 1, steps + 1
        length.fill_(len(whole))
        drafter.on_requests_finished(["only"])
    return steps


if __name__ == "__main__":
    samples, memory = json.loads(Path(sys.argv[1]).read_bytes()), Memory()
    tokens = sum(len(rest) for _, rest in samples)
    print(f"suffix: {tokens / suffix_steps(samples):.3f}")
    print(f"ours: {tokens / sum(decode_steps(memory, *sample) for sample in samples):.3f}")
