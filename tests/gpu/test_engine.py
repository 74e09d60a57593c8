"""A whole model on vLLM 0.35 or later, with our drafter, attention and packed formats."""

import pytest
import torch
from transformers import Qwen2Config, Qwen2ForCausalLM

from opencompass_fastvllm.settings.engine import EngineSpec
from opencompass_fastvllm.settings.extensions import OUR_DRAFTS, PACK, PACK_KV, SPLIT_ATTENTION
from tests.gpu.device import needs_fast_path, on_two_ranks

pytestmark = needs_fast_path
NEW = 200
KV_TOKENS = 3328  # enough for the prompts, but not for all their outputs


def random_checkpoint(folder):
    torch.manual_seed(0)
    config = Qwen2Config(
        vocab_size=2048, hidden_size=1280, intermediate_size=3584, num_hidden_layers=3,
        num_attention_heads=10, num_key_value_heads=2, tie_word_embeddings=False,
    )  # fmt: skip
    model = Qwen2ForCausalLM(config)
    for name, values in model.named_parameters():
        if name.endswith("bias"):
            values.data.normal_(0, 0.5)
    model.bfloat16().save_pretrained(folder)
    return model


@torch.no_grad()
def chances(model, prompt, output):
    logits = model(torch.tensor([prompt + output], device="cuda")).logits[0, len(prompt) - 1 : -1]
    return logits.float().log_softmax(-1)[range(NEW), output].cpu()


@pytest.mark.parametrize(
    ("pack_kv", "head_bytes", "offloads", "ranks"),
    [(False, 512, False, 1), (True, 386, False, 1), (True, 386, True, 1), (True, 386, True, 2)],
)
def test_it_is_as_near_to_float32_as_cublas_with_shared_prefixes_and_preemption(
    tmp_path, monkeypatch, pack_kv, head_bytes, offloads, ranks
):
    from vllm import SamplingParams

    from opencompass_fastvllm.engine.driver import Engine

    monkeypatch.setenv("VLLM_ENABLE_V1_MULTIPROCESSING", "1")
    monkeypatch.setenv("VLLM_WORKER_MULTIPROC_METHOD", "spawn")  # this process has used CUDA
    model = random_checkpoint(tmp_path)
    settings = (on_two_ranks() if ranks == 2 else {}) | dict(
        speculative_config=dict(OUR_DRAFTS), attention_backend=SPLIT_ATTENTION, max_num_seqs=16,
        max_model_len=3216, kv_cache_memory_bytes=KV_TOKENS * 3 * 2 * head_bytes // ranks,
        gpu_memory_utilization=0.1, skip_tokenizer_init=True, max_num_batched_tokens=1024,
        disable_log_stats=False,
    )  # fmt: skip
    if offloads:
        pytest.importorskip("vllm", minversion="0.36")
        settings["offload_kv_gib"] = 1
    engine = Engine(EngineSpec(str(tmp_path), settings | {PACK: True, PACK_KV: pack_kv}))
    assert engine.llm_engine.vllm_config.cache_config.num_gpu_blocks == KV_TOKENS // 16
    text = torch.randint(2048, [3000]).tolist()
    prompts = [text[:length] for length in (3, 40, 700, 1500, 3000)]
    greedy = SamplingParams(temperature=0, max_tokens=NEW, logprobs=0, detokenize=False)
    results = engine._llm.generate([{"prompt_token_ids": ids} for ids in prompts], greedy)
    figures = engine.measure()
    outputs = [result.outputs[0] for result in results]
    ours = torch.tensor(
        [
            [place[token].logprob for token, place in zip(out.token_ids, out.logprobs, strict=True)]
            for out in outputs
        ]
    )
    texts = [(prompt, list(out.token_ids)) for prompt, out in zip(prompts, outputs, strict=True)]
    rounded = torch.stack([chances(model.cuda(), *text) for text in texts])
    exact = torch.stack([chances(model.float(), *text) for text in texts])
    errors = [(values - exact).abs() for values in (ours, rounded)]
    print(figures, [(error.mean(), error.max()) for error in errors])
    assert errors[0].mean() < 1.5 * errors[1].mean() and errors[0].max() < 2 * errors[1].max()
    assert figures.packed_matrices + figures.unpacked_matrices == 3 * 4 + 1  # with lm_head
    assert figures.packed_matrices and figures.drafting_ms > figures.plain_ms
    counts = {metric.name: getattr(metric, "value", 0) for metric in engine._llm.get_metrics()}
    assert counts["vllm:num_preemptions"] and counts["vllm:prefix_cache_hits"]
    assert bool(counts.get("vllm:kv_offload_load_bytes")) == offloads
