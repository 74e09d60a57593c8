"""Run by test_vllm_wheels.py, with one of vLLM's real GPU wheels first on the path."""

import ast
import importlib
import inspect
import itertools
import os
import pkgutil
import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
import vllm

from opencompass_fastvllm import engine
from opencompass_fastvllm.engine import internals
from opencompass_fastvllm.planning.kv_formats import PACKED_KV
from opencompass_fastvllm.replicas.protocol import Refused, Rejected, Request
from opencompass_fastvllm.settings.extensions import PACKED
from tests.support.vllm_names import entries, mismatch


def test_this_is_the_wheel():
    assert vllm.__version__ == os.environ["FASTVLLM_TEST_WHEEL"]


def test_every_name_that_we_use_exists_and_takes_our_parameters(monkeypatch):
    # FlashAttention's compiled part links against the GPU's driver.
    monkeypatch.setitem(sys.modules, "vllm.vllm_flash_attn._vllm_fa2_C", mock.Mock())
    assert [found for entry in entries(internals.USED) if (found := mismatch(*entry))] == []


def our_subclasses():
    for found in pkgutil.walk_packages(engine.__path__, f"{engine.__name__}."):
        if not found.name.endswith("cpu_seeds"):
            module = importlib.import_module(found.name)
            classes = (member for member in vars(module).values() if inspect.isclass(member))
            own = (member for member in classes if member.__module__ == found.name)
            yield from (member for member in own if member.__base__.__module__.startswith("vllm."))


def test_our_subclasses_take_every_call_that_vllms_own_classes_take():
    subclasses, refused = list(our_subclasses()), []
    assert len(subclasses) == 10 and not any(map(inspect.isabstract, subclasses))
    for ours in subclasses:
        for name in vars(ours):
            if inspect.isroutine(theirs := getattr(ours.__base__, name, None)) and name[0] != "_":
                parameters = inspect.signature(theirs).parameters.values()
                required = [param for param in parameters if param.default is param.empty]
                optional = {param.name: None for param in parameters if param not in required}
                try:
                    inspect.signature(getattr(ours, name)).bind(*required, **optional)
                except TypeError as error:
                    refused.append(f"{ours.__name__}.{name}: {error}")
    assert refused == []


def test_vllm_still_builds_the_class_that_we_replace_by_its_name():
    module = importlib.import_module(internals.MODULE_OF["AdaptiveVerificationManager"])
    calls = ast.walk(
        ast.parse(inspect.getsource(module.maybe_create_adaptive_verification_manager))
    )
    assert "AdaptiveVerificationManager" in {
        ast.unparse(node.func) for node in calls if type(node) is ast.Call
    }


def test_a_decoding_step_goes_through_our_budget(monkeypatch, tmp_path):
    """vLLM's own arithmetic, on two sequences whose first two draft tokens are likely."""
    from opencompass_fastvllm.engine.drafts import budget

    module = importlib.import_module(internals.MODULE_OF["AdaptiveVerificationManager"])
    monkeypatch.setattr(
        module, "get_tp_group", lambda: mock.Mock(broadcast_object=lambda value, src: value)
    )
    manager = object.__new__(budget.Budget)  # its constructor needs a GPU
    vars(manager).update(
        req_states=SimpleNamespace(
            max_num_reqs=2, max_num_batched_tokens=64, req_id_to_index=dict(a=0, b=1),
            num_computed_tokens_np=np.array([9, 9]),
            prefill_len=SimpleNamespace(np=np.array([5, 5])),
        ),
        num_speculative_steps=4, num_bonus_tokens=1, _max_total_logits=99, _cudagraph_limit=16,
        _stale_confidences=[SimpleNamespace(np=np.array([[0.9, 0.9, 0.1, 0.1]] * 2))], _stale_idx=0,
        _file=tmp_path / "steps.json", _settled=None,
    )  # fmt: skip
    manager.set_cost_curves([(2, 0.1)], [(2, 10.0), (6, 11.0), (8, 30.0), (16, 60.0)])
    step = np.array([5, 5]), np.array([4, 4]), np.array([0, 1])
    if vllm.__version__ == "0.35.0":
        step = dict(a=5, b=5), dict(a=[0] * 4, b=[0] * 4)
    budget.forget_steps()
    assert manager.get_num_tokens(*step) == 6
    assert budget.figures == dict(plain_ms=10, drafting_ms=11, draft_tokens=4)
    manager.assume_cheap_drafts(True)
    assert manager.get_num_tokens(*step) == 10
    manager.assume_cheap_drafts(False)
    assert manager.get_num_tokens(*step) == 6


