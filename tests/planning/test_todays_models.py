"""Sliding windows, latent and linear attention, and MXFP4."""

import pytest

from opencompass_fastvllm.planning.shapes import Unsized, shape_of
from tests.planning.test_plan import on, plan, run
from tests.support.model_configs import CONFIGS, TODAYS, dense


@pytest.mark.parametrize(
    ("name", "gigabytes"),
    [
        ("gemma4-31B", 62.5),
        ("gemma4-26B-A4B", 50.5),
        ("gemma4-E2B", 9.3),
        ("gemma3-27B", 54.0),
        ("gpt-oss-120b", 65.2),
        ("R1", 673),
        ("Next-80B", 159.3),
        ("3.5-9B", 17.9),
    ],
)
def test_weights(name, gigabytes):
    assert shape_of(CONFIGS[name], {}).weight_bytes / 1e9 == pytest.approx(gigabytes, rel=0.01)


def test_gemma_4_fits_two_l20s_and_holds_more_tokens_in_longer_sequences():
    short, long = (
        plan("gemma4-31B", "--gpus", "2xL20", "--prompt-tokens", "100", "--output-tokens", tokens)
        for tokens in ("200", "4000")
    )
    assert long["tensor_parallel"] == 2 and long["kv_bytes_per_token"] == 80 * 1024
    room = short["kv_tokens"] * 880
    assert long["kv_tokens"] == pytest.approx(room / (4100 * 80 + 1024 * 800) * 4100, rel=0.02)
    assert "sliding windows take up to 800 MiB" in run("gemma4-31B", "--gpus", "2xL20").stdout


def test_a_state_limits_how_many_short_sequences_run():
    answer = plan("3.5-9B", "--gpus", "4090", "--output-tokens", "20", "--samples", "9000")
    assert 35 < answer["sequences_at_once"] < 50  # 49 MiB of state and 5 of KV each, in 2.3 GiB


def test_every_gpu_holds_the_whole_latent():
    shape = shape_of(CONFIGS["R1"], {})
    assert shape.cache(8).token_bytes == shape.cache(1).token_bytes == 61 * 576 * 2
    assert plan("R1", "--gpus", "8xH200")["tensor_parallel"] == 8
    assert "The model does not fit" in run("R1", "--gpus", "8xH100").stderr


def test_gpt_oss_fits_one_h100_and_is_not_offered_fp8_weights():
    answer = plan("gpt-oss-120b", "--gpus", "H100")
    assert not any("FP8 weights" in lever["name"] for lever in answer["levers"])
    assert "The model does not fit" in run("gpt-oss-120b", "--gpus", "L20").stderr


def test_steps_shrink_where_vllm_would_not_start_on_its_own():
    assert on(CONFIGS["gemma4-31B"], "H100").chosen["max_num_batched_tokens"] == 4096
    assert on(CONFIGS["gemma4-31B"], "H100", max_num_batched_tokens=16384) is None
    assert "max_num_batched_tokens" not in on(CONFIGS["gemma4-31B"], "H200").chosen


def test_windows_that_are_not_freed_count_in_full():
    assert on(CONFIGS["gemma4-31B"], "L20", 2, disable_hybrid_kv_cache_manager=True) is None


def test_an_unknown_pattern_of_windows_is_counted_in_full_and_lowers_no_context_length():
    found = on(CONFIGS["32B"] | dict(sliding_window=4096), "L20", 2, pack_weights=False)
    assert not found.setup.cache.has_sliding_window and "max_model_len" not in found.chosen


def test_gemma_4_as_transformers_saves_it():
    text = dict(CONFIGS["gemma4-31B"]["text_config"])
    own = dict(head_dim=text.pop("global_head_dim"), num_key_value_heads=4)
    text["per_layer_config"] = {f"{index:02}": own for index in range(5, 60, 6)}
    assert shape_of(text, {}).attention == shape_of(CONFIGS["gemma4-31B"], {}).attention


@pytest.mark.parametrize("name", TODAYS)
def test_none_gets_drafts(name):
    assert "speculative_config" not in on(CONFIGS[name], "H200", 8).chosen


def test_linear_attention_is_not_packed():
    found = on(CONFIGS["3.5-9B"], "4090")
    assert not found.setup.packed and "linear attention" in found.left_off["pack_weights"]


@pytest.mark.parametrize(("experts", "every", "billions"), [(16, 1, 109), (128, 2, 402)])
def test_llama_4_has_its_published_size(experts, every, billions):
    config = dense(
        5120, 8192, 48, 40, 8, 202_048, head_dim=128, intermediate_size_mlp=16384
    ) | dict(
        model_type="llama4_text",
        num_local_experts=experts,
        num_experts_per_tok=1,
        interleave_moe_layer_step=every,
    )
    assert shape_of(config, {}).weight_bytes / 2e9 == pytest.approx(billions, rel=0.015)


@pytest.mark.parametrize(
    ("odd", "cause"),
    [
        (dict(layer_types=["conv", "full_attention"]), "has conv"),
        (dict(attn_type_list=[0, 1]), "lightning"),
        (dict(intermediate_size=[64, 64]), "a form that we do not know"),
    ],
)
def test_layers_that_we_do_not_know_are_not_guessed(odd, cause):
    with pytest.raises(Unsized, match=cause):
        shape_of(dense(64, 64, 2, 2, 2) | odd, {})


def test_no_more_sequences_are_allowed_than_there_are_blocks_for_states():
    answer = plan("3.5-9B", "--gpus", "4090", "--output-tokens", "20", "--samples", "9000")
    # 2.3 GiB hold 143 blocks, each with the states of 8 layers.
    assert answer["sequences_at_once"] < answer["model_kwargs"]["max_num_seqs"] < 143
