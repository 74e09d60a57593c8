"""How a run gets speculative decoding, our attention and packed weights, or says why not."""

import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner
from packaging.version import Version

from opencompass_fastvllm.cli.main import main
from opencompass_fastvllm.errors import ConfigError, FastVLLMError
from opencompass_fastvllm.inference import hosts
from opencompass_fastvllm.nvml import InstalledGpu
from opencompass_fastvllm.replicas import installed, ray_cluster
from opencompass_fastvllm.replicas.protocol import Died, Measured, SelfTest
from opencompass_fastvllm.settings.extensions import (
    ATTENTION,
    OUR_DRAFTS,
    PACK,
    PACK_KV,
    SPECULATION,
    ours_among,
)
from tests.support.machines import H100, H200, L20, aime
from tests.support.runs import (
    column,
    opencompass,
    pooled,
    report,
    wait_for_a_new_second,
    write_config,
)

ALL, BOTH_PACKED = {SPECULATION, ATTENTION, PACK, PACK_KV}, {PACK, PACK_KV}
EAGLE = dict(method="eagle3", model="head", num_speculative_tokens=3)


@pytest.fixture
def run(qwq, engine):
    """Gives the arguments of each engine that was started."""

    def on(datasets=("aime",), model=None, **kwargs):
        opencompass([qwq(**kwargs) | (model or {})], list(map(aime, datasets)), infer=pooled(1))
        return [spec.kwargs for spec in engine.specs]

    return on


def why_off(logged):
    return [line for line in logged if " off: " in line]


@pytest.mark.parametrize("vllm", ["0.35.0", "0.36.0", "0.37.1"])
def test_changing_only_the_type_gets_all_of_it(qwq, engine, logged, vllm):
    opencompass([qwq(vllm=vllm)], [aime(), aime("next")])
    [spec] = engine.specs
    assert ours_among(spec.kwargs) == ALL and why_off(logged) == []


@pytest.mark.parametrize(
    "model",
    [
        dict(generation_kwargs=dict(temperature=0.6, presence_penalty=1.5)),
        dict(generation_kwargs=dict(temperature=0.6, repetition_penalty=1.05, frequency_penalty=1)),
        dict(generation_kwargs=dict(temperature=0.6, min_p=0.05, min_tokens=1, logit_bias={5: 1})),
        dict(chat_template_kwargs=dict(enable_thinking=False)),
        dict(reasoning=dict(budget=4096)),
        dict(max_out_len=16_000),
        dict(max_out_len=8192),
    ],
)
def test_neither_sampling_nor_the_template_turns_it_off(run, model):
    assert ours_among(run(model=model)[0]) == ALL


