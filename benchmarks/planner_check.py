"""python -m benchmarks.planner_check: the planner's predictions beside figures from GPUs."""

from collections.abc import Iterator

from benchmarks.outputs import Traces, recorded_lengths
from benchmarks.results import recorded
from benchmarks.shapes import SHAPES, VOCABULARY
from benchmarks.stage_vision import model_config
from benchmarks.workloads import WORKLOADS
from opencompass_fastvllm.planning.choices import setup_for
from opencompass_fastvllm.planning.estimate import Setup, estimate
from opencompass_fastvllm.planning.gpus import find_gpu
from opencompass_fastvllm.planning.request import PlanRequest
from opencompass_fastvllm.planning.workloads import PRESETS, Part

# From vLLM 0.26 on its default settings. The times are the drop-in workload's two datasets, and
# the job that benchmarks.step_time ends with.
KV_TOKENS = {
    ("H200", "1.5B"): 4_639_504,
    ("H200", "7B"): 2_095_600,
    ("H200", "32B"): 263_072,
    ("H100", "1.5B"): 2_551_120,
}
H200_JOBS = [  # shape, recorded lengths, their divisor, seconds
    ("7B", ("r1_7b_aime25", "r1_1.5b_aime25"), 8, 23.8),
    ("7B", ("r1_32b_math", "qwq_math"), 8, 16.5),
    ("32B", ("qwq_aime25", "qwq_math"), 64, 10.9),
]
KEYS = (
    "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads",
    "num_key_value_heads",
)  # fmt: skip

Comparison = tuple[str, str, float, float]  # what, of which, predicted, measured


def setup(gpu: str, shape: str, **engine) -> Setup:
    config = dict(zip(KEYS, SHAPES[shape], strict=True), vocab_size=VOCABULARY)
    return setup_for(PlanRequest(config, find_gpu(gpu), 1, [], engine, extensible=False), 1, {})


def seconds(engine: Setup, prompt: int, lengths: list[int]) -> float:
    return estimate(engine, [Part("job", len(lengths), prompt, lengths)]).seconds


def comparisons() -> Iterator[Comparison]:
    for (gpu, shape), measured in KV_TOKENS.items():
        yield "KV tokens", f"{gpu} {shape}", setup(gpu, shape).kv_tokens, measured
    for shape, names, divisor, measured in H200_JOBS:
        lengths = [length // divisor for length in recorded_lengths(*names)]
        yield "seconds", f"H200 {shape}", seconds(setup("H200", shape), 128, lengths), measured
    yield from _as_on_l20s("kv-starved", "fastvllm", "fastvllm-equal-kv")
    yield from _as_on_l20s("fp8-weights", "fastvllm-fp8")
    yield from _as_on_l20s("fp8", "fastvllm-fp8-kv")
    yield from _vision()


def _as_on_l20s(name: str, *arms: str) -> Iterator[Comparison]:
    run = recorded(name)
    workload = WORKLOADS[run["workload"]](Traces(None, ""))  # these replay no traces
    lengths = [len(output) for dataset in workload.datasets.values() for output in dataset]
    for arm in arms:
        engine = setup("H100", workload.shape, **workload.arms[arm].engine)
        predicted = seconds(engine, workload.prompt_tokens, lengths)
        measured = run["arms"][arm]["generation_seconds"]
        yield "seconds", f"H100 {workload.shape} {arm}", predicted, measured


def _vision() -> Iterator[Comparison]:
    arm, which = recorded("vision")["arms"]["fastvllm"], "H100 VL-4B"
    request = PlanRequest(model_config("VL-4B"), find_gpu("H100"), 1, [], {}, extensible=False)
    engine = setup_for(request, 1, {})
    yield "KV tokens", which, engine.kv_tokens, arm["kv_tokens"]
    yield "seconds", which, estimate(engine, [PRESETS["images"]]).seconds, arm["generation_seconds"]


if __name__ == "__main__":
    for what, which, predicted, measured in comparisons():
        figures = f"{predicted:12,.1f} predicted{measured:14,.1f} measured"
        print(f"{what:10}{which:28}{figures}{predicted / measured - 1:+8.1%}")
