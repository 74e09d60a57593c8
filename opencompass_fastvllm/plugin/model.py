"""The model class that takes the place of VLLMwithChatTemplate."""

import copy
import inspect
import itertools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Annotated, Any

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray
from opencompass.models.huggingface_above_v4_33 import (
    _get_meta_template,
    _get_possible_max_seq_len,
)
from opencompass.models.vllm_with_tf_above_v4_33 import VLLMwithChatTemplate
from opencompass.registry import MODELS
from opencompass.utils import get_logger

from opencompass_fastvllm import hubs
from opencompass_fastvllm.core.outcome import Outcome
from opencompass_fastvllm.errors import ConfigError, reject_unknown
from opencompass_fastvllm.plugin import generation, hooks, origin_settings, scoring, support
from opencompass_fastvllm.plugin.dataset_run import DatasetRun
from opencompass_fastvllm.plugin.engines import engines_for
from opencompass_fastvllm.plugin.generator import Call, Generator
from opencompass_fastvllm.plugin.options import (
    Positive,
    engine_spec,
    find_model,
    fitted_to,
    plain,
    require,
)
from opencompass_fastvllm.plugin.placement import work_to_infer
from opencompass_fastvllm.plugin.predictions import Prediction
from opencompass_fastvllm.plugin.prompts import Prompt, PromptEncoder, to_messages
from opencompass_fastvllm.plugin.reasoning import ReasoningOption
from opencompass_fastvllm.replicas import installed
from opencompass_fastvllm.replicas.devices import Layout
from opencompass_fastvllm.replicas.protocol import EngineSpec
from opencompass_fastvllm.reporting import terminal
from opencompass_fastvllm.tokenizer import decoder

# OpenCompass keeps these for itself, but a misspelling of one reaches the constructor.
TASK_OPTIONS = ("abbr", "batch_size", "max_out_len", "pred_postprocessor", "run_cfg")