def test_offload_asks_for_a_connector_and_a_trigger_that_vllm_has(monkeypatch):
    from vllm.config import KVTransferConfig
    from vllm.v1.kv_offload import base

    from opencompass_fastvllm.engine import driver
    from opencompass_fastvllm.settings.engine import EngineSpec
    from opencompass_fastvllm.settings.offload import OFFLOADING_VLLM

    if vllm.__version__ < OFFLOADING_VLLM:
        assert "store_trigger" not in inspect.getsource(base)
        return
    monkeypatch.setattr(driver, "LLM", llm := mock.Mock())
    driver.Engine(EngineSpec("model", dict(offload_kv_gib=2)))
    assert "offload_kv_gib" not in llm.call_args.kwargs
    config = KVTransferConfig(**llm.call_args.kwargs["kv_transfer_config"])
    options = config.kv_connector_extra_config
    assert config.has_connector("OffloadingConnector") and options["cpu_bytes_to_use"] == 2**31
    assert base.StoreTrigger(options["store_trigger"]) is base.StoreTrigger.ON_PREEMPTION


def test_we_know_vllms_words_for_a_full_dev_shm():
    from vllm.distributed.device_communicators.shm_broadcast import check_shm_free_space

    from opencompass_fastvllm.replicas.faults import Fault, classify

    with pytest.raises(RuntimeError) as refused:
        check_shm_free_space(2**60)
    assert classify(refused.value) is Fault.SHARED_MEMORY_FULL


def test_a_request_that_vllm_refuses_does_not_kill_the_worker():
    from vllm.exceptions import VLLMValidationError

    from opencompass_fastvllm.engine.driver import Engine
    from opencompass_fastvllm.engine.worker import Worker

    def add(request, prepared):
        if request.media:
            raise VLLMValidationError("it exceeds the pre-allocated encoder cache size 16")
        small = SimpleNamespace(get_vocab_size=lambda: 100, max_logprobs=20)
        vllm.SamplingParams(**request.sampling).verify(small, None, None, None)

    connection = mock.Mock()
    worker = Worker(mock.Mock(add=add, refusals=Engine.refusals, image_threads=1), connection)
    worker._add(Request(1, [5], dict(stop_token_ids=[100])), None)
    worker._add(Request(2, [5], {}, media=mock.Mock()), None)
    stop, image = (call.args[0] for call in connection.send.call_args_list)
    assert isinstance(stop, Refused) and "out-of-vocab" in stop.reason
    assert isinstance(image, Rejected) and image.finish_reason == "bad_input"


@pytest.mark.parametrize("parts", [("bias", "weight"), ("weight", "bias")])
@pytest.mark.parametrize("given", ["q", "kq", "", "kqv"])
def test_a_layer_is_packed_only_if_the_checkpoint_filled_it(monkeypatch, given, parts):
    """vLLM's own layer and loader. In a real file, a bias comes before its weights."""
    from vllm.model_executor.layers.linear import QKVParallelLinear
    from vllm.model_executor.model_loader.reload import finalize_layerwise_processing

    from opencompass_fastvllm.engine.packed import layers, method

    config = mock.Mock(load_config=SimpleNamespace(load_format="auto"))
    monkeypatch.setattr(internals, "get_current_vllm_config", lambda: config)
    online = importlib.import_module(internals.MODULE_OF["OnlineLinearBase"])
    monkeypatch.setattr(online, "get_current_vllm_config", lambda: config)
    for name, value in dict(rank=0, world_size=1).items():
        target = f"vllm.model_executor.parameter.get_tensor_model_parallel_{name}"
        monkeypatch.setattr(target, lambda value=value: value)
    packed = []
    monkeypatch.setattr(layers, "checked_product", lambda plain: packed.append(plain.clone()))

    options = dict(quant_config=method.PackedConfig(), prefix="layers.3.qkv_proj", disable_tp=True)
    layer = QKVParallelLinear(8, 4, 2, 1, bias=True, **options)
    for shard, part in itertools.product(given, parts):
        rows, parameter = 8 if shard == "q" else 4, getattr(layer, part)
        parameter.weight_loader(parameter, torch.ones([rows, 8][: 1 + (part == "weight")]), shard)
    if len(given) == 3:
        finalize_layerwise_processing(layer, config)
        assert layer.weight.data_ptr() in layers._products
        assert [matrix.tolist() for matrix in packed] == [[[1] * 8] * 16] and layer.bias.sum() == 16
    else:
        with pytest.raises(ValueError, match=r"lacks weights for layers\.3\.qkv_proj"):
            finalize_layerwise_processing(layer, config)


