"""Whether a model's settings hold and its files are whole, and whether it is set up to reason."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from huggingface_hub import constants, model_info, try_to_load_from_cache
from opencompass.utils import build_model_from_cfg, dataset_abbr_from_cfg, model_abbr_from_cfg

from opencompass_fastvllm import hubs, integrity
from opencompass_fastvllm.checkpoints import ADAPTER_CONFIG
from opencompass_fastvllm.core.formats import THINK
from opencompass_fastvllm.errors import FastVLLMError
from opencompass_fastvllm.plugin import support
from opencompass_fastvllm.plugin.caps import configured_cap
from opencompass_fastvllm.plugin.options import plain
from opencompass_fastvllm.plugin.preflight import disk
from opencompass_fastvllm.plugin.preflight.findings import Finding, cause
from opencompass_fastvllm.replicas import installed

# QwQ's AIME outputs average 15,000 tokens.
LOW_CAP = 16384
REASONING_NAME = re.compile(r"(?<![a-z0-9])r1(?![0-9])|qwq|think|reason", re.IGNORECASE)
FLAWS_NAMED = 5


def check(model: Any, datasets: Sequence[Any]) -> Iterator[Finding]:
    name = model_abbr_from_cfg(model)
    try:
        support.check_datasets(datasets)
    except FastVLLMError as error:
        yield Finding(name, str(error))
    broken = [] if model.get("servers") else list(check_files(model))
    yield from broken
    if not (model.get("servers") or installed.has_vllm()):  # the engines are elsewhere, or lacking
        return
    try:
        built = build_unsized(model)
    except Exception as error:
        if not broken:
            yield Finding(name, f"{cause(error)}.")
    else:
        yield from _as_a_reasoner(model, datasets, built)


def build_unsized(model: Any) -> Any:
    """No engine starts until it is asked something."""
    trial = plain(model)
    if (trial.get("model_kwargs") or {}).get("tensor_parallel_size") == "auto":
        del trial["model_kwargs"]["tensor_parallel_size"]
    return build_model_from_cfg(trial)


def check_files(model: Any) -> Iterator[Finding]:
    name, engine = model_abbr_from_cfg(model), model.get("model_kwargs") or {}
    sources: list[tuple[str, str | None, str]] = []
    if engine.get("load_format") != "dummy":
        sources.append((str(model.get("path")), engine.get("revision"), "config.json"))
    if adapter := model.get("lora_path"):
        sources.append((str(adapter), None, ADAPTER_CONFIG))
    for path, revision, marker in sources:
        try:
            resolved = hubs.resolve(path, revision)
            folder = hubs.locate(resolved, revision, marker)
        except FastVLLMError as error:
            yield Finding(name, str(error))
            continue
        if not (hubs.is_local(resolved) or hubs.is_offline()):
            cache = Path(engine.get("download_dir") or constants.HF_HUB_CACHE)
            if size := _still_to_download(path, revision, cache):
                yield from disk.room(cache, size, f"downloading {path}", "move HF_HOME")
        elif (hubs.is_local(resolved) or not engine.get("download_dir")) and (
            flaws := integrity.flaws(folder)
        ):
            listed = "; ".join(flaws[:FLAWS_NAMED]) + "; and more" * (len(flaws) > FLAWS_NAMED)
            yield Finding(name, f"{folder} is not whole: {listed}. Copy or download it again.")


def _still_to_download(name: str, revision: str | None, cache: Path) -> int:
    with contextlib.suppress(Exception):  # a mirror may not list files
        files = model_info(name, revision=revision, files_metadata=True, timeout=20).siblings
        return sum(
            it.size
            for it in files
            if re.fullmatch(r"[^/]+\.safetensors", it.rfilename)
            and not try_to_load_from_cache(name, it.rfilename, cache, revision)
        )
    return 0


def _as_a_reasoner(model: Any, datasets: Sequence[Any], built: Any) -> Iterator[Finding]:
    name, encoder = model_abbr_from_cfg(model), built._generator.encoder
    thinking = built._generator.reasoning.for_dataset(None).thinking(encoder)
    may_think = (
        "enable_thinking" in encoder.template
        or thinking.format is not THINK
        or REASONING_NAME.search("/".join(Path(str(model["path"])).parts[-2:]))
    )
    turned_off = thinking.format.end in encoder.answer_cue()
    if not (thinking.opened_by_prompt or (may_think and not turned_off)):
        return

    if datasets and not built.generation_kwargs.get("temperature"):
        text = (
            "greedy decoding makes a reasoning model loop, and lowers its score. QwQ and R1 are "
            "published with generation_kwargs=dict(temperature=0.6, top_p=0.95)."
        )
        yield Finding(name, text, fatal=False)
    window = (model.get("model_kwargs") or {}).get("max_model_len")
    if datasets and isinstance(window, int) and 0 < window < LOW_CAP:
        text = f"max_model_len={window} is low for a reasoning model, and will cut its thinking."
        yield Finding(name, text, fatal=False)
    for dataset in datasets:
        cap = configured_cap(model, dataset)
        if cap.tokens and cap.tokens < LOW_CAP:
            text = f"{cap} is low for a reasoning model, and will cut its thinking. {cap.fix}."
            yield Finding(dataset_abbr_from_cfg(dataset), text, fatal=False)
