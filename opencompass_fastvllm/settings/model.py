"""A model's config dict, parsed once."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import msgspec

from opencompass_fastvllm.checkpoints import hubs
from opencompass_fastvllm.checkpoints.contents import sees_images
from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.settings.datasets import inferencer_of
from opencompass_fastvllm.settings.engine import EngineSpec, check_values, engine_spec, fitted_to
from opencompass_fastvllm.settings.layout import Layout
from opencompass_fastvllm.settings.output_limits import OVERRIDE, OutputLimit, effective_limit
from opencompass_fastvllm.settings.reasoning import ReasoningOption
from opencompass_fastvllm.settings.sampling import Sampling, respelled
from opencompass_fastvllm.settings.values import Positive, mapping, plain, require

Servers = str | Annotated[list[str], msgspec.Meta(min_length=1)] | None


@dataclass(frozen=True)
class ModelSettings:
    """A model's arguments, as docs/options.md describes them. Checks that need vLLM come later."""

    path: str
    lora_path: str | None
    servers: tuple[str, ...]
    tokenizer_only: bool
    engine: dict[str, Any]  # model_kwargs
    sampling: dict[str, Any]  # generation_kwargs, in vLLM's spelling
    reasoning: ReasoningOption
    stop_words: tuple[str, ...]
    max_seq_len: int | None
    base: bool
    meta_template: dict[str, Any] | None
    fastchat_template: str | None
    template_kwargs: dict[str, Any]
    truncate_prompts: bool
    thinking_in_prediction: bool
    output_limit_override: int | None
    max_out_len: int | None  # from the config, since OpenCompass does not pass it to the model
    layout: Layout | None  # from DataParallelPartitioner

    @classmethod
    def parse(cls, model: Mapping[str, Any]) -> "ModelSettings":
        def checked(name: str, expected: Any, default: Any = None) -> Any:
            return require(name, plain(model.get(name, default)), expected)

        servers, layout = checked("servers", Servers) or (), model.get("_layout")
        settings = cls(
            path=str(model.get("path")),
            lora_path=str(model["lora_path"]) if model.get("lora_path") else None,
            servers=(servers,) if isinstance(servers, str) else tuple(servers),
            tokenizer_only=bool(model.get("tokenizer_only")),
            engine=mapping("model_kwargs", model.get("model_kwargs")),
            sampling=respelled(mapping("generation_kwargs", model.get("generation_kwargs"))),
            reasoning=ReasoningOption(mapping("reasoning", model.get("reasoning"))),
            stop_words=tuple(checked("stop_words", list[str] | None) or ()),
            max_seq_len=checked("max_seq_len", Positive | None),
            base=checked("base", bool, False),
            meta_template=plain(model.get("meta_template")),
            fastchat_template=model.get("fastchat_template"),
            template_kwargs=mapping("chat_template_kwargs", model.get("chat_template_kwargs")),
            truncate_prompts=checked("truncate_prompts", bool, False),
            thinking_in_prediction=checked("thinking_in_prediction", bool, False),
            output_limit_override=checked(OVERRIDE, Positive | None),
            max_out_len=model.get("max_out_len"),
            layout=None if layout is None else Layout(**layout),
        )
        check_values(settings.engine)
        if settings.base and (settings.template_kwargs or settings.fastchat_template):
            name = "chat_template_kwargs" if settings.template_kwargs else "fastchat_template"
            raise ConfigError(f"A base model uses no chat template. Remove {name}.")
        max_tokens = Sampling.parse(settings.sampling).max_tokens
        if settings.output_limit_override and max_tokens not in (
            None,
            settings.output_limit_override,
        ):
            raise ConfigError(
                f"{OVERRIDE}={settings.output_limit_override} and generation_kwargs "
                f"max_tokens={max_tokens} both set every dataset's output limit. Keep one."
            )
        return settings

    @property
    def revision(self) -> str | None:
        return self.engine.get("revision")

    @property
    def paths(self) -> list[str]:
        return [self.path, self.lora_path] if self.lora_path else [self.path]

    @property
    def chooses_its_layout(self) -> bool:
        return self.engine.get("tensor_parallel_size") == "auto"

    def output_limit_for(self, dataset: Mapping[str, Any]) -> OutputLimit:
        asked = inferencer_of(dataset).get("max_out_len", self.max_out_len)
        return effective_limit(self.output_limit_override, self.sampling, asked, self.max_out_len)

    def locate(self) -> "Located":
        """Fetch the files that an engine needs before it starts, and return where they are."""
        needs_weights = not (self.servers or self.tokenizer_only)
        path = hubs.resolve(self.path, self.revision, weights=needs_weights)
        vision = sees_images(hubs.locate(path, self.revision))
        kwargs = dict(self.engine)
        if tokenizer := kwargs.get("tokenizer"):
            kwargs["tokenizer"] = hubs.resolve(tokenizer, weights=False)
        if self.servers:  # a server knows the model by its name
            return Located(path, vision, EngineSpec(self.path, kwargs, self.lora_path))
        spec = engine_spec(path, kwargs, self.lora_path, vision)
        return Located(path, vision, fitted_to(self.layout or Layout(), spec))


class Located(NamedTuple):
    path: str
    vision: bool
    spec: EngineSpec
