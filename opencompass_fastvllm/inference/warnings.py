"""Warns, while a run goes, of what may lower its score."""

import contextlib
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.grading.grader import Answer
from opencompass_fastvllm.planning import fp8_cache, gpus
from opencompass_fastvllm.planning.shapes import read_config
from opencompass_fastvllm.planning.words import UNREADABLE_ADVICE
from opencompass_fastvllm.settings.engine import EngineSpec
from opencompass_fastvllm.settings.output_limits import OVERRIDE, OutputLimit
from opencompass_fastvllm.traces.outcome import Outcome
from opencompass_fastvllm.traces.thinking import Thinking

log = logging.getLogger(__name__)
EARLY_OUTPUTS = 8
OUTPUTS_READ = 64

# Takes a row's index among those that the task was given, and an answer to it.
CanRead = Callable[[int, Answer], bool]


def warn_of_fp8_cache(spec: EngineSpec, on_this_machine: bool) -> None:
    if not fp8_cache.is_asked_for(spec.kwargs):
        return
    config = {}
    with contextlib.suppress(ConfigError):  # a GGUF file has no config.json
        config = read_config(spec.path, spec.kwargs.get("revision"))
    gpu = next(iter(gpus.local_gpus()), None) if on_this_machine else None
    for caution in fp8_cache.cautions(config, gpu, spec.kwargs):
        log.warning("%s", caution)


class OutputLimitWatch:
    """Warns of an output limit that truncates outputs, before, during and after one dataset."""

    def __init__(self, dataset: str, output_limit: OutputLimit, model_limit: int | None) -> None:
        self.output_limit = output_limit
        self._dataset = dataset
        self._seen = self._hit_limit = self._hit_context = self._context_length = 0
        self._warned = False
        if (
            output_limit.setting != OVERRIDE
            and output_limit.tokens
            and model_limit
            and output_limit.tokens < model_limit
        ):
            log.warning(
                "%s: outputs will stop at %d tokens, because %s overrides the model's "
                "max_out_len=%d. %s to allow more.",
                *(dataset, output_limit.tokens, output_limit, model_limit, output_limit.fix),
            )

    def see(self, outcome: Outcome) -> None:
        self._seen += 1
        if outcome.looping_at_limit:  # a higher limit would only let it loop for longer
            return
        if outcome.hit_window:
            self._hit_context += 1
            self._context_length = outcome.prompt_tokens + outcome.output_tokens
        elif outcome.finish_reason == "length":
            self._hit_limit += 1
        most = 2 * (self._hit_limit + self._hit_context) > self._seen
        if most and self._seen >= EARLY_OUTPUTS and not self._warned:
            self._warned = True
            self._warn(f"the first {self._seen}")

    def conclude(self) -> None:
        self._warn(str(self._seen))

    def _warn(self, among: str) -> None:
        context = OutputLimit(
            self._context_length, "the context length, model_kwargs max_model_len", "Raise it"
        )
        for count, output_limit in (
            (self._hit_limit, self.output_limit),
            (self._hit_context, context),
        ):
            if count:
                log.warning(
                    "%s: %d of %s outputs were cut off by %s, which can lower the score. "
                    "%s to allow more.",
                    *(self._dataset, count, among, output_limit, output_limit.fix),
                )


class MarkerWatch:
    """Warns of outputs that have the thinking's end marker but not its start marker."""

    def __init__(self, dataset: str, thinking: Thinking) -> None:
        self._dataset = dataset
        self._marker = thinking.format.end
        self._count = 0

    def see(self, outcome: Outcome) -> None:
        self._count += outcome.answer_start == 0 and self._marker in outcome.text

    def conclude(self) -> None:
        if self._count:
            log.warning(
                "%s: %d outputs have %s but never open their thinking, so they are all answer. If "
                "the model thinks without a start marker, end its chat template with that marker.",
                *(self._dataset, self._count, self._marker),
            )


class BudgetWatch:
    """Warns of a thinking budget that exceeds the output limit, or that has no effect."""

    def __init__(self, dataset: str, thinking: Thinking, output_limit: int | None) -> None:
        self._dataset = dataset
        self._marker = thinking.format.start
        self._watching = thinking.budget is not None
        self._seen = 0
        budget = thinking.budget if isinstance(thinking.budget, int) else 0
        needed = budget + len(thinking.closing) + (thinking.answer_tokens or 1)
        if self._watching and output_limit and needed > output_limit:
            log.warning(
                "%s: the thinking budget, its closing phrase and the answer need %d tokens, but "
                "the output limit is %d, so they get less. Set max_out_len_override=%d or more.",
                *(dataset, needed, output_limit, needed),
            )

    def see(self, outcome: Outcome) -> None:
        self._seen += 1
        self._watching &= outcome.thinking_tokens is None
        if self._seen == EARLY_OUTPUTS:
            self.conclude()

    def conclude(self) -> None:
        if self._watching and self._seen:
            self._watching = False
            log.warning(
                "%s: a thinking budget is set, but none of %d outputs thinks: neither the chat "
                "template nor the model opens %r. Check enable_thinking, or set start_marker and "
                "end_marker in reasoning.",
                *(self._dataset, self._seen, self._marker),
            )


class AnswerWatch:
    """Warns when no answer can be read in most of a dataset's first outputs.

    Reading takes too long for the pool's thread, so it has a thread of its own.
    """

    def __init__(self, dataset: str, can_read: CanRead) -> None:
        self._dataset, self._can_read = dataset, can_read
        self._thread = ThreadPoolExecutor(1)
        self._submitted = self._seen = self._unread = 0
        self._warned = False

    def see(self, index: int, outcome: Outcome) -> None:
        is_cut = outcome.ending == "length" and not outcome.looped  # OutputLimitWatch has those
        if not is_cut and self._submitted < OUTPUTS_READ:
            self._submitted += 1
            # The future keeps any error. Scoring will meet the same one, and report it.
            with contextlib.suppress(RuntimeError):  # the dataset was interrupted meanwhile
                self._thread.submit(self._read, index, outcome)

    def close(self, interrupted: bool) -> None:
        self._thread.shutdown(wait=not interrupted, cancel_futures=interrupted)

    def _read(self, index: int, outcome: Outcome) -> None:
        if self._warned:
            return
        text = "" if outcome.answer_start is None else outcome.text[outcome.answer_start or 0 :]
        is_read = self._can_read(index, Answer(text, outcome.ending == "stop"))
        self._seen += 1
        self._unread += not is_read
        if not is_read and self._seen >= EARLY_OUTPUTS and 2 * self._unread > self._seen:
            self._warned = True
            log.warning(
                "%s: no answer can be read in %d of the first %d finished outputs, so they will "
                "score as wrong. One ends with %r. %s",
                *(self._dataset, self._unread, self._seen, outcome.text[-80:], UNREADABLE_ADVICE),
            )
