"""python -m benchmarks.draft_distribution: whether draft tokens change what is sampled."""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy.stats import chi2
from vllm import LLM, SamplingParams
from vllm.model_executor.layers.logits_processor import LogitsProcessor

from benchmarks.stage import write_model
from benchmarks.workloads import SAMPLED
from opencompass_fastvllm.engine import extensions
from opencompass_fastvllm.settings.extensions import OUR_DRAFTS, SPLIT_ATTENTION

# Of tokens 0 to 3, at the sampling temperature. Top-p removes the last.
ODDS = np.array([0.55, 0.28, 0.15, 0.02])
SEQUENCES, TOKENS = 64, 600


def throw_dice() -> None:
    """Make tokens independent, and so few that nearly every step has draft tokens."""
    forward = LogitsProcessor.forward

    def dice(*args, **kwargs):
        logits = forward(*args, **kwargs).float().fill_(-30)
        logits[:, : len(ODDS)] = logits.new_tensor(np.log(ODDS) * SAMPLED["temperature"])
        return logits

    LogitsProcessor.forward = dice


def p_value(outputs: np.ndarray) -> float:
    """Count pairs within each output, since over-accepted draft tokens show as repetition."""
    kept = ODDS[:-1] / ODDS[:-1].sum()
    expected = np.outer(kept, kept).ravel() * TOKENS / 2
    pairs = outputs[:, ::2] * len(kept) + outputs[:, 1::2]
    counts = np.array([np.bincount(row, minlength=len(expected)) for row in pairs])
    return chi2.sf(((counts - expected) ** 2 / expected).sum(), counts.size - len(outputs))


def main() -> None:
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"  # so that this process's engine samples
    settings = dict(
        load_format="dummy", skip_tokenizer_init=True, max_model_len=2 * TOKENS,
        max_num_seqs=SEQUENCES, gpu_memory_utilization=0.1, kv_cache_memory_bytes=1 << 28,
        disable_log_stats=False, speculative_config=dict(OUR_DRAFTS),
        attention_backend=SPLIT_ATTENTION,
    )  # fmt: skip
    throw_dice()
    with tempfile.TemporaryDirectory() as folder:
        write_model("tiny", Path(folder), "Qwen2ForCausalLM")
        llm = LLM(folder, **extensions.enabled(settings))
    options = dict(SAMPLED, max_tokens=TOKENS, ignore_eos=True, detokenize=False)
    params = [SamplingParams(seed=seed, **options) for seed in range(SEQUENCES)]
    results = llm.generate([{"prompt_token_ids": [9]}] * SEQUENCES, params, use_tqdm=False)
    outputs = np.array([result.outputs[0].token_ids for result in results])
    accepted = sum(
        metric.value for metric in llm.get_metrics() if metric.name.endswith("num_accepted_tokens")
    )
    print(f"{outputs.size} tokens, of which {accepted} were drafts.")
    if strays := int((outputs >= len(ODDS) - 1).sum()):
        sys.exit(f"{strays} tokens should never have been sampled.")
    print(f"Shares {np.bincount(outputs.ravel()) / outputs.size}, p = {p_value(outputs):.3f}")
    if p_value(outputs) < 0.001 or not accepted:
        sys.exit("This does not show that drafts keep the distribution.")


if __name__ == "__main__":
    main()
