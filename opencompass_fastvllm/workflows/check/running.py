"""Runs a check: first the engine that a run would use, and then plain vLLM."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from opencompass_fastvllm import credentials
from opencompass_fastvllm.checkpoints import hubs
from opencompass_fastvllm.fidelity import verdict
from opencompass_fastvllm.fidelity.distance import distance
from opencompass_fastvllm.fidelity.outputs import CheckedOutput, DecodingSpeed
from opencompass_fastvllm.fidelity.sampler import MODELLED, sampler_fit
from opencompass_fastvllm.fidelity.verdict import EngineFigures
from opencompass_fastvllm.inference.encoders import load_encoder
from opencompass_fastvllm.inference.sampling import checked
from opencompass_fastvllm.planning.shapes import read_config
from opencompass_fastvllm.prompts.encoder import Dialect
from opencompass_fastvllm.replicas import installed
from opencompass_fastvllm.replicas.launch import launch_ahead
from opencompass_fastvllm.replicas.protocol import SelfTest
from opencompass_fastvllm.settings.engine import EngineSpec
from opencompass_fastvllm.settings.extensions import ours_among
from opencompass_fastvllm.settings.model import ModelSettings
from opencompass_fastvllm.settings.offload import check_room_to_offload
from opencompass_fastvllm.settings.values import jsonable
from opencompass_fastvllm.workflows.check import engines
from opencompass_fastvllm.workflows.check.engines import LOSSY_KWARGS, TOP_TOKENS, RunningEngine
from opencompass_fastvllm.workflows.check.prompts import Prompts
from opencompass_fastvllm.workflows.evaluation.model import Notify, context_length_of

# About as many as run at once when the KV cache is the bottleneck.
SEQUENCES_AT_ONCE = 16
LOSSLESS = (None, "auto", "bfloat16")
ONE_QUESTION = Dialect(lambda text: [{"role": "user", "content": text}], lambda *_: "")


@dataclass(frozen=True)
class Check:
    ours: EngineFigures
    plain: EngineFigures
    context: int  # the sequence length at which they were timed
    self_test: SelfTest | None
    lossy: dict[str, Any]  # the user's settings that are expected to change the outputs
    is_quantised: bool  # the checkpoint itself is, so plain vLLM runs it quantised too

    @property
    def problems(self) -> list[str]:
        found = verdict.problems(self.ours, self.plain, self.is_quantised)
        if self.self_test and self.self_test.problem:
            found.append(f"The engine's self-test failed: {self.self_test.problem}.")
        return found


@dataclass(frozen=True)
class _Generated:
    outputs: list[CheckedOutput]
    draft_tokens: int
    speed: DecodingSpeed
    kv_tokens: int


def run_check(model: Mapping[str, Any], tokens: int, context: int, notify: Notify) -> Check:
    """Check the model that the config entry `model` describes. Its layout may be left unset."""
    given = model["model_kwargs"]
    with hubs.signed_in(given.get("hf_token")):
        laid_out = engines.with_a_layout(model, notify)
        launch_ahead({})  # the worker imports vLLM while this process does
        settings = ModelSettings.parse(laid_out)
        installed.require_vllm()
        installed.check_engine_kwargs(settings.engine)
        check_room_to_offload(settings.engine, replicas=1)
        sampling = _sampling_to_check(settings, notify)
        tokenizer, encoder = load_encoder(settings, settings.locate(), ONE_QUESTION, None)
        spec = engines.spec_of(laid_out, tuned=True)
        config = read_config(settings.path, settings.revision)
        context_length = context_length_of(config, dict(spec.kwargs))
        prompts = Prompts(encoder.encode, sampling, tokens, context, context_length)
        ranks = spec.kwargs.get(engines.TENSOR_PARALLEL, 1)
        plain_model = engines.plain_model(model, ranks, prompts.length_needed)
        plain_spec = engines.spec_of(plain_model, tuned=False)

    notify("1 of 2: starting the engine that a run would use")
    with engines.running("The engine that a run would use", spec) as engine:
        self_test = engine.call("self_test:run") if ours_among(spec.kwargs) else None
        launch_ahead({})
        ours = _generate(engine, prompts, notify, is_first=True)
    notify("2 of 2: starting plain vLLM")
    with engines.running("Plain vLLM", plain_spec) as engine:
        plain = _generate(engine, prompts, notify, is_first=False)
        notify("prefilling both engines' tokens in plain vLLM")
        read = [engine.call("probes:read", generated.outputs) for generated in (ours, plain)]

    def figures(
        spec: EngineSpec, made: _Generated, reference: Sequence[CheckedOutput]
    ) -> EngineFigures:
        return EngineFigures(
            jsonable(credentials.masked(spec.kwargs)),
            sum(len(output.tokens) for output in made.outputs),
            made.draft_tokens,
            sampler_fit(made.outputs, sampling, len(tokenizer)),
            distance(made.outputs, reference),
            made.speed,
            made.kv_tokens,
        )

    lossy = {name: given[name] for name in LOSSY_KWARGS if given.get(name) not in LOSSLESS}
    compared = figures(spec, ours, read[0]), figures(plain_spec, plain, read[1])
    return Check(*compared, prompts.context, self_test, lossy, "quantization_config" in config)


def _sampling_to_check(settings: ModelSettings, notify: Notify) -> dict[str, Any]:
    sampling = checked(settings.sampling).for_engine
    if left_out := sorted(sampling.keys() - set(MODELLED)):
        notify(f"not checked: {', '.join(left_out)}, whose effect log-probabilities cannot show")
    return {name: value for name, value in sampling.items() if name in MODELLED}


def _generate(
    engine: RunningEngine, prompts: Prompts, notify: Notify, is_first: bool
) -> _Generated:
    notify("generating")
    outputs = engine.call("probes:generate", prompts.short(), TOP_TOKENS, SEQUENCES_AT_ONCE)
    if is_first:  # so that both engines get the same prompts
        prompts.fill_with(outputs)
    outputs += engine.call("probes:generate", prompts.long(), TOP_TOKENS, SEQUENCES_AT_ONCE)
    draft_tokens = engine.call("probes:draft_tokens")
    timed = prompts.timed(engine.capacity)
    notify(f"timing {len(timed)} sequences of {prompts.context:,} tokens")
    speed = engine.call("probes:decoding_speed", timed)
    return _Generated(outputs, draft_tokens, speed, engine.capacity.kv_tokens)
