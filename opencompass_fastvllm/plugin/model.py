"""The model class that takes the place of VLLMwithChatTemplate."""

import copy
import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from opencompass.models.vllm_with_tf_above_v4_33 import VLLMwithChatTemplate
from opencompass.registry import MODELS
from opencompass.utils import get_logger

from opencompass_fastvllm.checkpoints import hubs
from opencompass_fastvllm.errors import ConfigError, reject_unknown
from opencompass_fastvllm.inference.chat_model import Call, ChatModel
from opencompass_fastvllm.inference.dataset_run import DatasetRun
from opencompass_fastvllm.inference.generation_specs import Stops
from opencompass_fastvllm.plugin import hooks, inferencers, placement
from opencompass_fastvllm.plugin.config import Hooked
from opencompass_fastvllm.plugin.messages import DIALECT, BaseParser, TextParser, to_messages
from opencompass_fastvllm.plugin.predictions import Prediction
from opencompass_fastvllm.progress import terminal
from opencompass_fastvllm.prompts import likelihood
from opencompass_fastvllm.prompts.encoder import Prompt
from opencompass_fastvllm.prompts.likelihood import Scorer
from opencompass_fastvllm.settings.model import ModelSettings
from opencompass_fastvllm.settings.sampling import respelled
from opencompass_fastvllm.settings.values import Positive, plain, require
from opencompass_fastvllm.traces.outcome import Outcome

# OpenCompass keeps these for itself, but a misspelling of one reaches the constructor.
TASK_OPTIONS = ("abbr", "batch_size", "max_out_len", "pred_postprocessor", "run_cfg")


