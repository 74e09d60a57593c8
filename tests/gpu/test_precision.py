"""The whole fast path is as near to float32 as plain vLLM is, on real weights.

Both engines decode the same text, so the figures differ by their arithmetic alone.
"""

import json
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, cycle, islice

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from opencompass_fastvllm.fidelity.distance import distance, distance_by_position
from opencompass_fastvllm.fidelity.outputs import CheckedOutput
from opencompass_fastvllm.replicas.protocol import Request
from opencompass_fastvllm.settings.engine import EngineSpec
from opencompass_fastvllm.workflows.check.engines import TOP_TOKENS, running
from tests.gpu.device import DEVICE, needs_fast_path, on_two_ranks
from tests.gpu.test_check import AS_ON_ADA, SMALL_ENGINE

pytestmark = needs_fast_path
FAST_PATH = AS_ON_ADA | dict(pack_weights=True, pack_kv=True)
PROMPT_TOKENS = (32, 128, 512, 2048)
SEQUENCES, AT_ONCE, DECODED_TOKENS = 64, 32, 512


def stretches_of_traces(file, model):
    """Return requests that each continue a stretch of QwQ's outputs with its real next tokens."""
    texts = [json.loads(line)["text"] for line in file.read_bytes().splitlines()]
    tokens = chain.from_iterable(AutoTokenizer.from_pretrained(model)(texts).input_ids)
    requests = []
    for number, length in enumerate(islice(cycle(PROMPT_TOKENS), SEQUENCES)):
        prompt, rest = list(islice(tokens, length)), list(islice(tokens, DECODED_TOKENS))
        sampling = dict(temperature=0.6, max_tokens=DECODED_TOKENS, trace_decode_token_ids=rest)
        requests.append(Request(number, prompt, sampling))
    return requests


@torch.no_grad()
def in_float32(model, requests):
    network = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32).to(DEVICE)
    outputs = []
    for request in requests:
        rest = request.sampling["trace_decode_token_ids"]
        ids = torch.tensor([request.tokens + rest[:-1]], device=DEVICE)
        logprobs = network(ids, logits_to_keep=len(rest)).logits[0].log_softmax(-1)
        top = logprobs.topk(TOP_TOKENS)
        arrays = torch.tensor(rest), logprobs[range(len(rest)), rest], top.indices, top.values
        outputs.append(CheckedOutput(request.tokens, *(array.cpu().numpy() for array in arrays)))
    return outputs


def errors(decoded, reference):
    # On 6 layers, ten tokens carry a fifth of the mean KL. So that mean differs by 8% between
    # bfloat16 runs of Transformers that only sum in another order, and the median by 1.5%.
    median_kl = np.median(distance_by_position(decoded, reference)[:, 0])
    return dict(distance(decoded, reference)._asdict(), median_kl=float(median_kl))


@pytest.mark.parametrize(("name", "ranks"), [("wide", 1), ("wide-6-layers", 2)])
def test_its_error_is_within_5_percent_of_plain_vllms(models, public_data, name, ranks):
    requests = stretches_of_traces(public_data / "traces" / "qwq_math.jsonl", models / name)
    kwargs = SMALL_ENGINE | dict(enable_trace_replay=True, max_logprobs=TOP_TOKENS)
    kwargs |= on_two_ranks() if ranks == 2 else {}
    kwargs |= dict(kv_cache_memory_bytes=4 << 30, max_num_seqs=AT_ONCE)

    def decode(own_kwargs):
        spec = EngineSpec(str(models / name), kwargs | own_kwargs, needs_self_test=False)
        with running("The engine", spec) as engine:
            decoded = engine.call("probes:generate", requests, TOP_TOKENS, AT_ONCE)
            prefilled = None if own_kwargs else engine.call("probes:read", decoded)
            return decoded, prefilled, engine.call("probes:draft_tokens")

    with ThreadPoolExecutor() as threads:
        engines = threads.map(decode, [FAST_PATH, {}])
        (ours, _, draft_tokens), (plain, prefilled, _) = engines
    exact = in_float32(models / name, requests)
    # `fastvllm check` has no float32 model, and compares with plain vLLM's prefill instead.
    figures = {
        reference: [errors(decoded, outputs) for decoded in (ours, plain)]
        for reference, outputs in dict(float32=exact, prefill=prefilled).items()
    }
    print("FIGURES", json.dumps(dict(figures, draft_tokens=draft_tokens)))
    for outputs in (ours, plain):
        assert [out.tokens.tolist() for out in outputs] == [out.tokens.tolist() for out in exact]
    assert draft_tokens > SEQUENCES * DECODED_TOKENS / 2
    our_errors, plain_errors = figures["float32"]
    for figure in ("logprob_error", "median_kl"):
        assert our_errors[figure] < 1.05 * plain_errors[figure]