@pytest.mark.parametrize(
    ("given", "ours", "why"),
    [
        (dict(card=H100), ALL - {ATTENTION}, []),
        (dict(async_scheduling=True, max_num_seqs=256), ALL, []),
        (dict(attention_backend="fastvllm"), ALL, []),
        (dict(speculative_config=EAGLE), {ATTENTION, PACK}, ["beside a draft model"]),
        (dict(speculative_config=EAGLE, card=H100), {PACK}, ["beside a draft model"]),
        (dict(speculative_config=OUR_DRAFTS), ALL, []),
        (
            dict(speculative_config=EAGLE, kv_cache_dtype="fp8_e5m2"),
            {PACK},
            ["sets kv_cache_dtype", "cache is fp8_e5m2"],
        ),
        (dict(kv_cache_dtype="bfloat16"), ALL - {PACK_KV}, ["sets kv_cache_dtype"]),
        (dict(pack_weights=False), ALL - {PACK}, ["has pack_weights=False"]),
        (dict(pack_kv=False), ALL - {PACK_KV}, ["KV packing is off: model_kwargs has pack_kv="]),
        (dict(speculative_config=None), BOTH_PACKED, ["has speculative_config=None"]),
        (dict(attention_backend="FLASHINFER"), {PACK}, ["sets attention_backend"]),
        (dict(enforce_eager=True), {PACK}, ["sets enforce_eager"]),
        (dict(quantization="fp8"), ALL - {PACK}, ["weights are quantised"]),
        (dict(dtype="float16"), {SPECULATION, ATTENTION}, ["weights are not bfloat16"]),
        (dict(kv_cache_memory_bytes=10 << 30), ALL - {PACK}, ["fixes the KV cache"]),
        (dict(cpu_offload_gb=4), set(), ["with cpu_offload_gb"]),
        (dict(vllm="0.34.0"), set(), ["vLLM is older than 0.35"]),
        (dict(vllm="0.26.0", card=H100), set(), ["vLLM is older than 0.35"]),
        (dict(vllm="0.26.0", speculative_config=EAGLE), set(), ["Our attention backend, weight"]),
        (dict(speculative_config=EAGLE, cpu_offload_gb=4), set(), ["packing and KV packing are"]),
        (dict(card=H100, model=dict(max_out_len=4096)), {SPECULATION}, ["many short outputs"]),
        (dict(card=H200, max_num_seqs=4), {SPECULATION, PACK}, ["which is enough"]),
        (
            dict(card=H200, pack_weights=True, model=dict(max_out_len=16)),
            {PACK},
            ["many short outputs", "with so many"],
        ),
        (dict(model=dict(run_cfg=dict(num_gpus=0))), set(), ["runs on no GPU"]),
    ],
)
def test_it_is_chosen_around_what_the_user_set_and_one_line_says_why_not(
    run, logged, given, ours, why
):
    [kwargs] = run(**given)
    assert ours_among(kwargs) == ours and kwargs.get(SPECULATION) in (None, OUR_DRAFTS, EAGLE)
    assert all(kwargs[name] == given[name] for name in given.keys() - {"card", "model", "vllm"})
    assert all(part in line for part, line in zip(why, why_off(logged), strict=True))
    [task] = report()["tasks"].values()
    reasons = task.get("fast_path_off", {}).values()
    assert bool(why) == bool(reasons) and all(reason in "".join(logged) for reason in reasons)


@pytest.mark.parametrize("names", [["aime"], ["aime", "next"]])
@pytest.mark.parametrize("cards", [2, 8])
def test_a_trial_runs_on_the_settings_of_its_full_run(qwq, engine, names, cards):
    model = qwq(L20, [0] * cards, tensor_parallel_size="auto")
    config = write_config([model], list(map(aime, names)), infer=pooled("auto"))[0]
    started = []
    for number, flags in enumerate([["--limit", "1"], ["--limit", "4"], []]):
        wait_for_a_new_second()
        words = ["run", config, "--debug", "-m", "infer", "-w", f"out{number}", *flags]
        assert CliRunner().invoke(main, words, catch_exceptions=False).exit_code == 0
        started.append([spec.kwargs for spec in engine.specs])
        engine.specs.clear()
    assert started[0] == started[1] == started[2] and SPECULATION in started[0][0]


@pytest.fixture
def on_ray(qwq, engine, monkeypatch):
    """Two nodes of two GPUs, and a driver with none."""

    def run(*cards):
        gpus = [[InstalledGpu(n, "", name, mib, 0) for n in (0, 1)] for name, mib in cards]
        monkeypatch.setattr(ray_cluster, "count_replicas", lambda *_: 2)
        monkeypatch.setattr(
            ray_cluster, "survey", lambda *_: [ray_cluster.Node(node, True) for node in gpus]
        )
        monkeypatch.setattr(hosts, "RayReplica", lambda spec, *_: engine.build(spec, {}))
        model = qwq(L20, [], None, tensor_parallel_size=2) | dict(run_cfg=dict(num_gpus=2))
        opencompass([model], [aime()], infer=pooled("auto", ray_address="head:6379"))
        return [spec.kwargs for spec in engine.specs]

    return run


@pytest.mark.parametrize("cards", [(L20, L20), (H100, L20)])
def test_replicas_on_ray_get_what_suits_every_node(on_ray, cards):
    first, second = on_ray(*cards)
    assert first == second and ours_among(first) == ALL and first["max_model_len"] < 90_000