class VLLMFastChat(VLLMwithChatTemplate, Hooked):
    """A chat model on vLLM that keeps whole datasets in flight and journals every sample.

    The engine starts with the first sample that needs it. The arguments up to
    `chat_template_kwargs` are those of VLLMwithChatTemplate. docs/options.md describes them all.

    Args:
        base: Send plain text with no chat template, as OpenCompass's VLLM class does.
        reasoning: What to do about loops and long thinking; see docs/reasoning.md.
        servers: URLs of running `vllm serve` processes, in place of an engine of our own.
        max_out_len_override: The output limit for every dataset, in place of the dataset's own.
        truncate_prompts: Cut the middle out of a prompt that exceeds the context length,
            where it would otherwise get `prompt_too_long`.
        thinking_in_prediction: Save whole outputs as `prediction`, even where OpenCompass's own
            scoring task will then grade the thinking too.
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
        thinking_in_prediction: bool = False,
        base: bool = False,
        **unknown: Any,
    ) -> None:
        arguments = dict(locals())
        self.logger = get_logger()
        terminal.forward_logs_to(self.logger)
        _reject_unknown_arguments(unknown)
        settings = ModelSettings.parse(arguments)
        with hubs.signed_in(settings.engine.get("hf_token")):
            self.chat_model = ChatModel(
                settings, DIALECT, placement.expected_work(), placement.run_begun()
            )
            self._set_inherited_attributes(settings)
        self._scorer = Scorer(self.chat_model.encoder)
        self._announce: Callable[[], None] = lambda: None
        self._rows: tuple[DatasetRun, Iterator[str]] | None = None
        hooks.install(
            inferencers.run_generation, inferencers.run_chats, inferencers.run_likelihoods
        )

    def _set_inherited_attributes(self, settings: ModelSettings) -> None:
        """Set the attributes of VLLMwithChatTemplate that OpenCompass and subclasses read."""
        self.path, self.tokenizer = self.chat_model.path, self.chat_model.tokenizer
        self.tokenizer_only, self.lora_path = settings.tokenizer_only, settings.lora_path
        self.fastchat_template = settings.fastchat_template
        self.chat_template_kwargs = settings.template_kwargs
        self.generation_kwargs = dict(settings.sampling)
        self.generation_kwargs.pop("do_sample", None)
        parser = BaseParser if settings.base else hooks.template_parser
        self.template_parser = parser(settings.meta_template)
        self.max_seq_len = settings.max_seq_len or hooks.model_length(
            self.path, settings.engine.get("trust_remote_code", True)
        )
        end_of_turn = () if settings.base else hooks.end_of_turn_words(self)
        self.stop_words = sorted({*settings.stop_words, *end_of_turn})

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
        merged = {**self.generation_kwargs, **respelled(plain(kwargs))}
        call = Call(
            merged, max_out_len, Stops(self.stop_words, stopping_criteria or ()), self._announce
        )
        if self._rows is None:
            return [outcome.text for outcome in self.chat_model.direct(inputs, call)]
        run, names = self._rows
        rows = list(itertools.islice(names, len(inputs)))
        return [
            Prediction(outcome) for outcome in self.chat_model.for_dataset(run, rows, inputs, call)
        ]

    def get_ppl(
        self, inputs: Sequence[Prompt], mask_length: Sequence[int] | None = None
    ) -> NDArray[np.float64]:
        """Return each prompt's mean negative log-probability per token, past `mask_length`."""
        self._check_can_run(inputs)
        masks = [0] * len(inputs) if mask_length is None else mask_length
        passages = [self._scorer.after(*pair) for pair in zip(inputs, masks, strict=True)]
        return np.array(likelihood.mean_losses(self._score(passages)))

    def get_loglikelihood(
        self, inputs: Sequence[Prompt], conts: Sequence[str]
    ) -> NDArray[np.float64]:
        """Return the log-probability of each continuation. Its prompt must end with it."""
        self._check_can_run(inputs)
        passages = [self._scorer.ending(*pair) for pair in zip(inputs, conts, strict=True)]
        return np.array(likelihood.log_likelihoods(self._score(passages)))

    def get_token_len(self, prompt: Prompt) -> int:
        """Count the prompt's tokens with the chat template, as VLLMwithChatTemplate does."""
        if isinstance(self.template_parser, TextParser):
            return len(self._scorer.tokens(self._scorer.text(prompt)))
        if not isinstance(prompt, str) and prompt and "role" not in prompt[0]:
            prompt = [{"role": "user", "content": prompt}]  # --dump-res-length gives bare blocks
        if self.chat_model.settings.base or not self.tokenizer.chat_template:
            return len(self.chat_model.encoder.encode(prompt))
        text = self.tokenizer.apply_chat_template(
            to_messages(prompt), add_generation_prompt=True, tokenize=False
        )
        return len(self.chat_model.encoder.tokenize(text))

    def close(self) -> None:
        """Stop the engine now. It starts again if it is needed."""
        self.chat_model.pool.close()

    def for_rows(self, run: DatasetRun, rows: Iterator[str]) -> "VLLMFastChat":
        """Return a view of the model whose next prompts are these rows of a dataset."""
        view = copy.copy(self)
        view._rows = run, rows
        return view

    def announcing(self, announce: Callable[[], None]) -> "VLLMFastChat":
        """Return a view of the model that calls `announce` once its prompts are made."""
        view = copy.copy(self)
        view._announce = announce
        return view

    def read_as_text(self) -> None:
        self.template_parser = TextParser(self.template_parser, self._scorer)

    def _score(self, passages: Sequence[likelihood.Passage]) -> list[Outcome]:
        run, names = self._rows or (None, map(str, itertools.count()))
        rows = list(itertools.islice(names, len(passages)))
        return self.chat_model.likelihoods(
            run, rows, passages, Call({}, 1, Stops(), self._announce)
        )

    def _check_can_run(self, inputs: Sequence[Prompt]) -> None:
        if self.tokenizer_only:
            raise ConfigError("This model has tokenizer_only=True. Remove that to run it.")
        if isinstance(inputs, str):
            raise ConfigError("The model takes a list of prompts. Put this one in a list.")


def _reject_unknown_arguments(unknown: Mapping[str, Any]) -> None:
    for name in unknown.keys() & set(TASK_OPTIONS):
        raise ConfigError(f"{name} belongs in a config's model dict, not in a direct call.")
    known = inspect.signature(VLLMFastChat).parameters.keys() - {"unknown", "_layout"}
    reject_unknown(unknown, known | set(TASK_OPTIONS), "VLLMFastChat")


MODELS.register_module(module=VLLMFastChat)
