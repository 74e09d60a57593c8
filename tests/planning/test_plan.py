import json
import random
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner
from packaging.version import Version

from benchmarks.planner_check import comparisons
from benchmarks.results import recorded
from opencompass_fastvllm.cli.main import main
from opencompass_fastvllm.planning import speculation
from opencompass_fastvllm.planning.choices import setup_for
from opencompass_fastvllm.planning.fallbacks import with_fallbacks
from opencompass_fastvllm.planning.from_config import workload_of
from opencompass_fastvllm.planning.gpus import KNOWN_GPUS, find_gpu
from opencompass_fastvllm.planning.plan import best_plan, plan_layout
from opencompass_fastvllm.planning.request import PlanRequest
from opencompass_fastvllm.planning.shapes import Unsized, shape_of
from opencompass_fastvllm.planning.workloads import PRESETS, guess, longest_sequence
from opencompass_fastvllm.settings.model import ModelSettings
from tests.progress.test_report import FIXTURE
from tests.support.model_configs import CONFIGS, folder
from tests.support.runs import pooled


@pytest.fixture
def older_vllm(monkeypatch):
    for module in ("replicas.installed", "cli.plan"):
        monkeypatch.setattr(f"opencompass_fastvllm.{module}.gpu_build", lambda: Version("0.26.0"))


def run(name, *flags):
    return CliRunner().invoke(main, ["plan", folder(name), *flags])


def plan(name, *flags):
    return json.loads(run(name, *flags, "--json").stdout)


@pytest.mark.parametrize(
    "gpus", ["2xL20", "2×l20", "2 x NVIDIA L20", "L20*2", "l20x2", "2xL20-48GB", "2 L20", "L20:2"]
)
def test_qwq_on_two_l20s(gpus):
    answer = plan("32B", "--gpus", gpus)
    assert (answer["tensor_parallel"], answer["data_parallel"]) == (2, 1)
    assert answer["bottleneck"] == "kv" and 180_000 <= answer["kv_tokens"] <= 195_000
    assert answer["model_kwargs"]["pack_weights"] and "fastvllm" not in answer["serve"]
    assert answer["kv_bytes_per_token"] == 64 * 8 * 386 and answer["estimated_seconds"] < 3 * 3600


def test_the_text_says_what_is_impossible_and_what_fp8_buys():
    safe, risky = run("32B", "--gpus", "2xL20").stdout.split("can change the score")
    assert "Data parallelism is impossible" in safe and "FP8" not in safe
    assert "FP8 weights" in risky and "--tensor-parallel-size 2" in risky


@pytest.mark.parametrize("gpus", ["8xH20", "8xH20-141GB", "8 x NVIDIA H20-3e", "8xA800"])
def test_an_8b_model_gets_a_replica_on_each_gpu(gpus):
    answer = plan("8B", "--gpus", gpus)
    assert (answer["tensor_parallel"], answer["data_parallel"]) == (1, 8)


def test_the_image_job_is_prefill_bound():
    answer = plan("VL-4B", "--gpus", "NVIDIA H20", "--workload", "images")
    settings = answer["model_kwargs"]
    assert answer["bottleneck"] == "prefill" and settings["max_model_len"] <= 2048
    assert settings["max_num_batched_tokens"] >= 16384 and settings["max_num_seqs"] >= 256
    assert any(lever["name"] == "FP8 weights" for lever in answer["levers"])
    flags = ["--image-tokens", "760", "--prompt-tokens", "68", "--output-tokens", "12"]
    by_flags = plan("VL-4B", "--gpus", "H20", "--samples", "2000", *flags)
    assert by_flags["estimated_seconds"] == answer["estimated_seconds"]


def test_a_starved_kv_cache_is_relieved_though_prompts_take_most_of_the_time():
    flags = ["--workload", "images", "--image-tokens", "3040", "--output-tokens", "128"]
    alone, pair = (plan("VL-32B", "--gpus", gpus, *flags) for gpus in ("H100", "2xH100"))
    assert alone["bottleneck"] == "prefill" and pair["tensor_parallel"] == 2
    assert pair["estimated_seconds"] < alone["estimated_seconds"] / 2


