"""The workload `whole-run`: real QwQ traces, replayed whole with the KV cache of two L20s."""

from typing import Any

from tokenizers.decoders import DecodeStream

from benchmarks.outputs import Traces
from benchmarks.stage import model_config
from benchmarks.workloads import CAP, OURS, Arm, RealTokens, Workload
from opencompass_fastvllm.fidelity.questions import QUESTIONS
from opencompass_fastvllm.planning.choices import setup_for
from opencompass_fastvllm.planning.gpus import find_gpu
from opencompass_fastvllm.planning.plan import plan_layout
from opencompass_fastvllm.planning.request import PlanRequest
from opencompass_fastvllm.planning.shapes import shape_of
from opencompass_fastvllm.planning.workloads import PRESETS

NAME, SHAPE, SAMPLES = "whole-run", "32B-12-layers", 36
PROMPT_TOKENS = 128  # the most; the traces come without their questions, so others stand in


def arms() -> dict[str, Arm]:
    """Return the arms, with the planner's settings and KV tokens for QwQ on two L20s."""
    given = dict(max_model_len=CAP + PROMPT_TOKENS)
    request = PlanRequest(model_config("32B"), find_gpu("L20"), 2, [PRESETS["aime"]], given)
    stock, ours = setup_for(request, 2, {}), plan_layout(request, 2)
    fast = OURS.on(**ours.chosen, **_kv_of(ours.setup.kv_tokens, ours.chosen))
    return {
        "stock": Arm("stock", 64).on(**_kv_of(stock.kv_tokens, {})),
        "fastvllm": fast,
        "fastvllm-offload": fast.on(offload_kv_gib=8),
    }


def _kv_of(tokens: int, engine: dict[str, Any]) -> dict[str, int]:
    token_bytes = int(shape_of(model_config(SHAPE), engine).kv_bytes())
    return dict(kv_cache_memory_bytes=tokens * token_bytes)


def whole_run(traces: Traces) -> Workload:
    tokenizer, outputs = traces.real_tokenizer(), traces.longest_of_qwq(SAMPLES)

    def pieces(tokens: list[int]) -> list[str]:
        stream = DecodeStream(skip_special_tokens=True)
        return [stream.step(tokenizer, token) or "" for token in tokens]

    real = RealTokens(tokenizer, list(QUESTIONS[:SAMPLES]), outputs)
    datasets = {"qwq": list(map(pieces, outputs))}
    return Workload(SHAPE, datasets, CAP, arms(), PROMPT_TOKENS, real_tokens=real)