def test_replicas_on_ray_fall_back_too(on_ray, failing_starts):
    failing_starts(lambda kwargs: [Died("no")] * (SPECULATION in kwargs))
    assert list(map(ours_among, on_ray(L20, L20))) == [
        kept for kept in (ALL, ALL - {PACK_KV}, {PACK}) for _ in range(2)
    ]


@pytest.mark.parametrize(
    ("given", "broken", "left"),
    [
        ({}, {PACK_KV}, ALL - {PACK_KV}),
        ({}, {ATTENTION}, {PACK}),
        ({}, {PACK}, {SPECULATION, ATTENTION}),
        ({}, {SPECULATION, PACK}, set()),
        (dict(speculative_config=EAGLE), {ATTENTION}, {PACK}),
    ],
)
def test_only_packed_kv_and_what_fails_are_given_up(run, failing_starts, given, broken, left):
    failing_starts(lambda kwargs: [Died("no")] * bool(broken & ours_among(kwargs)))
    tried = run(datasets=("aime", "next"), **given)
    assert ours_among(tried[-1]) == left and len(column("aime")) == 60
    assert len({kwargs["max_model_len"] for kwargs in tried}) == 1
    [task] = report()["tasks"].values()
    assert task["fast_path_off"].keys() == ours_among(tried[0]) - left | {PACK_KV}


def test_the_report_keeps_the_cause_of_a_fallback(run, failing_starts):
    died = Died(
        "ValueError: The KV cache is too small.\n"
        "RuntimeError: Engine core initialization failed. See root cause above."
    )
    failing_starts(lambda kwargs: [died] * (PACK_KV in kwargs))
    run()
    [task] = report()["tasks"].values()
    assert task["fast_path_off"][PACK_KV].endswith("(ValueError: The KV cache is too small.)")


def test_a_failed_self_test_falls_back_at_once_and_is_reported(run, engine, failing_starts, logged):
    def events(kwargs):
        if SPECULATION in kwargs:
            return [SelfTest("it is off by one", 700, 900, 0.3, 4), Died("The self-test failed")]
        return [SelfTest("", 700, 0, 0.001, 3)]

    failing_starts(events)
    assert (
        list(map(ours_among, run())) == [ALL, ALL - {PACK_KV}, {PACK}]
        and not engine.replicas[0].requests
    )
    [replica] = report()["replicas"]
    assert [test["passed"] for test in replica["self_tests"]] == [False, False, True]
    assert replica["restarts"] == 0 and replica["self_tests"][0]["kl_divergence"] == 0.3
    assert sum("starts without speculative decoding" in line for line in logged) == 1
    assert any("A self-test failed: it is off by one." in line for line in logged)


def test_a_checkpoint_that_lacks_a_weight_is_not_run_unpacked_instead(run, engine, failing_starts):
    died = Died("ValueError: The checkpoint lacks weights for layers.3.o_proj")
    failing_starts(lambda kwargs: [died] * (PACK in kwargs))
    with pytest.raises(FastVLLMError, match=r"lacks weights for layers\.3"):
        run()
    assert len(engine.specs) == 1


@pytest.mark.parametrize("first", [{}, dict(pack_kv=True)])
def test_a_run_resumes_across_packing_and_speculation(run, first):
    run(**first)
    Path(next(Path().glob("**/predictions/*/aime.json"))).unlink()
    run(pack_weights=False, pack_kv=False, speculative_config=None)
    assert (report()["generated_samples"], report()["resumed_samples"]) == (0, 60)


@pytest.fixture
def shm_of_48_gib(monkeypatch):
    def disk_usage(path, usual=shutil.disk_usage):
        return usual(path)._replace(total=48 << 30) if path == "/dev/shm" else usual(path)

    monkeypatch.setattr(shutil, "disk_usage", disk_usage)


