"""Lists the settings that can change an output or its score.

A journal's settings id and an origin are two views of this. Stored keys never change.
"""

import contextlib
import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from opencompass_fastvllm import credentials
from opencompass_fastvllm.checkpoints import hubs
from opencompass_fastvllm.checkpoints.fingerprint import (
    ADAPTER_CONFIG,
    content_digest,
    fingerprint,
    tokenizer_fingerprint,
)
from opencompass_fastvllm.errors import FastVLLMError
from opencompass_fastvllm.settings.datasets import (
    JUDGE_EVALUATOR,
    SCORER_EVALUATOR,
    judges_of,
    own_evaluator_of,
)
from opencompass_fastvllm.settings.engine import EngineSpec
from opencompass_fastvllm.settings.model import ModelSettings
from opencompass_fastvllm.settings.reasoning import Reasoning
from opencompass_fastvllm.settings.sampling import Sampling, respelled
from opencompass_fastvllm.settings.scorers import source_digest
from opencompass_fastvllm.settings.values import jsonable, plain
from opencompass_fastvllm.traces.trace import TraceRules

Settings = dict[str, Any]
Config = Mapping[str, Any]

SERVED = "the served model"
DEFAULT_JUDGE = "OC_JUDGE_MODEL"
# These change how fast the engine runs, and never what it samples from.
SPEED_ONLY_KWARGS = {
    "async_scheduling", "attention_backend", "attention_config", "block_size",
    "compilation_config", "cpu_offload_gb", "disable_custom_all_reduce", "disable_log_stats",
    "distributed_executor_backend", "download_dir", "enable_chunked_prefill",
    "enable_expert_parallel", "enable_prefix_caching", "enforce_eager", "gpu_memory_utilization",
    "hf_token", "kv_cache_memory_bytes", "long_prefill_token_threshold",
    "max_num_batched_tokens", "max_num_seqs",
    "mm_processor_cache_gb", "offload_kv_gib", "pack_kv", "pack_weights", "renderer_num_workers",
    "num_gpu_blocks_override", "pipeline_parallel_size", "speculative_config", "swap_space",
    "tensor_parallel_size", "trust_remote_code", "use_tqdm_on_load",
}  # fmt: skip
COVERED_BY_FILES = ("enable_lora", "max_lora_rank", "tokenizer")
# The output limit covers these, or they do not reach the text. A task adds most as it runs.
INFERENCER_MECHANICS = {
    "batch_size", "dump_only_message_path", "dump_res_length", "dump_timer", "max_out_len",
    "max_seq_len", "min_out_len", "model", "save_every",
}  # fmt: skip
JUDGE_MECHANICS = {
    "batch_size", "hf_token", "key", "max_workers", "num_gpus", "openai_api_base",
    "openai_proxy_url", "query_per_second", "retry", "run_cfg", "servers", "verbose",
}  # fmt: skip


def of_engine(spec: EngineSpec) -> Settings:
    found: Settings = {
        f"model_kwargs.{name}": value for name, value in _deciding(spec.kwargs).items()
    }
    found["weights"] = fingerprint(spec.path, spec.kwargs.get("revision"))
    if spec.lora_path:
        found["lora"] = fingerprint(spec.lora_path, marker=ADAPTER_CONFIG)
    return jsonable(credentials.masked(found))


def of_samples(
    model: ModelSettings,
    sampling: Sampling,
    reasoning: Reasoning,
    rules: TraceRules,
    output_limit: int | None,
) -> Settings:
    """Return the journal's settings, which with the engine's and the prompt decide an output."""
    decoding = {
        **sampling.for_engine,
        "seed": base_seed(model, sampling),
        "max_tokens": output_limit,
        "min_tokens": rules.min_tokens,
        "stop": rules.stops.strings,
        "stop_in_answer": rules.answer_stops.strings,
        "skip_special_tokens": rules.skip_special_tokens,
        "include_stop_str_in_output": rules.keep_stop_text,
        "truncate_prompts": model.truncate_prompts,
    }
    return jsonable(decoding) | reasoning.settings()


def base_seed(model: ModelSettings, sampling: Sampling) -> int:
    return int(model.engine.get("seed") or 0) if sampling.seed in (None, -1) else sampling.seed or 0


def of_model(model: ModelSettings, dataset: Config, name: str) -> Settings:
    """Return an origin's model settings, from the config alone: templates stand for prompts."""
    given = {
        "base": model.base or None,
        "chat_template_kwargs": model.template_kwargs,
        "fastchat_template": model.fastchat_template or None,
        "generation_kwargs": model.sampling,
        "max_seq_len": model.max_seq_len,
        "meta_template": model.meta_template,
        "model_kwargs": model.engine,
        "stop_words": model.stop_words or None,
        "truncate_prompts": model.truncate_prompts or None,
        "the output cap": model.output_limit_for(dataset).tokens,
    }
    return comparable(_flat(given | model.reasoning.for_dataset(name).settings()))