@pytest.mark.parametrize(
    ("name", "gigabytes"), [("30B-A3B", 61.1), ("32B-AWQ", 19.3), ("VL-4B", 8.9), ("ungated", 31.9)]
)
def test_weights(name, gigabytes):
    assert plan(name, "--gpus", "H200")["weight_bytes"] / 1e9 == pytest.approx(gigabytes, rel=0.04)


def test_predictions_match_what_was_measured_on_a_gpu():
    for what, _, predicted, measured in comparisons():
        assert predicted == pytest.approx(measured, rel=0.05 if what == "KV tokens" else 0.25)


@pytest.mark.parametrize(
    ("name", "gpus", "message"),
    [
        ("32B", "RTX 4090", "It would fit with 4×4090"),
        ("32B", "L20", "2×L20; or FP8 weights, which can change a score; or 4-bit AWQ"),
        ("state space", "8xH200", "Cannot size qwen2: it has state-space layers"),
        ("latent and linear", "8xH200", "this mix of layers, which has linear_attention"),
        ("7B", "2xMI300", "--gpu-memory"),
        ("7B", "2xL20+2xH20", "several GPUs"),
        ("7B", "L20,L20", "several GPUs"),
        ("odd experts", "H200", "Cannot size experts given by moe_num_experts"),
        ("7B", "0xL20", "at least one"),
    ],
)
def test_what_cannot_be_planned_exits_non_zero_and_says_why(name, gpus, message):
    result = run(name, "--gpus", gpus)
    assert result.exit_code == 1 and message in result.stderr


def test_a_gpu_described_by_flags_and_a_workload_from_a_report():
    gpu = ["--gpu-memory", "32", "--gpu-bandwidth", "900", "--gpu-tflops", "125"]
    answer = plan("7B", "--gpus", "2xV100", *gpu, "--report", str(FIXTURE))
    assert answer["data_parallel"] == 2 and answer["estimated_seconds"] < 60


def test_the_pasted_config_can_be_planned_without_importing_opencompass():
    first = plan("32B", "--gpus", "4xL20")
    datasets = "datasets = [dict(abbr='aime2024', n=8)]"
    Path("mine.py").write_text(f"{first['config']}\n{datasets}\n")
    program = (
        "import sys; from opencompass_fastvllm.cli.main import main\n"
        "main(['plan', 'mine.py', '--gpus', '4xL20', '--json'], standalone_mode=False)\n"
        "assert 'vllm' not in sys.modules"
    )
    again = json.loads(subprocess.check_output([sys.executable, "-c", program]))
    assert again["serve"] == first["serve"]
    assert again["kv_tokens"] == pytest.approx(first["kv_tokens"], rel=0.02)  # less the drafter


def test_a_guess_at_the_lengths_never_becomes_the_output_limit():
    for flags, cap in [([], 32768), (["--max-out-len", "65536"], 65536)]:
        answer = plan("7B", "--gpus", "H200", "--workload", "gsm8k", *flags)
        assert f"max_out_len={cap}," in answer["config"]
        assert answer["model_kwargs"]["max_model_len"] > cap


def test_a_configs_own_settings_are_kept_and_other_engines_translated():
    model = dict(type="HuggingFacewithChatTemplate", path=folder("7B"), max_out_len=2048)
    model |= dict(peft_path="adapter", model_kwargs=dict(device_map="auto"))
    Path("mine.py").write_text(f"models = [{model!r}]")
    result = CliRunner().invoke(main, ["plan", "mine.py", "--gpus", "H20"])
    assert "max_out_len=2048" in result.stdout and "lora_path='adapter'" in result.stdout
    assert "device" not in result.stdout