@pytest.mark.usefixtures("shm_of_48_gib")
@pytest.mark.parametrize(("gib", "replicas"), [(64, 1), (32, 2)])
def test_more_offload_than_dev_shm_holds_is_refused_before_weights_load(qwq, engine, gib, replicas):
    model = qwq(H200, used=[0] * replicas, offload_kv_gib=gib) | dict(run_cfg=dict(num_gpus=1))
    with pytest.raises(ConfigError, match=r"needs 64 GiB of /dev/shm, which holds 48.*--shm-size"):
        opencompass([model], [aime()], infer=pooled(replicas))
    assert engine.specs == []


def test_a_full_dev_shm_is_not_blamed_on_packing(run, engine, failing_starts):
    died = Died("RuntimeError: Insufficient space in /dev/shm for CPU KV offload regions")
    failing_starts(lambda _: [died])
    with pytest.raises(FastVLLMError, match="Insufficient space in /dev/shm"):
        run()
    assert len(engine.specs) == 1


@pytest.mark.usefixtures("shm_of_48_gib")
def test_offload_leaves_the_choices_as_they_are_and_a_run_resumes_without_it(qwq, engine):
    opencompass([qwq(vllm="0.36.0", offload_kv_gib=32)], [aime()], infer=pooled(1))
    [spec] = engine.specs
    assert ours_among(spec.kwargs) == ALL and spec.kwargs["offload_kv_gib"] == 32
    Path(next(Path().glob("**/predictions/*/aime.json"))).unlink()
    opencompass([qwq(vllm="0.36.0")], [aime()], infer=pooled(1))
    assert (report()["generated_samples"], report()["resumed_samples"]) == (0, 60)


@pytest.mark.parametrize(
    ("vllm", "kwargs", "message"),
    [
        ("0.35.0", {}, "needs a GPU and vLLM 0.36"),
        ("0.36.0", dict(kv_offloading_size=4), "Remove one"),
    ],
)
def test_offload_is_refused_where_it_would_do_something_else(monkeypatch, vllm, kwargs, message):
    monkeypatch.setattr(installed, "gpu_build", lambda: Version(vllm))
    with pytest.raises(ConfigError, match=f"offload_kv_gib.*{message}"):
        installed.check_engine_kwargs(dict(kwargs, offload_kv_gib=8))


def test_the_report_gives_what_the_engine_measured(run, failing_starts, logged):
    failing_starts(lambda _: [Measured(180, 100, plain_ms=50, drafting_ms=60, packed_matrices=256)])
    run()
    [replica] = report()["replicas"]
    assert (replica["tokens_per_step"], replica["draft_gain"]) == (1.8, 1.5)
    assert any("1.80 tokens a step" in line and "256 matrices" in line for line in logged)
    assert any("The KV cache was packed into 12 bits" in line for line in logged)


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        (dict(pack_kv=True), "needs a GPU and vLLM 0.35"),
        (dict(pack_weights=True), "needs a GPU and vLLM 0.35"),
        (dict(speculative_config=OUR_DRAFTS), "needs a GPU and vLLM 0.35"),
        (dict(pack_weights=True, quantization="fp8"), "Remove one of them"),
    ],
)
def test_asking_for_what_cannot_be_had_is_refused(monkeypatch, kwargs, message):
    monkeypatch.setattr(installed, "gpu_build", lambda: Version("0.26.0"))
    with pytest.raises(ConfigError, match=message):
        installed.check_engine_kwargs(kwargs)


@pytest.mark.parametrize(
    "clash", [dict(kv_cache_dtype="fp8"), dict(attention_backend="FLASH_ATTN"), dict(dtype="half")]
)
def test_a_packed_kv_cache_never_overrides_the_users_setting(monkeypatch, clash):
    monkeypatch.setattr(installed, "gpu_build", lambda: Version("0.36.0"))
    with pytest.raises(ConfigError, match=f"has pack_kv and {next(iter(clash))}=.*Remove one"):
        installed.check_engine_kwargs(dict(clash, pack_kv=True))
