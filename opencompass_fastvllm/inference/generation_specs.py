"""Builds the `GenerationSpec` that the samples of one call share."""

from collections.abc import Sequence
from typing import NamedTuple

from opencompass_fastvllm.pool.sample import GenerationSpec
from opencompass_fastvllm.prompts.encoder import PromptEncoder
from opencompass_fastvllm.settings.model import ModelSettings
from opencompass_fastvllm.settings.reasoning import Reasoning
from opencompass_fastvllm.settings.sampling import Sampling
from opencompass_fastvllm.traces import formats
from opencompass_fastvllm.traces.formats import Format
from opencompass_fastvllm.traces.lexicon import Lexicon
from opencompass_fastvllm.traces.text import Decode, Needles, is_special, keeping
from opencompass_fastvllm.traces.thinking import Thinking
from opencompass_fastvllm.traces.trace import TraceRules


class Stops(NamedTuple):
    of_model: Sequence[str] = ()
    of_dataset: Sequence[str] = ()


class GenerationSpecs:
    def __init__(self, model: ModelSettings, encoder: PromptEncoder, decode: Decode) -> None:
        self._model = model
        self._encoder = encoder
        self._decode = decode
        self._lexicon = Lexicon(decode)

    def thinking(self, reasoning: Reasoning) -> Thinking:
        cue, usual = self._encoder.answer_cue(), self._encoder.format

        def thinking_in(fmt: Format, others: Sequence[Thinking] = ()) -> Thinking:
            closing = self._encoder.tokenize(reasoning.closing_phrase + fmt.closing)
            limits = reasoning.budget, reasoning.answer_tokens
            return Thinking(fmt, fmt.is_left_open(cue), closing, *limits, others)

        if reasoning.own_format:
            return thinking_in(reasoning.own_format)
        others = (fmt for fmt in formats.FORMATS if fmt != usual and not fmt.plain_words)
        return thinking_in(usual, list(map(thinking_in, others)))

    def is_turned_off(self, fmt: Format) -> bool:
        """Return whether the chat template turns thinking off, by closing it in the prompt."""
        return fmt.end in self._encoder.answer_cue()

    def make(
        self, sampling: Sampling, reasoning: Reasoning, output_limit: int | None, given: Stops
    ) -> GenerationSpec:
        stops, answer_stops = {*given.of_model}, {*given.of_dataset}
        if sampling.stop is not None:  # as in OpenCompass, this replaces every other stop string
            stops, answer_stops = {*sampling.stop}, set()
        if reasoning.stop_in_thinking:
            stops |= answer_stops
        thinking = self.thinking(reasoning)
        answer_stops |= {*thinking.format.answer_ends}
        markers = self._special_markers(thinking.format)
        skip_special = sampling.skip_special_tokens
        if skip_special is None:
            skip_special = not (markers and reasoning.forces_answers)
        rules = TraceRules(
            decode=self._decode if sampling.skip_special_tokens else keeping(markers, self._decode),
            lexicon=self._lexicon,
            thinking=thinking,
            stops=Needles(sorted(stops - {""})),
            answer_stops=Needles(sorted(answer_stops - stops - {""})),
            on_loop=reasoning.on_loop,
            min_tokens=sampling.min_tokens,
            skip_special_tokens=skip_special,
            keep_stop_text=sampling.keep_stop_text,
        )
        hidden = bool(markers) and skip_special and not self.is_turned_off(thinking.format)
        return GenerationSpec(
            sampling.for_engine,
            rules,
            output_limit,
            self._model.truncate_prompts,
            continues_images=not self._model.servers,
            opencompass_drops_markers=hidden,
        )

    def for_dataset(self, name: str | None) -> GenerationSpec:
        """Return a dataset's spec, without its output limit and stop strings."""
        reasoning = self._model.reasoning.for_dataset(name)
        return self.make(Sampling.parse(self._model.sampling), reasoning, None, Stops())

    def _special_markers(self, fmt: Format) -> set[int]:
        tokens = self._encoder.tokenize(f"{fmt.start}\n{fmt.end}\n{fmt.closing}")
        return {token for token in tokens if is_special(self._decode, token)}