def test_sizes_after_a_dash_and_impossible_flags():
    assert plan("7B", "--gpus", "8xH20-141")["gpus"] == "8xH20 141GB"
    assert "overflows" in run("7B", "--gpus", "H20", "--prompt-tokens", "500000").stderr
    assert "must be numbers" in run("7B", "--gpus", "H20", "--gpu-memory", "nan").stderr


@pytest.mark.parametrize(
    ("name", "gpus", "flags", "why_not"),
    [
        ("32B", "H100", [], None),
        ("7B", "8xH20", [], None),
        ("7B", "H20", ["--max-out-len", "256"], "sequences at the output limit"),
        ("30B-A3B", "H100", [], "has experts"),
    ],
)
def test_speculation_is_planned_where_few_sequences_fit(name, gpus, flags, why_not):
    answer = plan(name, "--gpus", gpus, *flags)
    assert ("speculative_config" in answer["model_kwargs"]) == (not why_not)
    assert not why_not or any(" off: " in note and why_not in note for note in answer["notes"])
    assert "speculative_config" not in answer["config"]  # a run can give up only its own choices


@pytest.mark.parametrize("gpus", ["2xL20", "H100"])
def test_before_vllm_0_35_there_is_no_speculation(older_vllm, gpus):
    answer = plan("32B", "--gpus", gpus)
    assert not {"speculative_config", "pack_weights"} & answer["model_kwargs"].keys()
    assert any(lever["how"] == "install vLLM 0.36.0" for lever in answer["levers"])


def plan_of_config(infer=None, **model):
    model = dict(path=folder("32B"), max_out_len=32768, run_cfg=dict(num_gpus=2)) | model
    model.setdefault("model_kwargs", dict(tensor_parallel_size=2))
    datasets = [dict(abbr="aime2024", n=8), dict(abbr="math500")]
    Path("mine.py").write_text(f"models = {[model]}\ndatasets = {datasets}\ninfer = {infer or {}}")
    words = ["plan", "mine.py", "--gpus", "2xL20"]
    answer = json.loads(CliRunner().invoke(main, [*words, "--json"]).stdout)
    return answer, " ".join(CliRunner().invoke(main, words).stdout.split())


def test_a_config_is_also_timed_as_it_stands():
    stock, ours = "opencompass.models.VLLMwithChatTemplate", "opencompass_fastvllm.VLLMFastChat"
    configs = [dict(type=stock, batch_size=size) for size in (1, 8, 64)]
    configs += [dict(type=ours), dict(type=ours, infer=pooled("auto"))]
    answers, texts = zip(*(plan_of_config(**config) for config in configs), strict=True)
    times = [answer["seconds_as_it_stands"] for answer in answers]
    assert times == sorted(times, reverse=True) and len(set(times[:4])) == 4
    assert {answer["estimated_seconds"] for answer in answers} == {times[-1]}
    assert 2.5 < times[2] / times[-1] < 3.5
    gain = f"in batches of 64), so the plan is {times[2] / times[-1]:.1f}× as fast"
    assert gain in texts[2] and "as it stands" in texts[-1] and "so the plan" not in texts[-1]
    assert plan("32B", "--gpus", "2xL20")["seconds_as_it_stands"] is None


def test_a_config_that_cannot_be_timed_as_it_stands_says_why():
    assert (
        "only vLLM's classes"
        in plan_of_config(type="HuggingFacewithChatTemplate", model_kwargs={})[1]
    )
    answer, text = plan_of_config(type="VLLMwithChatTemplate", model_kwargs={})
    assert answer["seconds_as_it_stands"] is None and "size=1, it does not fit" in text


def on(config, gpu, gpus=1, **engine):
    return best_plan(PlanRequest(config, find_gpu(gpu), gpus, [PRESETS["aime"]], engine))


def test_kv_tokens_on_vllm_0_35_are_what_the_engine_had():
    # These engines kept the embedding and lm_head unpacked on the GPU, as with a draft model.
    for arm in recorded("long-traces")["arms"].values():
        setup = on(CONFIGS["32B"], "H100", pack_kv=False, **arm["settings"]).setup
        planned = replace(setup, has_draft_model=True).kv_tokens
        assert planned == pytest.approx(arm["kv_tokens"], rel=0.02)


