"""A sample: a prompt and the tokens generated so far, which any replica can continue."""

from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from opencompass_fastvllm.digests import derive_seed
from opencompass_fastvllm.prompts.media import Media
from opencompass_fastvllm.replicas.protocol import Request
from opencompass_fastvllm.storage.journal import RecordKey
from opencompass_fastvllm.traces.outcome import UNANSWERED, FinishReason, Outcome
from opencompass_fastvllm.traces.trace import Trace, TraceRules, Verdict

# These options treat output tokens differently from prompt tokens. A sample is continued by
# appending its output to its prompt, so a sample that uses one must restart instead.
OUTPUT_DEPENDENT_OPTIONS = (
    "bad_words", "frequency_penalty", "guided_decoding", "logits_processors", "presence_penalty",
    "repetition_detection", "structured_outputs", "thinking_token_budget",
)  # fmt: skip


@dataclass(frozen=True)
class GenerationSpec:
    """The settings that all samples of one `generate` call share."""

    sampling: Mapping[str, Any]
    rules: TraceRules
    output_limit: int | None  # the output limit
    truncate_prompts: bool = False
    continues_images: bool = True
    # Whether unmodified OpenCompass would drop the thinking markers when it decodes the output.
    opencompass_drops_markers: bool = False

    @property
    def continuable(self) -> bool:
        return not any(self.sampling.get(name) for name in OUTPUT_DEPENDENT_OPTIONS)


@dataclass(eq=False, slots=True)
class Sample:
    key: RecordKey
    prompt: "array[int]"
    generation: GenerationSpec
    seed: int
    # Tokens from an earlier run, replayed when the trace opens.
    inherited: Sequence[int] = ()
    # If set, nothing is generated: this many of the prompt's last tokens are scored.
    scored: int | None = None
    media: Media | None = None
    problem: str = ""  # why the input cannot be used, if it cannot
    image_tokens: int = 0  # known once an engine has seen the images
    outcome: Outcome | None = None
    trace: Trace | None = field(default=None, init=False)
    _truncated: bool = field(default=False, init=False)

    @property
    def generated(self) -> int:
        return len(self.trace.tokens if self.trace else self.inherited)

    @property
    def length(self) -> int:
        return self.prompt_tokens + self.generated

    @property
    def prompt_tokens(self) -> int:
        return len(self.prompt) + self.image_tokens

    @property
    def continuable(self) -> bool:
        return self.generation.continuable and (
            self.media is None or self.generation.continues_images
        )

    def open(self, context_length: int) -> Outcome | None:
        """Create the trace. Return the outcome at once if the sample needs no engine."""
        limit = self.generation.output_limit or context_length
        if self.problem:
            return self.reject("bad_input", self.problem)
        if self.scored == 0:
            return self.conclude_scoring(0.0)
        if self.prompt_tokens >= context_length:
            if self.media or not self.generation.truncate_prompts:
                problem = (
                    f"its prompt has {self.prompt_tokens} tokens and the context length is "
                    f"{context_length}"
                )
                return self.reject("prompt_too_long", problem)
            self._truncate_middle(keep=context_length - min(limit, context_length // 2))
        self.trace = Trace(
            self.generation.rules, self.prompt, min(limit, context_length - self.prompt_tokens)
        )
        inherited, self.inherited = self.inherited, ()
        verdict = self.trace.extend(inherited)
        if verdict is Verdict.REDIRECTED:  # the trace closed the thinking again; replay the rest
            verdict = self.trace.extend(inherited[len(self.trace.tokens) :])
        return self.conclude() if verdict is Verdict.FINISHED else None

    def resize(self, image_tokens: int, context_length: int) -> Outcome | None:
        """Record how many tokens the images take, and replay the trace under the new limits."""
        self.inherited = self.trace.tokens if self.trace else ()
        self.image_tokens, self.trace = image_tokens, None
        return self.open(context_length)

    def located(self, outcome: Outcome) -> Outcome | None:
        """Fill in a stored outcome's `answer_start`. Return None if its text cannot show that."""
        if outcome.answer_start is not UNSET:
            return outcome
        if self.generation.opencompass_drops_markers and self.scored is None:
            return None
        thinking = self.generation.rules.thinking
        options = (option for option in thinking.alternatives if option.format.opens(outcome.text))
        found = thinking if thinking.opened_by_prompt else next(options, thinking)
        start = found.format.find_answer(outcome.text, found.opened_by_prompt)
        name = "" if start == 0 else found.format.name
        return replace(
            outcome, answer_start=start, ended_in_thinking=start is None, thinking_format=name
        )

    def reject(self, reason: FinishReason, problem: str) -> Outcome:
        return Outcome(
            self._never_blank(""), reason, 0, self.prompt_tokens, problem=problem, answer_start=0
        )

    def _never_blank(self, text: str) -> str:
        return UNANSWERED if self.media and not text.strip() else text

    def _truncate_middle(self, keep: int) -> None:
        self.prompt = self.prompt[: keep // 2] + self.prompt[keep // 2 - keep :]
        self._truncated = True
        self.scored = self.scored and min(self.scored, keep - 1)

    def request(self, request_id: int) -> Request:
        assert self.trace is not None
        done = len(self.trace.tokens)
        sampling = {**self.generation.sampling, "max_tokens": self.trace.limit - done}
        if minimum := self.generation.rules.min_tokens:
            sampling["min_tokens"] = max(0, min(minimum, self.trace.limit) - done)
        if sampling["temperature"] > 0:
            # A continued request restarts the random stream, so it needs a seed of its own.
            sampling["seed"] = derive_seed(self.seed, done)
        return Request(
            request_id, self.prompt + self.trace.tokens, sampling, self.scored, self.media
        )

    def interrupt(self) -> None:
        """Handle a request that ended early: discard the output if it cannot be continued."""
        if not self.continuable:
            self.trace = None

    def conclude(self) -> Outcome:
        assert self.trace is not None
        outcome = self.trace.outcome()
        at_output_limit = self.trace.limit == self.generation.output_limit
        return replace(
            outcome,
            text=self._never_blank(outcome.text),
            prompt_tokens=self.prompt_tokens,
            hit_window=outcome.finish_reason == "length" and not at_output_limit,
            prompt_truncated=self._truncated,
        )

    def conclude_scoring(self, logprob: float) -> Outcome:
        return Outcome(
            "",
            "stop",
            prompt_tokens=len(self.prompt),
            prompt_truncated=self._truncated,
            logprob=logprob,
            answer_start=0,
            scored_tokens=self.scored or 0,
        )

    def settle(self, outcome: Outcome) -> None:
        """Store the outcome, and free the prompt, images and trace."""
        self.outcome = outcome
        self.trace = self.media = None
        self.prompt = array("i")
