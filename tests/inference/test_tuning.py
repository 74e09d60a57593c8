import json
from pathlib import Path

import pytest

from opencompass_fastvllm.errors import EngineError, FastVLLMError
from opencompass_fastvllm.planning.drafts import NGRAMS
from opencompass_fastvllm.replicas.protocol import Died
from tests.plugin.test_runs import saying
from tests.support.model_configs import CONFIGS
from tests.support.runs import column, model, opencompass, pooled, report
from tests.support.scripted import RunningReplica


@pytest.fixture
def qwq(path, monkeypatch, install_gpus):
    """A config for the 32B shape, and a machine with these amounts of memory in use."""
    file = Path(path, "config.json")
    sizes = {key: value for key, value in CONFIGS["32B"].items() if key != "model_type"}
    file.write_text(
        json.dumps(json.loads(file.read_text()) | sizes | dict(tie_word_embeddings=False))
    )

    file = Path(path, "tokenizer_config.json")
    tokenizer = json.loads(file.read_text())
    tokenizer["chat_template"] += "{# </think> #}"
    file.write_text(json.dumps(tokenizer))

    def on(card, used, **engine):
        install_gpus(*card, used)
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(len(used)))))
        cards = dict(num_gpus=len(used))
        return model(path, max_out_len=32768, model_kwargs=engine, run_cfg=cards)

    return on


L20, H200 = ("NVIDIA L20", 46068), ("NVIDIA H200", 143771)
H100 = ("NVIDIA H100 80GB HBM3", 81559)


def aime(abbr="aime", **options):
    return saying(*range(30), abbr=abbr, n=2, **options)


def test_a_starved_kv_cache_gets_idle_memory_and_each_choice_is_explained(qwq, engine, logged):
    opencompass([qwq(L20, [0, 0], tensor_parallel_size=2)], [aime()], infer=pooled(1))
    kwargs = engine.specs[0].kwargs
    assert kwargs["gpu_memory_utilization"] == 0.949 and kwargs["max_model_len"] == 33024
    assert any(it.startswith("Chose gpu_memory_utilization=0.949: the KV cache") for it in logged)
    assert any("Estimated time" in it for it in logged)
    assert any("Biggest unused lever" in it and "can change the score" in it for it in logged)
    [task] = report()["tasks"].values()
    assert task["engine"]["gpu_memory_utilization"] == 0.949


def test_the_window_shrinks_to_the_prompts_only_when_all_are_known(qwq, engine):
    opencompass([qwq(L20, [0, 0], tensor_parallel_size=2)], [aime(), aime("next")], infer=pooled(1))
    assert 70_000 < engine.specs[0].kwargs["max_model_len"] < 90_000


def test_what_the_user_set_passes_through_untouched(qwq, engine):
    given = dict(
        tensor_parallel_size=2,
        gpu_memory_utilization=0.9,
        max_model_len=40_000,
        max_num_seqs=7,
        kv_cache_dtype="fp8",
        async_scheduling=False,
    )
    opencompass([qwq(L20, [0, 0], **given)], [aime()])
    assert engine.specs[0].kwargs == dict(given, trust_remote_code=True)


def test_a_card_that_a_trainer_shares_is_sized_by_what_is_free(qwq, engine):
    opencompass([qwq(H200, [40_000])], [aime()])
    assert engine.specs[0].kwargs["gpu_memory_utilization"] == 0.702


def test_auto_picks_the_layout(qwq, engine):
    config = qwq(L20, [0] * 4, tensor_parallel_size="auto") | dict(max_out_len=512)
    opencompass([config], [saying(1)], infer=pooled("auto"))
    assert [env["CUDA_VISIBLE_DEVICES"] for env in engine.environments] == ["0,1", "2,3"]
    assert engine.specs[0].kwargs["tensor_parallel_size"] == 2


@pytest.mark.parametrize("defaults_work", [True, False])
def test_our_choices_give_way_to_vllms_defaults_once(
    qwq, engine, logged, monkeypatch, defaults_work
):
    start = RunningReplica.start

    def picky(replica, emit):
        if defaults_work and "gpu_memory_utilization" not in engine.specs[-1].kwargs:
            return start(replica, emit)
        return emit(Died("CUDA out of memory"))

    monkeypatch.setattr(RunningReplica, "start", picky)
    config = qwq(L20, [0, 0], tensor_parallel_size=2)
    if defaults_work:
        opencompass([config], [aime()])
        assert len(column("aime")) == 60
    else:
        with pytest.raises((EngineError, FastVLLMError), match="did not start"):
            opencompass([config], [aime()])
    assert len(engine.specs) == 2 and sum("vLLM's defaults" in it for it in logged) == 1