def test_kv_tokens_with_every_default_are_what_the_engine_had():
    arm = recorded("long-traces-defaults")["arms"]["fastvllm"]
    planned = on(CONFIGS["32B"], "H100", **arm["settings"]).setup.kv_tokens
    assert planned == pytest.approx(arm["kv_tokens"], rel=0.02)


def test_the_embedding_lm_head_and_packed_kv_each_add_their_tokens():
    plain = on(CONFIGS["32B"], "L20", 2, pack_kv=False, max_model_len=32768).setup
    with_vocabulary = replace(plain, has_draft_model=True)
    assert plain.kv_tokens - with_vocabulary.kv_tokens == pytest.approx(7400, abs=50)
    tied = on(CONFIGS["32B"] | dict(tie_word_embeddings=True), "L20", 2, pack_kv=False).setup
    assert tied.weight_bytes == replace(tied, has_draft_model=True).weight_bytes
    packed = on(CONFIGS["32B"], "L20", 2, max_model_len=32768).setup
    scratch_tokens = 32768 / 64  # one layer of one sequence
    assert packed.kv_tokens == pytest.approx((plain.kv_tokens - scratch_tokens) * 512 / 386, abs=3)


def test_a_checkpoint_that_quantises_its_kv_cache_keeps_its_own_format():
    stored = dict(quant_method="fp8", kv_cache_scheme=dict(num_bits=8))
    plan = on(CONFIGS["32B"] | dict(quantization_config=stored), "L20", 2)
    assert plan.left_off["pack_kv"] == "the checkpoint quantises its KV cache"


@pytest.mark.parametrize(
    ("engine", "tokens"),
    [({}, 64_000), (dict(block_size=32), 32_000), (dict(attention_backend="fastvllm"), 16_000)],
)
def test_a_number_of_blocks_is_counted_in_the_engines_block_size(engine, tokens):
    request = PlanRequest(
        CONFIGS["7B"], find_gpu("H100"), 1, [], dict(engine, num_gpu_blocks_override=1000)
    )
    assert setup_for(request, 1, {}).kv_capacity == tokens


def test_packing_makes_a_model_fit():
    config = CONFIGS["32B"] | dict(num_hidden_layers=36)
    assert on(config, "L20", pack_weights=False, pack_kv=False, max_model_len=40_000) is None
    assert on(config, "L20", max_model_len=40_000).setup.packed


def test_a_checkpoints_own_head_drafts_for_it():
    chosen = on(CONFIGS["32B"] | dict(num_nextn_predict_layers=1), "H100").chosen
    assert chosen["speculative_config"]["method"] == "mtp"


def test_speculation_never_changes_the_layout_or_leaves_too_little_kv_for_the_context_length():
    draw, drafted = random.Random(0), 0
    for _ in range(400):
        window = draw.choice([None, 33_000, 40_000, 52_000])
        engine = dict(gpu_memory_utilization=draw.choice([None, 0.9, 0.92]), max_model_len=window)
        gpu = draw.choice(KNOWN_GPUS)
        job = [PRESETS[draw.choice(["aime", "math"])]]
        request = PlanRequest(CONFIGS["32B"], gpu, draw.choice([1, 1, 2, 4]), job, engine)
        plain = best_plan(replace(request, avoid=frozenset({"speculative_config"})))
        found = best_plan(request)
        assert bool(plain) == bool(found)
        if found and found.setup.speculative:
            drafted += 1
            assert found.setup.tensor_parallel == plain.setup.tensor_parallel
            assert found.setup.kv_tokens > 1.05 * (window or 32768 + 4096)
    assert drafted > 20


