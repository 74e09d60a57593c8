"""The planner's layers, and the pool's footprints, against the installed vLLM's own KV specs."""

from types import SimpleNamespace

import pytest
import torch
from vllm.model_executor.layers.mamba import mamba_utils
from vllm.v1 import kv_cache_interface as specs
from vllm.v1.core import kv_cache_utils

from opencompass_fastvllm.engine import kv_groups
from opencompass_fastvllm.planning.shapes import shape_of
from tests.planning.test_plan import on
from tests.support.model_configs import CONFIGS

BF16, FP8 = torch.bfloat16, torch.uint8


def full(heads, size, dtype=BF16, **more):
    more.setdefault("block_size", 16)
    return specs.FullAttentionSpec(num_kv_heads=heads, head_size=size, dtype=dtype, **more)


def sliding(heads, size, window):
    sizes = dict(block_size=16, num_kv_heads=heads, head_size=size, dtype=BF16)
    return specs.SlidingWindowSpec(**sizes, sliding_window=window)


def latent(size, dtype=BF16, **more):
    return specs.MLAAttentionSpec(
        block_size=16, num_kv_heads=1, head_size=size, dtype=dtype, **more
    )


def delta_net(num_gpus, matrix_dtype="auto", **more):
    shapes = mamba_utils.MambaStateShapeCalculator.gated_delta_net_state_shape(
        num_gpus, 16, 32, 128, 128, 4
    )
    dtypes = mamba_utils.MambaStateDtypeCalculator.gated_delta_net_state_dtype(
        BF16, "auto", matrix_dtype
    )
    return specs.MambaSpec(block_size=262_144, shapes=shapes, dtypes=dtypes, **more)


def engine_config(window, batched=8192):
    return SimpleNamespace(
        model_config=SimpleNamespace(max_model_len=window),
        scheduler_config=SimpleNamespace(disable_hybrid_kv_cache_manager=False),
        parallel_config=SimpleNamespace(decode_context_parallel_size=1),
        cache_config=SimpleNamespace(mamba_cache_mode="none"),
        max_in_flight_tokens=2 * batched,
    )


def grouped(layers):
    named = {f"layer.{index}": spec for index, spec in enumerate(layers)}
    return kv_cache_utils.get_kv_cache_groups(engine_config(4096), named)


@pytest.mark.parametrize(
    ("name", "index", "num_gpus", "cache", "parts"),
    [
        ("32B", 0, 2, "auto", [full(4, 128)]),
        ("32B", 0, 2, "fp8", [full(4, 128, FP8)]),
        ("gemma4-31B", 0, 2, "auto", [sliding(8, 256, 1024)]),
        ("gemma4-31B", 5, 2, "auto", [full(2, 512)]),
        ("gemma4-31B", 5, 8, "auto", [full(1, 512)]),
        ("gemma4-E2B", 14, 1, "auto", [full(1, 512)]),
        ("gemma4-E2B", 19, 1, "auto", []),
        ("gpt-oss-120b", 0, 1, "auto", [sliding(8, 64, 128)]),
        ("R1", 0, 8, "auto", [latent(576)]),
        ("R1", 0, 8, "fp8", [latent(576, FP8)]),
        ("V3.2", 0, 8, "auto", [latent(576), latent(132, FP8)]),
        ("V3.2", 0, 8, "fp8", [latent(576, FP8, cache_dtype_str="fp8_ds_mla"), latent(132, FP8)]),
        ("Next-80B", 3, 4, "auto", [full(1, 256)]),
        ("Next-80B", 0, 4, "fp8", [delta_net(4)]),
        ("3.5-9B", 0, 1, "auto", [delta_net(1, "float32")]),
    ],
)
def test_a_layer_takes_the_page_that_vllm_gives_it(name, index, num_gpus, cache, parts):
    layer = shape_of(CONFIGS[name], dict(kv_cache_dtype=cache)).attention[index]
    page = 16 * layer.token_bytes(num_gpus) + layer.state_bytes / num_gpus
    assert page == sum(part.page_size_bytes for part in parts)
    assert layer.window == (getattr(parts[0], "sliding_window", None) if parts else None)


@pytest.mark.parametrize(
    ("name", "layers"),
    [
        ("gemma4-31B", [sliding(8, 256, 1024)] * 50 + [full(2, 512)] * 10),
        ("gemma3-27B", [sliding(8, 128, 1024)] * 52 + [full(8, 128)] * 10),
    ],
)
def test_vllm_would_start_on_the_longest_window_and_on_no_longer_one(name, layers):
    setup, groups = on(CONFIGS[name], "L20", 2, pack_weights=False).setup, grouped(layers)
    group_size = max(len(group.layer_names) for group in groups)
    config = engine_config(setup.max_context_length(), setup.batched_tokens)
    needed = group_size * sum(
        group.kv_cache_spec.max_memory_usage_bytes(config) for group in groups
    )
    assert needed == pytest.approx(setup.kv_capacity * setup.cache.token_bytes, rel=0.002)


def capacity(groups, blocks=10_000, caches_prefixes=True):
    worker = kv_groups.Reader()
    worker.model_runner = SimpleNamespace(kv_cache_config=SimpleNamespace(kv_cache_groups=groups))
    return kv_groups.capacity(worker.fastvllm_kv_groups(), blocks, caches_prefixes)


@pytest.mark.parametrize(("length", "blocks"), [(64, 22), (1024, 352), (32_000, 1325)])
def test_an_engines_footprint_counts_the_blocks_of_each_group(length, blocks):
    """Five sliding groups have blocks of 16 tokens, and the full one has blocks of 32."""
    found = capacity(grouped([sliding(16, 256, 1024)] * 50 + [full(4, 512)] * 10))
    assert found.footprint.at(length) / found.kv_tokens == pytest.approx(blocks / 1e4, rel=0.002)
    assert found.footprint.shared == pytest.approx(1 / 11)


@pytest.mark.parametrize(("length", "blocks"), [(10, 4), (544, 4), (5000, 13)])
def test_a_state_takes_a_block_in_each_of_its_groups(length, blocks):
    attention = full(2, 256, block_size=544)
    state = delta_net(1, page_size_padded=attention.page_size_bytes)
    found = capacity(grouped([state] * 36 + [attention] * 12), caches_prefixes=False)
    assert found.footprint.at(length) / found.kv_tokens == pytest.approx(blocks / 1e4)
    assert found.footprint.shared == 0


def test_groups_as_vllm_0_35_describes_them():
    def group(manager, **params):
        policy = SimpleNamespace(
            manager_cls=type(manager, (), {}), params=SimpleNamespace(**params)
        )
        return kv_groups.read_group(SimpleNamespace(manager_config=policy, block_size=16))

    assert group("FullAttentionManager") == (16, 0)
    assert group("SlidingWindowManager", sliding_window=128) == (16, 9)
    assert group("MambaManager", num_speculative_blocks=2) == (0, 3)


def test_where_every_token_is_kept_or_groups_are_unknown_vllms_own_figure_stands():
    assert capacity(grouped([full(8, 128, sliding_window=128)] * 4)) is None
    assert capacity(grouped([latent(576), latent(132, FP8)] * 4)) is None
    assert capacity([object()]) is None
