"""Check a model's settings, its files, and whether it is set up for reasoning."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from huggingface_hub import constants, model_info, try_to_load_from_cache
from opencompass.utils import dataset_abbr_from_cfg, model_abbr_from_cfg

from opencompass_fastvllm.checkpoints import hubs, integrity
from opencompass_fastvllm.checkpoints.contents import (
    adapter_config,
    chat_template,
)
from opencompass_fastvllm.checkpoints.fingerprint import ADAPTER_CONFIG
from opencompass_fastvllm.checkpoints.reasoning import model_thinks
from opencompass_fastvllm.errors import FastVLLMError
from opencompass_fastvllm.inference.chat_model import ChatModel
from opencompass_fastvllm.plugin import support
from opencompass_fastvllm.plugin.config import Work, build_unsized
from opencompass_fastvllm.plugin.preflight import disk, prompts
from opencompass_fastvllm.plugin.preflight.findings import PreflightFinding, cause
from opencompass_fastvllm.replicas import installed
from opencompass_fastvllm.settings.model import ModelSettings

# QwQ's AIME outputs average 15,000 tokens.
LOW_OUTPUT_LIMIT = 16384
FLAWS_NAMED = 5


def check(
    model: Any, datasets: Sequence[Any], loaded: Mapping[str, Any]
) -> Iterator[PreflightFinding]:
    name = model_abbr_from_cfg(model)
    try:
        support.check_datasets(datasets)
    except FastVLLMError as error:
        yield PreflightFinding(name, str(error))
    try:
        settings = ModelSettings.parse(model)
    except FastVLLMError as error:
        yield PreflightFinding(name, str(error))
        return
    broken = [] if settings.servers else list(check_files(name, settings))
    yield from broken
    if settings.lora_path and not broken:
        yield from _check_adapter(name, settings, settings.lora_path)
    if not (
        settings.servers or installed.has_vllm()
    ):  # the engines are elsewhere, or vLLM is missing
        return
    try:
        built = build_unsized(model)
    except Exception as error:
        if not broken:
            yield PreflightFinding(name, f"{cause(error)}.")
    else:
        yield from _check_reasoning(name, settings, datasets, built.chat_model)
        for abbr, dataset in Work(model, list(datasets)).by_name.items():
            yield from prompts.check(abbr, dataset, loaded.get(abbr), built)


def check_files(name: str, model: ModelSettings) -> Iterator[PreflightFinding]:
    engine = model.engine
    sources: list[tuple[str, str | None, str]] = []
    if engine.get("load_format") != "dummy":
        sources.append((model.path, model.revision, "config.json"))
    if model.lora_path:
        sources.append((model.lora_path, None, ADAPTER_CONFIG))
    for path, revision, marker in sources:
        try:
            resolved = hubs.resolve(path, revision)
            folder = hubs.locate(resolved, revision, marker)
        except FastVLLMError as error:
            yield PreflightFinding(name, str(error))
            continue
        if not (hubs.is_local(resolved) or hubs.is_offline()):
            cache = Path(engine.get("download_dir") or constants.HF_HUB_CACHE)
            if size := _still_to_download(path, revision, cache):
                yield from disk.room(cache, size, f"downloading {path}", "move HF_HOME")
        elif (hubs.is_local(resolved) or not engine.get("download_dir")) and (
            flaws := integrity.flaws(folder)
        ):
            listed = "; ".join(flaws[:FLAWS_NAMED]) + "; and more" * (len(flaws) > FLAWS_NAMED)
            yield PreflightFinding(
                name, f"{folder} is incomplete: {listed}. Copy or download it again."
            )


def _check_adapter(name: str, model: ModelSettings, adapter: str) -> Iterator[PreflightFinding]:
    with contextlib.suppress(FastVLLMError, OSError, ValueError):  # a server may hold it
        base = adapter_config(adapter).get("base_model_name_or_path")
        if base and Path(base).name.lower() not in model.path.lower():
            text = f"its adapter was trained on {base}, and is loaded onto {model.path}."
            yield PreflightFinding(name, f"{text} Check that they are the same model.", fatal=False)
        own = chat_template(adapter, None)
        is_chosen = model.engine.get("tokenizer") or "chat_template" in model.template_kwargs
        if own and not is_chosen and own != chat_template(model.path, model.revision):
            text = "its adapter has another chat template than the model, whose own is used."
            yield PreflightFinding(
                name, f"{text} To change that, set model_kwargs tokenizer.", fatal=False
            )


def _still_to_download(name: str, revision: str | None, cache: Path) -> int:
    with contextlib.suppress(Exception):  # a mirror may not list files
        files = model_info(name, revision=revision, files_metadata=True, timeout=20).siblings
        return sum(
            file.size
            for file in files
            if re.fullmatch(r"[^/]+\.safetensors", file.rfilename)
            and not try_to_load_from_cache(name, file.rfilename, cache, revision)
        )
    return 0


def _check_reasoning(
    name: str, model: ModelSettings, datasets: Sequence[Any], built: ChatModel
) -> Iterator[PreflightFinding]:
    encoder, own_format = built.encoder, model.reasoning.for_dataset(None).own_format
    if not model_thinks(
        model.path, model.engine, encoder.template_kwargs, encoder.answer_cue(), own_format
    ):
        return

    if datasets and not built.settings.sampling.get("temperature"):
        text = (
            "greedy decoding makes a reasoning model loop, and lowers its score. QwQ and R1 are "
            "published with generation_kwargs=dict(temperature=0.6, top_p=0.95)."
        )
        yield PreflightFinding(name, text, fatal=False)
    context_length = model.engine.get("max_model_len")
    if datasets and isinstance(context_length, int) and 0 < context_length < LOW_OUTPUT_LIMIT:
        text = (
            f"max_model_len={context_length} is low for a reasoning model, and cuts its thinking."
        )
        yield PreflightFinding(name, text, fatal=False)
    for dataset in datasets:
        limit = model.output_limit_for(dataset)
        if limit.tokens and limit.tokens < LOW_OUTPUT_LIMIT:
            text = f"{limit} is low for a reasoning model, and cuts its thinking. {limit.fix}."
            yield PreflightFinding(dataset_abbr_from_cfg(dataset), text, fatal=False)