def test_the_window_is_never_less_than_the_cap_needs(qwq, engine):
    opencompass([qwq(H200, [76_000])], [aime()], infer=pooled(1))
    assert engine.specs[0].kwargs["max_model_len"] > 32768


def test_a_second_model_on_the_same_weights_gets_its_own_window(qwq, engine):
    models = [qwq(H200, [0]) | dict(abbr=str(cap), max_out_len=cap) for cap in (64, 32768)]
    opencompass(models, [aime()], infer=pooled(1))
    assert [spec.kwargs["max_model_len"] for spec in engine.specs] == [256, 33024]


def test_drafts_are_chosen_where_they_win_with_a_window_that_the_engine_held(qwq, engine, logged):
    config = qwq(H100, [0]) | dict(generation_kwargs=dict(temperature=0.6, top_p=0.95, min_p=0))
    opencompass([config], [aime(), aime("next")], infer=pooled(1))
    kwargs = engine.specs[0].kwargs
    assert kwargs["speculative_config"] == NGRAMS and kwargs["max_num_seqs"] == 128
    assert 32768 < kwargs["max_model_len"] < 53_712  # the KV tokens that a real H100 had
    assert any("speculative_config=None turns them off" in it for it in logged)


@pytest.mark.parametrize(
    ("kwargs", "change"),
    [
        (dict(speculative_config=None), {}),
        (dict(async_scheduling=True), {}),
        (dict(max_num_seqs=256), {}),
        ({}, dict(generation_kwargs=dict(temperature=0.6, min_p=0.05))),
        ({}, dict(generation_kwargs=dict(logit_bias={5: 1.0}))),
        ({}, dict(max_out_len=8192)),
        ({}, dict(reasoning=dict(budget=4096))),
        ({}, dict(chat_template_kwargs=dict(enable_thinking=False))),
        (dict(max_model_len=52_000), {}),  # which fits only without their memory
    ],
)
def test_drafts_are_left_off_if_a_setting_is_against_them(qwq, engine, kwargs, change):
    opencompass([qwq(H100, [0], **kwargs) | change], [aime()], infer=pooled(1))
    chosen = engine.specs[0].kwargs
    share = 0.937 if "max_num_seqs" in kwargs else 0.967  # a given limit keeps vLLM's large batch
    assert chosen["gpu_memory_utilization"] == share and not chosen.get("speculative_config")


def test_drafts_are_left_off_if_a_request_that_refuses_them_may_come(qwq, engine):
    own_sampling = aime(inferencer=dict(generation_kwargs=dict(temperature=1, min_p=0.1)))
    opencompass([qwq(H100, [0])], [own_sampling], infer=pooled(1))
    opencompass([qwq(H100, [0]) | dict(abbr="unpooled")], [aime()])
    assert [spec.kwargs.get("speculative_config") for spec in engine.specs] == [None, None]


def test_drafts_on_flash_attention_2_are_never_chosen_and_are_warned_of(qwq, engine, logged):
    opencompass([qwq(L20, [0, 0], tensor_parallel_size=2)], [aime()], infer=pooled(1))
    asked = qwq(L20, [0, 0], tensor_parallel_size=2, speculative_config=NGRAMS)
    opencompass([asked | dict(abbr="asked")], [aime()], infer=pooled(1))
    assert [spec.kwargs.get("speculative_config") for spec in engine.specs] == [None, NGRAMS]
    assert sum("checks drafts slowly" in it for it in logged) == 1


def test_a_model_that_does_not_think_gets_no_drafts(qwq, path, engine):
    file = Path(path, "tokenizer_config.json")
    file.write_text(file.read_text().replace("{# </think> #}", ""))
    opencompass([qwq(H100, [0])], [aime()], infer=pooled(1))
    assert "speculative_config" not in engine.specs[0].kwargs


def test_replicas_that_fail_with_drafts_keep_our_other_choices(qwq, engine, logged, monkeypatch):
    start = RunningReplica.start

    def picky(replica, emit):
        spec = engine.specs[engine.replicas.index(replica)]
        return emit(Died("no")) if "speculative_config" in spec.kwargs else start(replica, emit)

    monkeypatch.setattr(RunningReplica, "start", picky)
    config = qwq(H100, [0, 0]) | dict(run_cfg=dict(num_gpus=1))
    opencompass([config], [aime()], infer=pooled(2))
    assert ["speculative_config" in it.kwargs for it in engine.specs] == [True, True, False, False]
    assert all(spec.kwargs["gpu_memory_utilization"] == 0.967 for spec in engine.specs)
    assert len(column("aime")) == 60 and sum("starts without drafts" in it for it in logged) == 1