def comparable(stored: Settings) -> Settings:
    """Return an origin's model settings in one spelling, without those that a journal ignores."""
    rest = dict(stored)

    def section(prefix: str) -> Settings:
        return {key.removeprefix(prefix): rest.pop(key) for key in stored if key.startswith(prefix)}

    sampling = Sampling.parse(respelled(section("generation_kwargs.")))
    engine = _deciding(section("model_kwargs."))
    spelled_alike = {
        **sampling.for_engine,
        "temperature": sampling.for_engine["temperature"] or None,
        "seed": None if sampling.seed in (-1, engine.get("seed") or 0) else sampling.seed,
        "min_tokens": sampling.min_tokens or None,
        "stop": sampling.stop and sorted({*sampling.stop}),
        "num_return_sequences": None if sampling.sequences == 1 else sampling.sequences,
        "skip_special_tokens": sampling.skip_special_tokens,
        "include_stop_str_in_output": sampling.keep_stop_text or None,
    }
    rest["stop_words"] = sorted({*rest.get("stop_words", ())}) or None
    engine = {name: value for name, value in engine.items() if name not in COVERED_BY_FILES}
    return _flat(rest | {"generation_kwargs": spelled_alike, "model_kwargs": engine})


def of_files(model: ModelSettings) -> Settings:
    """Return fingerprints of the weights, tokenizer and adapter, which survive a move."""
    path = hubs.resolve(model.path, model.revision, weights=not model.servers)
    tokenizer = hubs.resolve(model.engine.get("tokenizer") or path, weights=False)
    found = {
        "weights": fingerprint(model.path if model.servers else path, model.revision),
        "tokenizer": tokenizer_fingerprint(tokenizer),
    }
    if model.lora_path and not model.servers:
        found["lora"] = fingerprint(hubs.resolve(model.lora_path), marker=ADAPTER_CONFIG)
    return found


def _deciding(engine: Config) -> Settings:
    """Drop the arguments that only change speed, dotted ones such as `a_config.key` too."""
    return {name: engine[name] for name in engine if name.split(".")[0] not in SPEED_ONLY_KWARGS}


def of_dataset(dataset: Config, file: Path | None) -> Settings:
    for_scoring = {"abbr", "answer_optional", "eval_cfg", "group_by", "k"}
    given = {key: dataset[key] for key in dataset.keys() - for_scoring}
    infer = given["infer_cfg"] = dict(given.get("infer_cfg", {}))
    inferencer = infer.get("inferencer", {})
    infer["inferencer"] = {key: inferencer[key] for key in inferencer.keys() - INFERENCER_MECHANICS}
    given.setdefault("n", 1)
    if file:
        given["path"] = None  # the content is what counts
        given["the data file"] = content_digest([file])
    return _flat(given)


def of_scoring(model: Config, dataset: Config) -> Settings:
    given = {
        "eval_cfg": dataset.get("eval_cfg"),
        "k": dataset.get("k", 1),
        "pred_postprocessor": model.get("pred_postprocessor"),
    }
    if not all(judges_of(dataset)):
        given[DEFAULT_JUDGE] = os.environ.get(DEFAULT_JUDGE)
    evaluator = (dataset.get("eval_cfg") or {}).get("evaluator") or {}
    if own_evaluator_of(dataset) == SCORER_EVALUATOR:
        given["the scorer's source"] = source_digest(str(evaluator.get("scorer")))
    elif own_evaluator_of(dataset) == JUDGE_EVALUATOR:
        given["the judge's weights"] = _weights_of(evaluator.get("judge_cfg") or {})
    return _flat(_without(plain(given), JUDGE_MECHANICS))


def of_judge(judge: Config) -> Settings:
    """Return what decides a verdict, beside the messages."""
    ignored = {*JUDGE_MECHANICS, *SPEED_ONLY_KWARGS, "abbr", "max_model_len"}
    return _flat(_without(plain(judge), ignored) | {"weights": _weights_of(judge)})


def _weights_of(judge: Config) -> str | None:
    with contextlib.suppress(FastVLLMError, OSError):  # preflight reports a judge that is gone
        if "type" in judge and "path" in judge:
            return fingerprint(judge["path"], (judge.get("model_kwargs") or {}).get("revision"))
    return None


def _without(node: Any, keys: Collection[str]) -> Any:
    if isinstance(node, dict):
        return {key: _without(value, keys) for key, value in node.items() if key not in keys}
    return [_without(item, keys) for item in node] if isinstance(node, list | tuple) else node


def _flat(settings: Config) -> Settings:
    def leaves(node: Config, prefix: str) -> Iterator[tuple[str, Any]]:
        for key, value in node.items():
            if key == "type" and isinstance(value, str):  # one class has many import paths
                yield prefix + key, value.rpartition(".")[2]
            elif isinstance(value, dict):
                yield from leaves(value, f"{prefix}{key}.")
            elif value is not None:
                yield prefix + key, value

    flat = dict(sorted(leaves(jsonable(plain(settings)), "")))
    return dict(credentials.masked(flat))
