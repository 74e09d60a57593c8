"""The memory, context length and layout that a run chooses."""

import pytest

from opencompass_fastvllm.errors import FastVLLMError
from opencompass_fastvllm.replicas.protocol import Died
from tests.plugin.test_runs import saying
from tests.support.machines import H200, L20, aime
from tests.support.runs import column, opencompass, pooled, report

PLAIN = dict(speculative_config=None, pack_weights=False, pack_kv=False)


def test_each_choice_is_explained_and_reported(qwq, engine, logged):
    opencompass([qwq()], [aime()], infer=pooled(1))
    kwargs = engine.specs[0].kwargs
    assert (kwargs["max_num_seqs"], kwargs["max_num_batched_tokens"]) == (128, 4096)
    assert "gpu_memory_utilization" not in kwargs  # vLLM takes all that is free
    for name in kwargs.keys() - {"tensor_parallel_size", "trust_remote_code"}:
        assert any(line.startswith(f"Chose {name}={kwargs[name]}: ") for line in logged)
    assert any("Estimated time" in line for line in logged)
    assert any(
        "Biggest unused speed-up" in line and "can change the score" in line for line in logged
    )
    [task] = report()["tasks"].values()
    assert kwargs.items() <= task["engine"].items()


def test_the_context_length_is_one_that_the_unpacked_model_holds_too(qwq, engine):
    opencompass([qwq()], [aime(), aime("next")], infer=pooled(1))
    assert 70_000 < engine.specs[0].kwargs["max_model_len"] < 90_000


def test_the_context_length_is_never_less_than_the_output_limit_needs(qwq, engine):
    opencompass([qwq(H200, [70_000], **PLAIN)], [aime()], infer=pooled(1))
    assert 32768 < engine.specs[0].kwargs["max_model_len"] < 33_000


def test_what_the_user_set_passes_through_untouched(qwq, engine):
    given = dict(
        PLAIN, tensor_parallel_size=2, gpu_memory_utilization=0.9, max_model_len=40_000,
        max_num_seqs=7, kv_cache_dtype="fp8", async_scheduling=False,
    )  # fmt: skip
    opencompass([qwq(**given)], [aime()])
    assert engine.specs[0].kwargs == dict(given, trust_remote_code=True)


def test_auto_picks_the_layout(qwq, engine):
    config = qwq(L20, [0] * 4, tensor_parallel_size="auto") | dict(max_out_len=512)
    opencompass([config], [saying(1)], infer=pooled("auto"))
    assert [env["CUDA_VISIBLE_DEVICES"] for env in engine.environments] == ["0,1", "2,3"]
    assert engine.specs[0].kwargs["tensor_parallel_size"] == 2


@pytest.mark.parametrize("defaults_work", [True, False])
def test_our_choices_give_way_to_vllms_defaults_once(
    qwq, engine, logged, failing_starts, defaults_work
):
    died = [Died("CUDA out of memory")]
    failing_starts(lambda kwargs: died * ("max_num_seqs" in kwargs or not defaults_work))
    if defaults_work:
        opencompass([qwq(**PLAIN)], [aime()])
        assert len(column("aime")) == 60
    else:
        with pytest.raises(FastVLLMError, match="did not start"):
            opencompass([qwq(**PLAIN)], [aime()])
    assert len(engine.specs) == 2 and sum("vLLM's defaults" in line for line in logged) == 1


def test_a_second_model_on_the_same_weights_gets_its_own_settings(qwq, engine):
    models = [qwq(H200) | dict(abbr=str(cap), max_out_len=cap) for cap in (16, 32768)]
    opencompass(models, [aime()], infer=pooled(1))
    assert ["speculative_config" in spec.kwargs for spec in engine.specs] == [False, True]


def test_before_vllm_0_35_a_users_own_speculation_keeps_vllms_memory_settings(qwq, engine):
    opencompass([qwq(H200, vllm="0.26.0", speculative_config=dict(method="ngram"))], [aime()])
    assert not {"gpu_memory_utilization", "max_num_seqs"} & engine.specs[0].kwargs.keys()


@pytest.mark.parametrize(("card", "used", "share"), [(L20, None, 0.949), (H200, [40_000], 0.702)])
def test_before_vllm_0_35_the_kv_cache_gets_the_memory_that_is_free(qwq, engine, card, used, share):
    opencompass([qwq(card, used, vllm="0.26.0")], [aime()])
    assert engine.specs[0].kwargs["gpu_memory_utilization"] == share
