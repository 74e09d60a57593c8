"""Apply the flags that OpenCompass would silently drop, or warn that they have no effect."""

from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from opencompass.registry import MODELS
from opencompass.utils import model_abbr_from_cfg

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.plugin import hooks
from opencompass_fastvllm.plugin.config import all_work
from opencompass_fastvllm.plugin.hooks import Original
from opencompass_fastvllm.workflows.config.loading import load_config

HF_MODEL_FLAGS = (
    "batch_size", "generation_kwargs", "hf_num_gpus", "hf_path", "hf_type", "max_out_len",
    "max_seq_len", "model_kwargs", "pad_token_id", "peft_kwargs", "stop_words", "tokenizer_kwargs",
    "tokenizer_path",
)  # fmt: skip
CUSTOM_DATASET_FLAGS = (
    "custom_dataset_data_type", "custom_dataset_infer_method", "custom_dataset_meta_path",
    "custom_dataset_path",
)  # fmt: skip
# OpenCompass's -a drops these from a chat model, although its vLLM class accepts them.
CHAT_ARGUMENTS = ("chat_template_kwargs", "fastchat_template", "meta_template")


def load_with_flags(args: Namespace, words: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """Return the config with the flags applied, and the messages for the user."""
    notes = list(_without_effect(args, words))

    def accelerate_and_restore(
        accelerate: Original, models: list[Any], accelerator: str
    ) -> list[Any]:
        converted: list[Any] = accelerate(models, accelerator)
        for old, new in zip(models, converted, strict=True):
            notes.extend(_restore(old, new, accelerator) if new is not old else ())
        return converted

    # OpenCompass applies this only without a config, and only to datasets that have an `n`.
    repeats, args.dataset_num_runs = args.dataset_num_runs, 1
    with hooks.accelerating(accelerate_and_restore):
        config = load_config(args)
    if repeats > 1 or any(word.startswith("--dataset-num-runs") for word in words):
        for dataset in (
            *config["datasets"],
            *(dataset for work in all_work(config) for dataset in work.datasets),
        ):
            dataset.update(n=repeats, k=repeats)
        notes.append(f"each dataset is repeated {repeats} times")
    if args.peft_path and (args.config or args.models):
        notes.append(_add_adapter(config, args.peft_path))
    return config, notes


def _without_effect(args: Namespace, words: Sequence[str]) -> Iterator[str]:
    defaults = hooks.default_flags()
    typed = {word.partition("=")[0] for word in words}
    ignored = {"min_out_len": ""}
    if args.datasets:
        ignored |= dict.fromkeys(CUSTOM_DATASET_FLAGS, " beside --datasets")
    if args.models:
        ignored |= dict.fromkeys(HF_MODEL_FLAGS, " beside --models")
    if args.config:
        names = (*HF_MODEL_FLAGS, *CUSTOM_DATASET_FLAGS, "datasets", "models", "summarizer")
        ignored |= dict.fromkeys(names, " beside a config")
    for name, where in ignored.items():
        flag = f"--{name.replace('_', '-')}"
        if flag in typed or getattr(args, name) != getattr(defaults, name):
            yield f"warning: {flag} has no effect{where}. Set it in a config."


def _restore(old: Mapping[str, Any], new: dict[str, Any], accelerator: str) -> Iterator[str]:
    lost = {key: old[key] for key in old.keys() - new.keys() if old[key] not in (None, {}, [])}
    if "gen_config" in new:
        lost.pop("generation_kwargs", None)
    if adapter := lost.pop("peft_path", None):
        if lost.get("peft_kwargs"):
            raise _cannot_load(new, adapter, f"-a {accelerator} has no equivalent of peft_kwargs")
        _give_adapter(new, adapter)
        yield f"{new['abbr']}: its adapter {adapter} is kept, as lora_path"
    if accelerator == "vllm":
        engine = new["model_kwargs"]
        engine["tensor_parallel_size"] = engine["tensor_parallel_size"] or 1  # for num_gpus=0
        if tokenizer := lost.pop("tokenizer_path", None):
            engine["tokenizer"] = tokenizer
        if new["type"].endswith("withChatTemplate"):
            new.update({key: lost.pop(key) for key in CHAT_ARGUMENTS if key in lost})
    if lost:
        names = ", ".join(sorted(lost))
        yield f"warning: {new['abbr']}: under -a {accelerator}, {names} has no effect"


def _add_adapter(config: dict[str, Any], adapter: str) -> str:
    if len(config["models"]) > 1:
        raise ConfigError("--peft-path is for one model. Give each its lora_path in the config.")
    for model in (*config["models"], *(work.model for work in all_work(config))):
        _give_adapter(model, adapter)
    return f"{model_abbr_from_cfg(config['models'][0])}: its adapter is now {adapter}"


def _give_adapter(model: dict[str, Any], adapter: str) -> None:
    families = [kind.__name__ for kind in getattr(MODELS.get(model["type"]), "__mro__", ())]
    if any(name.startswith("HuggingFace") for name in families):
        model["peft_path"] = adapter
    elif any(name.startswith("VLLM") for name in families):
        model["lora_path"] = adapter
        if families[0] == "VLLM":  # VLLMFastChat sets enable_lora itself
            model["model_kwargs"] = {"enable_lora": True, **(model.get("model_kwargs") or {})}
    else:
        raise _cannot_load(model, adapter, f"{model['type']} cannot be given an adapter by a flag")


def _cannot_load(model: Mapping[str, Any], adapter: str, why: str) -> ConfigError:
    return ConfigError(
        f"{model_abbr_from_cfg(model)} would be scored without its adapter {adapter}: {why}. "
        "Write the model as a VLLMFastChat with lora_path, or merge the adapter into it."
    )
