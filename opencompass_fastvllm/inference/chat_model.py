"""One model's settings, encoder and pool: prompts in, outcomes out."""

import threading
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from opencompass_fastvllm.checkpoints.tokenizer import decoder
from opencompass_fastvllm.digests import derive_seed, digest_tokens
from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.inference.dataset_run import DatasetRun, warn_of_problem
from opencompass_fastvllm.inference.encoders import load_encoder
from opencompass_fastvllm.inference.generation_specs import GenerationSpecs, Stops
from opencompass_fastvllm.inference.pools import pool_for
from opencompass_fastvllm.inference.sampling import checked, warn_of_surprises
from opencompass_fastvllm.inference.warnings import BudgetWatch
from opencompass_fastvllm.pool.pool import Pool
from opencompass_fastvllm.pool.sample import GenerationSpec, Sample
from opencompass_fastvllm.pool.source import Job, Source
from opencompass_fastvllm.progress.monitor import Monitor, monitor_for
from opencompass_fastvllm.prompts.encoder import Dialect, Prompt
from opencompass_fastvllm.prompts.inputs import Input, read_inputs
from opencompass_fastvllm.prompts.likelihood import Passage
from opencompass_fastvllm.replicas import installed
from opencompass_fastvllm.settings import identity
from opencompass_fastvllm.settings.layout import Layout
from opencompass_fastvllm.settings.model import ModelSettings
from opencompass_fastvllm.settings.offload import check_room_to_offload
from opencompass_fastvllm.settings.output_limits import OVERRIDE, OutputLimit, effective_limit
from opencompass_fastvllm.settings.reasoning import Reasoning
from opencompass_fastvllm.settings.sampling import Sampling
from opencompass_fastvllm.storage.journal import RecordKey
from opencompass_fastvllm.storage.run_folder import Placement
from opencompass_fastvllm.traces.outcome import Outcome

DIRECT = "generate()"


@dataclass(frozen=True)
class Call:
    """The settings of one `generate` call, before they are checked and merged."""

    kwargs: dict[str, Any]
    max_out_len: int | None
    stops: Stops
    # Called just before the samples join the pool.
    announce: Callable[[], None]


class Expected(NamedTuple):
    """The model and the datasets that a task is about to run."""

    model: ModelSettings  # from its config, which has the output limit too
    datasets: Sequence[Any]
    scores_prompts: bool


