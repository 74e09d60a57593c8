"""A short test of our kernels in the whole engine, before it is given any sample.

The engine decodes with real speculative steps, and then prefills the same tokens as a prompt.
Prefill uses FlashAttention on unpacked numbers, and cuBLAS. So the two agree only if our kernels
are right.
"""

import contextlib
import math
import time
from dataclasses import asdict, replace
from pathlib import Path

import vllm

from opencompass_fastvllm.checkpoints import hubs
from opencompass_fastvllm.checkpoints.contents import read_model_config
from opencompass_fastvllm.engine import internals, probes, tuning_cache
from opencompass_fastvllm.engine.driver import Engine
from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.fidelity.distance import distance
from opencompass_fastvllm.fidelity.questions import QUESTIONS
from opencompass_fastvllm.fidelity.sampler import sampler_fit
from opencompass_fastvllm.fidelity.verdict import MOST_KL, MOST_QUANTISED_KL
from opencompass_fastvllm.replicas.protocol import Request, SelfTest
from opencompass_fastvllm.settings.engine import EngineSpec
from opencompass_fastvllm.settings.extensions import DRAFTER, PACKED, draft_method
from opencompass_fastvllm.settings.values import jsonable

DECODING_SECONDS, MOST_SECONDS = 10, 17
# Prompt and output lengths. The longest is split by our attention kernel. As the outputs end one
# by one, the shrinking batch exercises each tile size of the packed weights.
LENGTHS = ((600, 96), (300, 128), (40, 80), (40, 160), (40, 64), (40, 112), (40, 48), (40, 96))
REPEATED_TOKENS = 6
TOP_TOKENS = 8
# A failure expires, since a broken checkpoint must not block others of its shape for long.
FAILURE_LASTS_SECONDS = tuning_cache.DAY_SECONDS
# These differ between runs and checkpoints of one model, and no kernel depends on them.
IRRELEVANT_KWARGS = {
    "gpu_memory_utilization", "hf_token", "long_prefill_token_threshold", "max_logprobs",
    "max_model_len", "revision", "seed", "tokenizer",
}  # fmt: skip
IRRELEVANT_CONFIG = {"_name_or_path", "transformers_version", "use_cache"}


def remembered(spec: EngineSpec) -> SelfTest | None:
    """Return the cached result for this GPU, model shape and version, without loading weights."""
    file = result_file(spec)
    known = tuning_cache.load(file)
    if known and known["problem"]:
        known = tuning_cache.load(file, FAILURE_LASTS_SECONDS)
    return replace(SelfTest(**known), remembered=True) if known else None


def run(engine: Engine) -> SelfTest:
    started = time.monotonic()
    try:
        result = _compare(engine, started)
    except Exception as error:  # not cached, since a crash has many causes
        problem = f"the engine crashed in it ({type(error).__name__}: {error})"
        return SelfTest(problem, seconds=round(time.monotonic() - started, 1))
    tuning_cache.save(result_file(engine.spec), asdict(result))
    return result


def _compare(engine: Engine, started: float) -> SelfTest:
    config = engine.llm_engine.vllm_config
    model, requests = config.model_config, _requests(engine)
    top = max(1, TOP_TOKENS if model.max_logprobs < 0 else min(TOP_TOKENS, model.max_logprobs))
    decoded = probes.generate(engine, requests, top, len(requests), started + DECODING_SECONDS)
    draft_tokens = probes.draft_tokens(engine)
    read = probes.read(engine, decoded, started + MOST_SECONDS)
    engine.forget_requests()

    kl = distance(decoded[: len(read)], read).kl_divergence
    is_quantised = model.quantization not in (None, PACKED)
    is_quantised |= config.cache_config.cache_dtype not in ("auto", "bfloat16", "float16", PACKED)
    limit = MOST_QUANTISED_KL if is_quantised else MOST_KL
    greedy = [list(request.tokens) for request in requests if not request.sampling["temperature"]]
    fit = sampler_fit(
        [output for output in decoded if output.prompt in greedy], {}, model.get_vocab_size()
    )
    problem = ""
    if not kl <= limit:
        problem = (
            f"decoded tokens have other probabilities than when they are read as a prompt (KL "
            f"divergence {kl:.3g}, and the limit is {limit})"
        )
    elif fit.outside and config.speculative_config:
        problem = f"{fit.outside:.1%} of greedy tokens were not the likeliest"
    elif draft_method(engine.spec.kwargs) == DRAFTER and not draft_tokens:
        problem = "none of our drafter's tokens was verified, so this vLLM does not call our code"
    tokens = sum(len(output.tokens) for output in read)
    seconds = round(time.monotonic() - started, 1)
    return SelfTest(problem, tokens, draft_tokens, kl if math.isfinite(kl) else None, seconds)


def _requests(engine: Engine) -> list[Request]:
    """Return prompts that end as they began, so the drafter has something to propose at once."""
    text, tokenizer = "\n".join(QUESTIONS), engine.llm_engine.tokenizer
    tokens = tokenizer.encode(text) if tokenizer else list(text.encode())
    context_length, requests = engine.describe().context_length, []
    for number, (prompt_tokens, output_tokens) in enumerate(LENGTHS):
        start = number * len(tokens) // (2 * len(LENGTHS))
        prompt = tokens[start : start + min(prompt_tokens, context_length // 3)]
        sampling = {
            "temperature": number % 3 and 1.0,
            "seed": number,
            "max_tokens": min(output_tokens, context_length // 3),
            "ignore_eos": True,
        }
        requests.append(Request(number, prompt + prompt[:REPEATED_TOKENS], sampling))
    return requests


def result_file(spec: EngineSpec) -> Path:
    shape: dict[str, object] = {"path": spec.path}
    with contextlib.suppress(ConfigError):
        shape = read_model_config(hubs.locate(spec.path, spec.kwargs.get("revision"))) or shape
    kwargs = {name: spec.kwargs[name] for name in spec.kwargs.keys() - IRRELEVANT_KWARGS}
    shape = {name: shape[name] for name in shape.keys() - IRRELEVANT_CONFIG}
    gpu = internals.current_platform.get_device_name()  # without starting CUDA, which cannot fork
    return tuning_cache.file_for("self-test", gpu, vllm.__version__, shape, jsonable(kwargs))
