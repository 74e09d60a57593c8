"""Prompts in, outcomes out: builds samples and runs them in the pool."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from opencompass_fastvllm.core.digests import derive_seed, digest_tokens
from opencompass_fastvllm.core.formats import Format
from opencompass_fastvllm.core.journal import RecordKey
from opencompass_fastvllm.core.lexicon import Lexicon
from opencompass_fastvllm.core.outcome import Outcome
from opencompass_fastvllm.core.pool import Pool
from opencompass_fastvllm.core.sample import Recipe, Sample
from opencompass_fastvllm.core.source import Job, Source
from opencompass_fastvllm.core.text import Decode, Needles, is_special, keeping
from opencompass_fastvllm.core.trace import TraceRules
from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.plugin import generation
from opencompass_fastvllm.plugin.caps import OVERRIDE, Cap, winning_cap
from opencompass_fastvllm.plugin.dataset_run import DatasetRun, warn_of_problem
from opencompass_fastvllm.plugin.engines import Engines
from opencompass_fastvllm.plugin.inputs import Input, read_inputs
from opencompass_fastvllm.plugin.options import jsonable
from opencompass_fastvllm.plugin.placement import configured_abbrs
from opencompass_fastvllm.plugin.prompts import Prompt, PromptEncoder
from opencompass_fastvllm.plugin.reasoning import BudgetWatch, Reasoning, ReasoningOption
from opencompass_fastvllm.plugin.scoring import Passage

DIRECT = "generate()"


@dataclass(frozen=True)
class Call:
    """The settings of one `generate` call, before they are checked and merged."""

    kwargs: dict[str, Any]
    max_out_len: int | None
    model_stops: Sequence[str]
    dataset_stops: Sequence[str]
    # Called just before the samples join the pool.
    announce: Callable[[], None]


@dataclass(eq=False)
class Generator:
    engines: Engines
    encoder: PromptEncoder
    decode: Decode
    cap_override: int | None
    truncate_prompts: bool
    reasoning: ReasoningOption
    _asked: Counter[str] = field(default_factory=Counter, init=False)
    _asking: threading.Lock = field(default_factory=threading.Lock, init=False)

    @cached_property
    def _lexicon(self) -> Lexicon:
        return Lexicon(self.decode)

    def for_dataset(
        self, run: DatasetRun, rows: Sequence[str], prompts: Sequence[Prompt], call: Call
    ) -> list[Outcome]:
        parsed = generation.parse(call.kwargs)
        model_cap = run.placement.model_cap
        cap = winning_cap(self.cap_override, call.kwargs, call.max_out_len, model_cap)
        if run.placement.is_judge and cap.tokens == call.max_out_len:
            cap = Cap(cap.tokens, "judge_cfg's max_out_len", "Raise it")
        self.reasoning.warn_of_unused_patterns(configured_abbrs(run.placement.run_dir))
        reasoning = self.reasoning.for_dataset(run.placement.dataset)
        recipe = self._recipe(parsed, cap, call, reasoning)
        settings = self._settings(parsed, recipe) | reasoning.settings()
        settings_id = run.declare(settings, cap, recipe.rules.thinking)
        samples = []
        seed_name = run.placement.dataset.rpartition("/")[2]  # seeds never change
        names = [f"Row {row} of {run.placement.dataset}" for row in rows]
        for row, item in zip(rows, self._read(prompts, names, reasoning, False), strict=True):
            for copy in range(parsed.sequences):
                name = f"{row}#{copy}" if copy else row
                seed = derive_seed(self._base_seed(parsed), seed_name, name)
                samples.append(item.sample(name, settings_id, recipe, seed))
        run.restore(samples)
        for sample, prompt in zip(samples[:: parsed.sequences], prompts, strict=True):
            run.adopt(sample, prompt, lambda text: len(self.encoder.tokenize(text)))
        if self.engines.tuner:
            whole = bool(rows) and ":" not in rows[0]  # and not one turn of a conversation
            self.engines.tuner.see(run.source.name, samples, whole)
        outcomes = _run(run.pool, Job(run.source, samples), call)
        _refuse_a_common_fault(outcomes)
        return outcomes

    def direct(self, prompts: Sequence[Prompt], call: Call) -> list[Outcome]:
        """With no dataset, a sample is known by its prompt and how often that was asked."""
        parsed = generation.parse(call.kwargs)
        cap = winning_cap(self.cap_override, call.kwargs, call.max_out_len, None)
        reasoning = self.reasoning.for_dataset(None)
        recipe = self._recipe(parsed, cap, call, reasoning)
        watch = BudgetWatch(DIRECT, recipe.rules.thinking, cap.tokens)
        samples = []
        names = [f"Prompt {row}" for row in range(len(prompts))]
        for row, item in enumerate(self._read(prompts, names, reasoning, True)):
            for _ in range(parsed.sequences):
                with self._asking:
                    self._asked[item.digest] += 1
                    asked = self._asked[item.digest]
                seed = derive_seed(self._base_seed(parsed), item.digest, asked)
                samples.append(item.sample(str(row), "", recipe, seed))
        outcomes = _run(self.engines.pool, Job(_unjournalled(), samples), call)
        for outcome in outcomes:
            if not outcome.problem:
                watch.see(outcome)
        watch.conclude()
        return outcomes

    def score(
        self, run: DatasetRun | None, rows: Sequence[str], passages: Sequence[Passage], call: Call
    ) -> list[Outcome]:
        """Sampling settings, stop strings and the guard have no bearing on a score."""
        cap, plain = Cap(1, OVERRIDE, ""), Reasoning(on_loop="off")
        recipe = self._recipe(generation.parse({}), cap, call, plain)
        settings = {**self.engines.identity, "truncate_prompts": self.truncate_prompts}
        settings_id = run.declare(settings, cap, recipe.rules.thinking) if run else ""
        samples = []
        for row, (tokens, scored) in zip(rows, passages, strict=True):
            key = RecordKey(row, f"{digest_tokens(tokens)}-{scored}", settings_id)
            samples.append(Sample(key, tokens, recipe, seed=0, scored=scored))
        if run:
            run.restore(samples)
            return _run(run.pool, Job(run.source, samples), call)
        self.engines.prepare_for_scoring()
        return _run(self.engines.pool, Job(_unjournalled(), samples), call)

    def _read(
        self, prompts: Sequence[Prompt], names: Sequence[str], reasoning: Reasoning, strict: bool
    ) -> list[Input]:
        inputs = read_inputs(self.encoder, prompts, names, strict)
        if self.engines.served and reasoning.forces_answers and any(it.media for it in inputs):
            raise ConfigError(
                "A server cannot continue an output that follows an image, so no answer can be "
                "forced. Drop the budget and on_loop='answer' for this dataset, or drop servers."
            )
        return inputs

    def _base_seed(self, parsed: generation.Generation) -> int:
        engine_seed: int = self.engines.spec.kwargs.get("seed") or 0
        return engine_seed if parsed.seed in (None, -1) else int(parsed.seed or 0)

    def _recipe(
        self, parsed: generation.Generation, cap: Cap, call: Call, reasoning: Reasoning
    ) -> Recipe:
        stops, answer_stops = {*call.model_stops}, {*call.dataset_stops}
        if parsed.stop is not None:  # as in stock, it replaces every other stop string
            stops, answer_stops = {*parsed.stop}, set()
        if reasoning.stop_in_thinking:
            stops |= answer_stops
        thinking = reasoning.thinking(self.encoder)
        markers = self._special_markers(thinking.format)
        skip_special = parsed.skip_special_tokens
        if skip_special is None:
            skip_special = not (markers and reasoning.forces_answers)
        turned_off = thinking.format.end in self.encoder.answer_cue()
        rules = TraceRules(
            decode=self.decode if parsed.skip_special_tokens else keeping(markers, self.decode),
            lexicon=self._lexicon,
            thinking=thinking,
            stops=Needles(sorted(stops - {""})),
            answer_stops=Needles(sorted(answer_stops - stops - {""})),
            on_loop=reasoning.on_loop,
            min_tokens=parsed.min_tokens,
            skip_special_tokens=skip_special,
            keep_stop_text=parsed.keep_stop_text,
        )
        return Recipe(
            parsed.sampling,
            rules,
            cap.tokens,
            self.truncate_prompts,
            continues_images=not self.engines.served,
            stock_drops_markers=bool(markers) and skip_special and not turned_off,
        )

    def recipe_for(self, dataset: str, kwargs: dict[str, Any]) -> Recipe:
        """Without its cap and stop strings."""
        call, cap = Call(kwargs, None, (), (), lambda: None), Cap(None, OVERRIDE, "")
        return self._recipe(
            generation.parse(kwargs), cap, call, self.reasoning.for_dataset(dataset)
        )

    def _special_markers(self, way: Format) -> set[int]:
        tokens = self.encoder.tokenize(f"{way.start}\n{way.end}\n{way.closing}")
        return {token for token in tokens if is_special(self.decode, token)}

    def _settings(self, parsed: generation.Generation, recipe: Recipe) -> dict[str, Any]:
        """Everything but the prompt that decides a sample's text."""
        rules = recipe.rules
        return jsonable(
            {
                **self.engines.identity,
                **parsed.sampling,
                "seed": self._base_seed(parsed),
                "max_tokens": recipe.cap,
                "min_tokens": rules.min_tokens,
                "stop": rules.stops.strings,
                "stop_in_answer": rules.answer_stops.strings,
                "skip_special_tokens": rules.skip_special_tokens,
                "include_stop_str_in_output": rules.keep_stop_text,
                "truncate_prompts": recipe.truncate_prompts,
            }
        )


def _refuse_a_common_fault(outcomes: Sequence[Outcome]) -> None:
    """It lies in the set-up, and not in the rows, so a score of 0 would mislead."""
    problems = {it.problem if it.finish_reason == "bad_input" else "" for it in outcomes}
    if len(outcomes) > 1 and len(problems) == 1 and (problem := problems.pop()):
        raise ConfigError(f"Every row was refused for one reason: {problem}")


def _unjournalled() -> Source:
    def warn(sample: Sample, outcome: Outcome) -> None:
        if outcome.problem:
            warn_of_problem(DIRECT, sample, outcome)

    return Source(DIRECT, on_outcome=warn)


def _run(pool: Pool, job: Job, call: Call) -> list[Outcome]:
    call.announce()
    pool.run(job)
    outcomes = [sample.outcome for sample in job.samples if sample.outcome]
    assert len(outcomes) == len(job.samples)
    return outcomes