class ChatModel:
    def __init__(
        self,
        settings: ModelSettings,
        dialect: Dialect,
        expected: Expected | None,
        today: datetime | None,
    ) -> None:
        self.settings, layout = settings, settings.layout or Layout()
        is_local = not (settings.servers or layout.ray_address)
        if is_local:
            installed.require_vllm()
        installed.check_engine_kwargs(settings.engine)
        if is_local and not settings.tokenizer_only:
            check_room_to_offload(settings.engine, layout.replicas or 1)
        checked(settings.sampling)
        warn_of_surprises(settings.sampling)
        located = settings.locate()
        self.path, _, spec = located

        self.pool = pool_for(spec, layout, () if settings.tokenizer_only else settings.servers)
        self.files: dict[str, Any] = {}
        if not settings.tokenizer_only:
            if expected:  # its workers import vLLM while the tokenizer loads
                self.pool.expect_work()
            self.files = identity.of_files(settings)
            self.files |= {identity.SERVED: self.pool.served} if settings.servers else {}

        self.tokenizer, self.encoder = load_encoder(settings, located, dialect, today)
        self.specs = GenerationSpecs(settings, self.encoder, decoder(self.tokenizer))
        self._asked: Counter[str] = Counter()
        self._asking = threading.Lock()

        if expected:
            self.pool.tuner.expect(expected.model, expected.datasets)
        if expected and expected.scores_prompts:
            self.pool.prepare_for_scoring()

    def monitor(self, placement: Placement, invocation: str) -> Monitor:
        found = monitor_for(self.pool.opened, placement, invocation)
        found.describe_engine = weakref.WeakMethod(self.pool.describe)  # it must not keep it alive
        return found

    def for_dataset(
        self, run: DatasetRun, rows: Sequence[str], prompts: Sequence[Prompt], call: Call
    ) -> list[Outcome]:
        sampling, placement = checked(call.kwargs), run.placement
        override = self.settings.output_limit_override
        output_limit = effective_limit(
            override, call.kwargs, call.max_out_len, placement.model_output_limit
        )
        if placement.is_judge and output_limit.tokens == call.max_out_len:
            output_limit = OutputLimit(output_limit.tokens, "judge_cfg's max_out_len", "Raise it")
        self.settings.reasoning.warn_of_unused_patterns(placement.configured_abbrs)
        reasoning = self.settings.reasoning.for_dataset(placement.dataset)
        generation = self.specs.make(sampling, reasoning, output_limit.tokens, call.stops)
        deciding = identity.of_samples(
            self.settings, sampling, reasoning, generation.rules, output_limit.tokens
        )
        settings_id = run.declare(
            self.pool.identity | deciding, output_limit, generation.rules.thinking
        )

        seed_parts = identity.base_seed(self.settings, sampling), placement.dataset
        names = [f"Row {row} of {placement.dataset}" for row in rows]
        inputs, samples = self._read(prompts, names, reasoning, False), []
        for row, item in zip(rows, inputs, strict=True):
            for copy in range(sampling.sequences):
                name = f"{row}#{copy}" if copy else row
                samples.append(
                    _sample(item, name, settings_id, generation, derive_seed(*seed_parts, name))
                )
        run.restore(samples)
        for sample, prompt in zip(samples[:: sampling.sequences], prompts, strict=True):
            run.adopt(sample, prompt, lambda text: len(self.encoder.tokenize(text)))
        if inputs:
            waiting = sum(sample.outcome is None for sample in samples)
            self.pool.tuner.see(run.source.name, inputs[0], generation, waiting)
        del inputs  # a finished sample lets go of its prompt and images
        outcomes = _run(run.pool, Job(run.source, samples), call)
        _refuse_a_common_fault(outcomes)
        return outcomes

    def direct(self, prompts: Sequence[Prompt], call: Call) -> list[Outcome]:
        """Generate outside any dataset. A seed comes from the prompt and how often it was asked."""
        sampling, reasoning = checked(call.kwargs), self.settings.reasoning.for_dataset(None)
        output_limit = effective_limit(
            self.settings.output_limit_override, call.kwargs, call.max_out_len, None
        )
        generation = self.specs.make(sampling, reasoning, output_limit.tokens, call.stops)
        watch = BudgetWatch(DIRECT, generation.rules.thinking, output_limit.tokens)
        samples = []
        names = [f"Prompt {row}" for row in range(len(prompts))]
        for row, item in enumerate(self._read(prompts, names, reasoning, True)):
            for _ in range(sampling.sequences):
                with self._asking:
                    self._asked[item.digest] += 1
                    asked = self._asked[item.digest]
                seed = derive_seed(identity.base_seed(self.settings, sampling), item.digest, asked)
                samples.append(_sample(item, str(row), "", generation, seed))
        outcomes = _run(self.pool.opened, Job(_unjournalled(), samples), call)
        for outcome in outcomes:
            if not outcome.problem:
                watch.see(outcome)
        watch.conclude()
        return outcomes

    def likelihoods(
        self, run: DatasetRun | None, rows: Sequence[str], passages: Sequence[Passage], call: Call
    ) -> list[Outcome]:
        """Score passages. Sampling settings, stop strings and the loop detector do not apply."""
        generation = self.specs.make(Sampling.parse({}), Reasoning(on_loop="off"), 1, Stops())
        deciding = {**self.pool.identity, "truncate_prompts": self.settings.truncate_prompts}
        output_limit = OutputLimit(1, OVERRIDE, "")
        settings_id = run.declare(deciding, output_limit, generation.rules.thinking) if run else ""
        samples = []
        for row, (tokens, scored) in zip(rows, passages, strict=True):
            key = RecordKey(row, f"{digest_tokens(tokens)}-{scored}", settings_id)
            samples.append(Sample(key, tokens, generation, seed=0, scored=scored))
        if run:
            run.restore(samples)
            return _run(run.pool, Job(run.source, samples), call)
        self.pool.prepare_for_scoring()
        return _run(self.pool.opened, Job(_unjournalled(), samples), call)

    def _read(
        self, prompts: Sequence[Prompt], names: Sequence[str], reasoning: Reasoning, strict: bool
    ) -> list[Input]:
        inputs = read_inputs(self.encoder, prompts, names, strict)
        if self.pool.served and reasoning.forces_answers and any(item.media for item in inputs):
            raise ConfigError(
                "A server cannot continue an output that follows an image, so no answer can be "
                "forced. Drop the budget and on_loop='answer' for this dataset, or drop servers."
            )
        return inputs


def _sample(
    item: Input, row: str, settings_id: str, generation: GenerationSpec, seed: int
) -> Sample:
    key = RecordKey(row, item.digest, settings_id)
    return Sample(key, item.tokens, generation, seed, media=item.media, problem=item.problem)


def _refuse_a_common_fault(outcomes: Sequence[Outcome]) -> None:
    """Raise if every row was rejected for one reason, since a score of 0 would mislead."""
    problems = {
        outcome.problem if outcome.finish_reason == "bad_input" else "" for outcome in outcomes
    }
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