class VLLMFastChat(VLLMwithChatTemplate, hooks.Hooked):
    """A chat model on vLLM that keeps whole datasets in flight and journals every sample.

    The engine starts with the first sample that needs it. The arguments up to
    `chat_template_kwargs` are stock's; docs/options.md describes them all.

    Args:
        reasoning: What to do about loops and long thinking; see docs/reasoning.md.
        servers: URLs of running `vllm serve` processes, in place of an engine of our own.
        max_out_len_override: The output cap for every dataset, whatever the dataset says.
        truncate_prompts: Cut the middle out of a prompt that does not fit the window,
            where it would otherwise get `prompt_too_long`.
    """

    def __init__(
        self,
        path: str,
        model_kwargs: Mapping[str, Any] | None = None,
        tokenizer_only: bool = False,
        generation_kwargs: Mapping[str, Any] | None = None,
        max_seq_len: int | None = None,
        meta_template: Mapping[str, Any] | None = None,
        fastchat_template: str | None = None,
        stop_words: Sequence[str] | None = None,
        lora_path: str | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        *,
        reasoning: Mapping[str, Any] | None = None,
        servers: str | Sequence[str] | None = None,
        max_out_len_override: int | None = None,
        truncate_prompts: bool = False,
        _layout: Mapping[str, Any] | None = None,  # from DataParallelPartitioner
        **unknown: Any,
    ) -> None:
        self.logger = get_logger()
        terminal.forward_logs_to(self.logger)
        _reject_unknown_arguments(unknown)
        self.tokenizer_only = tokenizer_only
        self.lora_path = lora_path and str(lora_path)
        self.fastchat_template = fastchat_template
        model_kwargs = _mapping("model_kwargs", model_kwargs)
        self.chat_template_kwargs = _mapping("chat_template_kwargs", chat_template_kwargs)
        require("max_seq_len", max_seq_len, Positive | None)
        require("stop_words", stop_words, list[str] | None)
        require("max_out_len_override", max_out_len_override, Positive | None)
        require("truncate_prompts", truncate_prompts, bool)
        reasoning_option = ReasoningOption(_mapping("reasoning", reasoning))

        require("servers", servers, str | Annotated[list[str], Meta(min_length=1)] | None)
        urls = [servers] if isinstance(servers, str) else list(servers or ())
        layout = Layout(**_layout or {})

        if not (urls or layout.ray_address):
            installed.require_vllm()
        installed.check_engine_kwargs(model_kwargs)
        name, revision = str(path), model_kwargs.get("revision")
        path, vision = find_model(name, model_kwargs, weights=not (urls or tokenizer_only))
        self.path = path
        if urls:  # a server knows the model by its name
            spec = EngineSpec(name, model_kwargs, self.lora_path)
        else:
            spec = fitted_to(layout, engine_spec(path, model_kwargs, self.lora_path, vision))
        model_config, datasets = work_to_infer()
        support.check_datasets(datasets)
        given = generation.translate(_mapping("generation_kwargs", generation_kwargs))
        max_tokens = generation.parse(given).max_tokens
        if max_out_len_override and max_tokens not in (None, max_out_len_override):
            raise ConfigError(
                f"max_out_len_override={max_out_len_override} and generation_kwargs "
                f"max_tokens={max_tokens} both cap every dataset. Keep one."
            )
        generation.warn_of_surprises(given)
        self.generation_kwargs = {key: given[key] for key in given if key != "do_sample"}

        engines = engines_for(spec, layout, [] if tokenizer_only else urls)
        if datasets and not tokenizer_only:
            engines.expect_work()
        self._files: dict[str, Any] = {}
        if not tokenizer_only:
            source = {"path": name, "lora_path": self.lora_path, "servers": urls}
            self._files = origin_settings.model_files(source | {"model_kwargs": model_kwargs})
            self._files |= {origin_settings.SERVED: engines.served} if urls else {}
        self.template_parser = _get_meta_template(meta_template)
        self.max_seq_len = max_seq_len or _model_length(path)
        self.tokenizer = installed.load_tokenizer(path, spec.kwargs)
        if vision and not self.tokenizer.chat_template:
            self.tokenizer.chat_template = _processors_template(path, revision)
        self.stop_words = sorted({*(stop_words or ()), *self._end_of_turn_words()})
        encoder = PromptEncoder(
            self.tokenizer, fastchat_template, self.chat_template_kwargs, vision
        )
        encoder.check(path)

        self._generator = Generator(
            engines,
            encoder,
            decoder(self.tokenizer),
            max_out_len_override,
            truncate_prompts,
            reasoning_option,
        )
        if (tuner := engines.tuner) and datasets:
            # Only our partitioner promises that no later task brings this engine more.
            tuner.expect(model_config, datasets, only_these=_layout is not None)
        if support.any_scores(datasets):
            engines.prepare_for_scoring()
        self._scorer = scoring.Scorer(encoder)
        self._announce: Callable[[], None] = lambda: None
        self._rows: tuple[DatasetRun, Iterator[str]] | None = None
        hooks.install()

    def generate(
        self,
        inputs: Sequence[Prompt],
        max_out_len: int | None,
        stopping_criteria: Sequence[str] = (),
        **kwargs: Any,
    ) -> list[str]:
        """Answer each prompt. Calls from many threads share the engine's batch."""
        self._check_can_run(inputs)
        if isinstance(stopping_criteria, str):
            stopping_criteria = [stopping_criteria]
        require("max_out_len", max_out_len, Positive | None)
        merged = {**self.generation_kwargs, **generation.translate(plain(kwargs))}
        call = Call(merged, max_out_len, self.stop_words, stopping_criteria or (), self._announce)
        if self._rows is None:
            return [outcome.text for outcome in self._generator.direct(inputs, call)]
        run, names = self._rows
        rows = list(itertools.islice(names, len(inputs)))
        return [Prediction(it) for it in self._generator.for_dataset(run, rows, inputs, call)]

    def get_ppl(
        self, inputs: Sequence[Prompt], mask_length: Sequence[int] | None = None
    ) -> NDArray[np.float64]:
        """Each prompt's mean negative log-probability a token, past its first `mask_length`."""
        self._check_can_run(inputs)
        masks = [0] * len(inputs) if mask_length is None else mask_length
        passages = [self._scorer.after(*pair) for pair in zip(inputs, masks, strict=True)]
        return np.array(scoring.mean_losses(self._score(passages)))

    def get_loglikelihood(
        self, inputs: Sequence[Prompt], conts: Sequence[str]
    ) -> NDArray[np.float64]:
        """The log-probability of each continuation, with which its prompt ends."""
        self._check_can_run(inputs)
        passages = [self._scorer.ending(*pair) for pair in zip(inputs, conts, strict=True)]
        return np.array(scoring.log_likelihoods(self._score(passages)))

    def get_token_len(self, prompt: Prompt) -> int:
        """The length with the chat template around it, which is what stock counts."""
        if isinstance(self.template_parser, scoring.TextParser):
            return len(self._scorer.tokens(self._scorer.text(prompt)))
        if not isinstance(prompt, str) and prompt and "role" not in prompt[0]:
            prompt = [{"role": "user", "content": prompt}]  # --dump-res-length gives bare blocks
        stock_templates = self.fastchat_template or "chat_template" in self.chat_template_kwargs
        if stock_templates and not self.tokenizer.chat_template:
            return len(self._generator.encoder.encode(prompt))
        text = self.tokenizer.apply_chat_template(
            to_messages(prompt), add_generation_prompt=True, tokenize=False
        )
        return len(self._generator.encoder.tokenize(text))

    def close(self) -> None:
        """Stop the engine now. It starts again if it is needed."""
        self._generator.engines.close()

    def _bound(self, run: DatasetRun, rows: Iterator[str]) -> "VLLMFastChat":
        """A view whose next prompts are these rows of a dataset."""
        view = copy.copy(self)
        view._rows = run, rows
        return view

    def _announcing(self, announce: Callable[[], None]) -> "VLLMFastChat":
        """A view that says when its prompts are made."""
        view = copy.copy(self)
        view._announce = announce
        return view

    def _read_as_text(self) -> None:
        self.template_parser = scoring.TextParser(self.template_parser, self._scorer)

    def _score(self, passages: Sequence[scoring.Passage]) -> list[Outcome]:
        run, names = self._rows or (None, map(str, itertools.count()))
        rows = list(itertools.islice(names, len(passages)))
        return self._generator.score(run, rows, passages, Call({}, 1, (), (), self._announce))

    def _check_can_run(self, inputs: Sequence[Prompt]) -> None:
        if self.tokenizer_only:
            raise ConfigError("This model has tokenizer_only=True. Remove that to run it.")
        if isinstance(inputs, str):
            raise ConfigError("The model takes a list of prompts. Put this one in a list.")

    def _end_of_turn_words(self) -> list[str]:
        try:
            return list(self._get_potential_stop_words(self.path))
        except AssertionError:  # stock trips over a generation config without an end token
            return [self.tokenizer.eos_token] if self.tokenizer.eos_token else []


def _reject_unknown_arguments(unknown: Mapping[str, Any]) -> None:
    for name in unknown.keys() & set(TASK_OPTIONS):
        raise ConfigError(f"{name} belongs in a config's model dict, not in a direct call.")
    known = inspect.signature(VLLMFastChat).parameters.keys() - {"unknown", "_layout"}
    reject_unknown(unknown, known | set(TASK_OPTIONS), "VLLMFastChat")


def _mapping(name: str, value: Mapping[str, Any] | None) -> dict[str, Any]:
    return require(name, plain(value), dict[str, Any] | None) or {}


def _processors_template(path: str, revision: str | None) -> str | None:
    file = "chat_template.json"
    try:
        return str(
            json.loads((hubs.locate(path, revision, file) / file).read_bytes())["chat_template"]
        )
    except ConfigError:
        return None


def _model_length(path: str) -> int | None:
    try:
        return int(_get_possible_max_seq_len(None, path))
    except ValueError:  # vision models nest it; the engine finds the window itself
        return None


MODELS.register_module(module=VLLMFastChat)