def test_no_choice_depends_on_the_number_of_samples():
    draw = random.Random(0)
    for _ in range(100):
        part = PRESETS[draw.choice(["aime", "math", "gsm8k"])].limited_to(2 ** draw.randint(8, 15))
        asked = (
            CONFIGS[draw.choice(["1.5B", "7B", "32B"])],
            draw.choice(KNOWN_GPUS),
            draw.choice([1, 2, 8]),
        )
        plans = [
            best_plan(PlanRequest(*asked, [replace(part, samples=n)], {})) for n in (1, 4, 9000)
        ]
        first, *rest = (p and (p.chosen, p.setup.tensor_parallel) for p in plans)
        assert rest == [first, first]


def test_the_sequence_limit_is_lowered_only_where_few_fit(older_vllm):
    roomy = plan("7B", "--gpus", "H100")
    assert roomy["bottleneck"] == "kv" and "max_num_seqs" not in roomy["model_kwargs"]
    assert plan("32B", "--gpus", "2xL20")["model_kwargs"]["max_num_seqs"] == 256


@pytest.mark.parametrize("used_mib", [0, 20_000])
def test_large_steps_leave_their_size_spare_outside_the_memory_share(used_mib):
    """On an H100, the 7B shape ran out of memory by 1.04 GiB with 1.86 GiB outside its share."""
    gpu = replace(next(gpu for gpu in KNOWN_GPUS if "H100" in gpu.name), used_mib=used_mib)
    setup = best_plan(PlanRequest(CONFIGS["7B"], gpu, 1, [PRESETS["aime"]], {}, None, False)).setup
    assert setup.batched_tokens == 16384
    assert 3.2 < (gpu.free_bytes - setup.memory_utilization * gpu.total_bytes) / 2**30 < 3.6


@pytest.mark.parametrize(
    ("dtype", "bytes_a_token"),
    [
        ("fp8", 64 * 8 * 256),
        ("int8_per_token_head", 64 * 8 * 264),
        ("int4_per_token_head", 64 * 8 * 136),
        ("nvfp4", 64 * 8 * 144),
        ("turboquant_k3v4_nc", 8 * (60 * 118 + 4 * 512)),
    ],
)
def test_each_kv_format_has_its_own_size(dtype, bytes_a_token):
    assert shape_of(CONFIGS["32B"], dict(kv_cache_dtype=dtype)).kv_bytes() == bytes_a_token


def test_an_unknown_kv_format_is_not_guessed():
    with pytest.raises(Unsized, match="KV cache in octave_k3v3"):
        shape_of(CONFIGS["32B"], dict(kv_cache_dtype="octave_k3v3"))


def test_repeats_teach_the_drafter_whether_they_are_n_or_copies():
    first, eight = (speculation.tokens_per_step(15_000, 8, repeats) for repeats in (1, 8))
    assert eight / first == pytest.approx(1 + 0.15 * 7 / 8)
    assert speculation.tokens_per_step(15_000, 0, 8) == 1
    copies = [dict(abbr=f"aime-{run}", path="aime", n=2) for run in range(4)]
    parts = workload_of(ModelSettings.parse(dict(path="m")), [*copies, dict(abbr="b", path="b")])
    assert [part.repeats for part in parts] == [8, 8, 8, 8, 1]


@pytest.mark.parametrize(("shape", "gpu", "gpus"), [("32B", "L20", 2), ("32B", "H100", 1)])
def test_packed_kv_never_shortens_the_context_and_can_be_given_up(shape, gpu, gpus):
    config = CONFIGS[shape] | dict(max_position_embeddings=131_072)
    for limit in range(32_768, 131_072, 6000):
        workload = [guess("aime", limit, 240)]

        def plans(workload=workload, **engine):
            request = PlanRequest(config, find_gpu(gpu), gpus, workload, engine)
            return with_fallbacks(request, plan_layout(request, gpus))

        packed, [plain, *_] = plans(), plans(pack_kv=False)
        if plain.setup.max_context_length() >= longest_sequence(workload):
            lengths = (plan.chosen.get("max_model_len", 131_072) for plan in (packed[0], plain))
            assert next(lengths) >= next(lengths) and packed[0].chosen["pack_kv"]
            assert not packed[-1].chosen.get("pack_kv")
