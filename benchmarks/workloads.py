"""What each benchmark generates, on which model shape, and the arms that it compares."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

from tokenizers import Tokenizer

from benchmarks.outputs import Output, Traces, jittered, made_up_outputs, recorded_lengths
from opencompass_fastvllm.planning.choices import BLOCK_TOKENS
from opencompass_fastvllm.planning.plan import FP8_KV, FP8_WEIGHTS
from opencompass_fastvllm.replicas.installed import takes_extensions
from opencompass_fastvllm.settings.extensions import OUR_DRAFTS

CAP = 32768
SAMPLED = dict(temperature=0.6, top_p=0.95)
# KV tokens of QwQ-32B on two L20s. All but the first are the planner's kind of estimate.
L20_KV = dict(stock=70_000, ours=88_000, fp8=195_000, fp8_kv=390_000)
L20_DIVISOR = 16


@dataclass(frozen=True)
class Arm:
    kind: Literal["stock", "bare", "fastvllm"]
    batch_size: int = 16
    engine: dict[str, Any] = field(default_factory=dict)
    # If set, the datasets are pooled, with these options for the partitioner.
    partitioner: dict[str, Any] | None = None

    def on(self, **engine: Any) -> "Arm":
        return replace(self, engine=self.engine | engine)

    def with_kv(self, tokens: int) -> "Arm":
        return self.on(block_size=BLOCK_TOKENS, num_gpu_blocks_override=tokens // BLOCK_TOKENS)

    def as_on_l20s(self, memory: str) -> "Arm":
        return self.with_kv(L20_KV[memory] // L20_DIVISOR)


STOCK, BARE, OURS = Arm("stock"), Arm("bare"), Arm("fastvllm", partitioner=dict(num_worker=1))


@dataclass(frozen=True)
class RealTokens:
    """A dataset whose outputs keep the token ids of a real tokenizer, which a drafter needs."""

    tokenizer: Tokenizer
    questions: list[str]
    outputs: list[list[int]]


@dataclass(frozen=True)
class Workload:
    shape: str
    datasets: dict[str, list[Output]]
    cap: int
    arms: dict[str, Arm]
    prompt_tokens: int = 128
    sampling: dict[str, Any] = field(default_factory=SAMPLED.copy)
    # The rows, by dataset, that never ended by themselves. Only these may be cut as loops.
    runaway: frozenset[tuple[str, int]] = frozenset()
    # If set, each prompt also has an image, and the outputs give only their length.
    image_tokens: int = 0
    window_is_given: bool = True
    real_tokens: RealTokens | None = None

    def for_a_cpu(self, cap: int) -> "Workload":
        """Shrink the workload to check the harness without a GPU. Its times mean nothing."""
        cap, arms = min(cap, self.cap), {}
        for name, arm in self.arms.items():
            kept = {key: value for key, value in arm.engine.items() if value != "fp8"}
            arms[name] = replace(arm, engine=kept).on(dtype="float32", enforce_eager=True)
        datasets = {
            name: [output[:cap] for output in outputs[:4]]
            for name, outputs in list(self.datasets.items())[:2]
        }
        return replace(self, shape="tiny", datasets=datasets, cap=cap, arms=arms)


def drop_in(_: Traces, **sampling: float) -> Workload:
    """Only `type=` differs between the arms, so datasets still run one after another."""
    datasets = {
        "aime": made_up_outputs(recorded_lengths("r1_7b_aime25", "r1_1.5b_aime25"), 8),
        "math": made_up_outputs(recorded_lengths("r1_32b_math", "qwq_math"), 8),
    }
    arms = {"stock": STOCK, "fastvllm": Arm("fastvllm")}
    return Workload("7B", datasets, CAP // 8, arms, sampling=sampling)


def suite(_: Traces) -> Workload:
    names = ("r1_7b_aime25", "r1_1.5b_aime25", "r1_32b_math", "qwq_math", "r1_32b_gsm8k")
    datasets = {name: made_up_outputs(recorded_lengths(name), 8) for name in names}
    whole = Arm("stock", batch_size=32768)
    arms = {"stock": STOCK, "stock-whole": whole, "bare-vllm": BARE, "fastvllm": OURS}
    if takes_extensions():
        arms["fastvllm"] = OURS.on(speculative_config=None)
        arms["fastvllm-drafts"] = OURS.on(speculative_config=OUR_DRAFTS)
    return Workload("7B", datasets, CAP // 8, arms)


def l20_lengths(repeats: int) -> dict[str, list[int]]:
    recorded = recorded_lengths("qwq_aime25")
    return {
        f"aime-{repeat}": [length // L20_DIVISOR for length in jittered(recorded, CAP, repeat)]
        for repeat in range(repeats)
    }


def _as_on_l20s(shape: str, datasets: dict[str, list[Output]], ours: dict[str, Arm]) -> Workload:
    arms = {"stock": Arm("stock", batch_size=64).as_on_l20s("stock"), **ours}
    return Workload(shape, datasets, CAP // L20_DIVISOR, arms, 128 // L20_DIVISOR)


def kv_starved(_: Traces) -> Workload:
    datasets = {name: made_up_outputs(lengths, 1) for name, lengths in l20_lengths(8).items()}
    ours = {"fastvllm": OURS.as_on_l20s("ours"), "fastvllm-equal-kv": OURS.as_on_l20s("stock")}
    return _as_on_l20s("1.5B", datasets, ours)


def fp8(_: Traces) -> Workload:
    """Use two repeats, since VLLMwithChatTemplate would take 20 minutes over eight."""
    datasets = {name: made_up_outputs(lengths, 1) for name, lengths in l20_lengths(2).items()}
    ours = {
        "fastvllm-fp8": OURS.as_on_l20s("fp8").on(**FP8_WEIGHTS),
        "fastvllm-fp8-kv": OURS.as_on_l20s("fp8_kv").on(**FP8_WEIGHTS, **FP8_KV),
    }
    return _as_on_l20s("32B", datasets, ours)


def loops(traces: Traces) -> Workload:
    rows, kv_tokens = traces.read("r1_32b_formula"), L20_KV["stock"]
    arms = {"bare-vllm": BARE.with_kv(kv_tokens), "fastvllm": OURS.with_kv(kv_tokens)}
    runaway = frozenset(("formula", row) for row, (_, ended) in enumerate(rows) if not ended)
    datasets = {"formula": [output[:CAP] for output, _ in rows]}
    return Workload("1.5B", datasets, CAP, arms, runaway=runaway)


def vision(_: Traces) -> Workload:
    users = dict(max_num_seqs=62, block_size=64, max_model_len=10240, enable_prefix_caching=False)
    arms = {"bare-vllm": BARE.on(**users), "fastvllm": OURS}
    datasets = {"images": made_up_outputs([12] * 2000, 1)}
    return Workload(
        "VL-4B",
        datasets,
        12,
        arms,
        68,
        dict(ignore_eos=True),
        image_tokens=760,
        window_is_given=False,
    )


def shared_gpu(_: Traces) -> Workload:
    """Two replicas on one GPU, as a check that their text is right. Its times mean nothing."""
    datasets = {
        name: made_up_outputs(recorded_lengths(name), 16) for name in ("qwq_aime25", "qwq_math")
    }
    arm = Arm("fastvllm", partitioner=dict(num_worker=2, replicas_per_gpu=2)).on(enforce_eager=True)
    return Workload("1.5B", datasets, CAP // 16, {"fastvllm": arm}, sampling={})


WORKLOADS: dict[str, Callable[[Traces], Workload]] = {
    "suite": suite,
    "kv-starved": kv_starved,
    "loops": loops,
    "vision": vision,
    "fp8": fp8,
    "drop-in": drop_in,
    "drop-in-sampled": partial(drop_in, **SAMPLED),
    "shared-gpu": shared_gpu,
}