def test_vllm_sizes_and_lays_out_a_packed_kv_cache_as_our_kernels_read_it(monkeypatch):
    from vllm.config import CacheConfig
    from vllm.utils.torch_utils import kv_cache_dtype_str_to_dtype
    from vllm.v1 import kv_cache_interface as interface

    from opencompass_fastvllm.engine import extensions
    from opencompass_fastvllm.engine.attention.backend import SplitBackend

    monkeypatch.setenv("FASTVLLM_SPLIT_ATTENTION", "1")
    extensions.register()
    name = CacheConfig(cache_dtype=PACKED).cache_dtype
    assert SplitBackend.supports_kv_cache_dtype(name)
    spec = SplitBackend.customize_spec(
        interface.AttentionSpec(
            block_size=16, num_kv_heads=4, head_size=128,
            dtype=kv_cache_dtype_str_to_dtype(name, None),
            kv_quant_mode=interface.get_kv_quant_mode(name),
        )
    )  # fmt: skip
    assert spec.page_size_bytes == 16 * 4 * PACKED_KV.head_bytes(128) == 16 * 4 * 386
    layouts = SplitBackend.supported_kv_cache_layouts()
    strides = {interface.compute_layout_strides(spec, 3, 2, layout)[2:] for layout in layouts}
    assert strides == {(16 * 386, 386, 1)} and layouts[0].is_layer_compact


def test_a_steps_prompts_are_planned_from_vllms_own_metadata():
    from vllm.v1.attention.backend import CommonAttentionMetadata

    from opencompass_fastvllm.engine.attention.backend import SplitBuilder

    builder = object.__new__(SplitBuilder)  # its constructor needs a GPU
    model = SimpleNamespace(max_model_len=512)
    vars(builder).update(
        vllm_config=SimpleNamespace(num_speculative_tokens=8, model_config=model),
        seq_threshold_3D=1, num_par_softmax_segments=1, softmax_segm_output=None,
        softmax_segm_max=None, softmax_segm_expsum=None, max_seqs_64_segments=0, rswa_window=None,
    )  # fmt: skip

    def planned(new, lengths):
        starts, lengths = torch.tensor([0, *itertools.accumulate(new)]), torch.tensor(lengths)
        common = CommonAttentionMetadata(
            query_start_loc=starts, query_start_loc_cpu=starts, seq_lens=lengths,
            seq_lens_cpu_upper_bound=lengths, num_reqs=len(new), num_actual_tokens=sum(new),
            max_query_len=max(new), max_seq_len=512, block_table_tensor=torch.ones(len(new), 32),
            slot_mapping=torch.ones(sum(new)),
        )  # fmt: skip
        return builder.build(common_prefix_len=0, common_attn_metadata=common).prompts

    assert planned([9, 1], [500, 20]) is None
    first, groups, most_new = planned([9, 1, 10, 130, 40], [500, 20, 10, 130, 300])
    assert (first, most_new) == (2, 130)
    assert [group.scratch_table.tolist() for group in groups] == [[[0, 1], [1, 2]], [[0, 1, 2]]]


@pytest.mark.parametrize(
    ("change", "is_ours"),
    [
        ({}, True),
        ({"speculative_config": SimpleNamespace(custom_method="fastvllm")}, True),
        ({"speculative_config": SimpleNamespace(custom_method=None)}, False),
        ({"model_config.hf_text_config.tie_word_embeddings": True}, False),
        ({"model_config.word_embeddings_untied_by_checkpoint": True}, False),
        ({"model_config.head_dtype": torch.float32}, False),
    ],
)
def test_the_embedding_and_lm_head_shrink_unless_other_code_reads_them(
    monkeypatch, change, is_ours
):
    from opencompass_fastvllm.engine.packed import layers, method, vocabulary

    model = dict(dtype=torch.bfloat16, head_dtype=torch.bfloat16)
    model |= dict(word_embeddings_untied_by_checkpoint=False, hf_config=None)
    model |= {"hf_text_config.tie_word_embeddings": False}
    plain = dict(speculative_config=None, lora_config=None, model_config=mock.Mock(**model))
    monkeypatch.setattr(internals, "get_current_vllm_config", lambda: mock.Mock(**plain | change))
    options = dict(quant_config=method.PackedConfig(), disable_tp=True)
    embedding = internals.VocabParallelEmbedding(128, 8, **options)
    head = internals.ParallelLMHead(128, 8, **options)
    assert isinstance(embedding.quant_method, vocabulary.HostEmbedding) == is_ours
    assert isinstance(head.quant_method, vocabulary.PackedHead) == is_ours
    if is_ours:
        embedding.weight.data = head.weight.data = weight = torch.randn(128, 8)
        monkeypatch.setattr(
            layers, "checked_product", lambda plain: lambda source, bias: source @ plain.T
        )
        head.quant_method.process_weights_after_loading(head)
        logits = head.quant_method.apply(head, embedding(torch.tensor([5, 3])), bias=None)
        assert head.weight.untyped_storage().nbytes() == weight.itemsize
        assert torch.allclose(logits, weight[[5, 3]] @ weight.T)
