"""Every name that we take from vLLM's internals, which any release may change.

The rest of `engine` gets them from here, as in `internals.get_tp_group()`. Each is imported when
it is first used, since the oldest vLLM that we support lacks most of them. Each entry also lists
the attributes that we read and the parameters that we pass or receive, and
tests/engine/test_vllm_wheels.py checks them all against the real wheels.
"""

import importlib
import re
from typing import Any

SPEC_DECODE = "vllm.v1.worker.gpu.spec_decode"
LAYERS = "vllm.model_executor.layers"

# In vLLM 0.35 and later. `name=` is passed by keyword, and `...` stands for parameters that we
# only hand on.
USED = {
    # The driver.
    "vllm.exceptions": ["VLLMClientError"],
    "vllm.platforms": ["current_platform.is_cpu()", "current_platform.get_device_name()"],
    "vllm.v1.engine.llm_engine": [
        "LLMEngine.add_request(request_id, prompt, params, lora_request=)",
        "LLMEngine.abort_request(request_ids)",
        "LLMEngine.step()",
        "LLMEngine.has_unfinished_requests()",
        "LLMEngine.renderer",
        "LLMEngine.tokenizer",
        "LLMEngine.vllm_config",
    ],
    "vllm.renderers": ["BaseRenderer.render_cmpl(prompts)"],
    "vllm.config": [
        "get_current_vllm_config()",
        "CacheConfig.kv_cache_size_tokens",
        "CacheConfig.num_gpu_blocks",
        "ModelConfig.get_vocab_size()",
        "ModelConfig.head_dtype",
        "ModelConfig.hf_text_config",
        "ModelConfig.word_embeddings_untied_by_checkpoint",
        "SpeculativeConfig.custom_method",
        "VllmConfig.num_speculative_tokens",
    ],
    # The groups of layers in the KV cache. We recognise their managers by class name.
    "vllm.v1.worker.gpu_worker": ["Worker.model_runner"],
    "vllm.v1.worker.gpu.model_runner": [
        "GPUModelRunner.kv_cache_config",
        "GPUModelRunner.speculator",
        "GPUModelRunner.adaptive_verification",
    ],
    "vllm.v1.kv_cache_interface": [
        "AttentionSpec.kv_quant_mode",
        "AttentionSpec.state_content_bytes",
        "KVQuantMode.CUSTOM",
        "KVCacheConfig.kv_cache_groups",
        "KVCacheGroup.block_size",
        "KVCacheGroup.host_resident",
        "KVCacheGroup.manager_config",
        "ManagerConfig.manager_cls",
        "ManagerConfig.params",
    ],
    "vllm.v1.core.single_type_kv_cache_manager": [
        "ChunkedLocalAttentionManager.Params.attention_chunk_size",
        "CircularBufferManager",
        "MambaManager.Params.num_speculative_blocks",
        "SlidingWindowManager.Params.sliding_window",
    ],
    # The drafter.
    "vllm.distributed.parallel_state": [
        "get_tp_group()",
        "GroupCoordinator.broadcast(input_, src=)",
        "GroupCoordinator.broadcast_object(obj, src=)",
    ],
    f"{SPEC_DECODE}.speculator_config": ["register_speculative_method(name, config_cls)"],
    f"{SPEC_DECODE}.suffix.config": ["SuffixSpeculatorConfig.speculator_class"],
    f"{SPEC_DECODE}.speculator": [
        "BaseSpeculator.add_request(req_index, new_req_data)",
        "BaseSpeculator.capture()",
        "BaseSpeculator.init_cudagraph_manager(cudagraph_mode)",
        "BaseSpeculator.propose(input_batch, ..., dummy_run=)",
        "BaseSpeculator.reset_state()",
    ],
    f"{SPEC_DECODE}.adaptive_verification": [
        "AdaptiveVerificationManager.batches_to_profile(capture_sizes)",
        "AdaptiveVerificationManager.get_num_tokens(...)",
        "AdaptiveVerificationManager.set_cost_curves(draft_curve, verify_curve)",
        "AdaptiveVerificationManager.cost_tables",
        "AdaptiveVerificationManager._batch_budget",
    ],
    "vllm.v1.core.sched.output": ["NewRequestData.req_id"],
    "vllm.v1.worker.gpu.input_batch": ["InputBatch.idx_mapping", "InputBatch.num_reqs"],
    "vllm.v1.worker.gpu.states": [
        "RequestState.all_token_ids",
        "RequestState.max_num_reqs",
        "RequestState.total_len",
    ],
    "vllm.v1.worker.gpu.buffer_utils": ["StagedWriteTensor.gpu"],
    # The attention backend.
    "vllm.v1.attention.backends.registry": [
        "AttentionBackendEnum.CUSTOM",
        "register_backend(backend, class_path)",
    ],
    "vllm.v1.attention.backends.triton_attn": [
        "TritonAttentionBackend.customize_spec(spec)",
        "TritonAttentionBackend.get_builder_cls()",
        "TritonAttentionBackend.get_impl_cls()",
        "TritonAttentionBackend.get_preferred_block_size(default_block_size)",
        "TritonAttentionBackend.supported_kv_cache_dtypes",
        "TritonAttentionBackend.supported_kv_cache_layouts()",
        "TritonAttentionMetadataBuilder.build(common_prefix_len, common_attn_metadata, fast_build)",
        "TritonAttentionMetadataBuilder.vllm_config",
        "TritonAttentionImpl.do_kv_cache_update(layer, key, value, kv_cache, slot_mapping)",
        "TritonAttentionImpl.forward(layer, query, key, value, kv_cache, attn_metadata, output)",
        "TritonAttentionImpl.fused_output_quant_supported(quant_key)",
        *(
            f"TritonAttentionImpl.{name}"
            for name in (
                "alibi_slopes", "attn_type", "chunk_lookback", "fp8_dtype", "head_size",
                "kv_cache_dtype", "kv_sharing_target_layer_name", "logits_soft_cap", "num_heads",
                "num_kv_heads", "scale", "sinks", "sliding_window", "supports_quant_query_input",
            )
        ),
        *(
            f"TritonAttentionMetadata.{name}"
            for name in (
                "block_table", "causal", "max_query_len", "mm_prefix_range", "num_actual_tokens",
                "query_start_loc", "rswa_window", "seq_lens",
            )
        ),
    ],
    "vllm.v1.attention.ops.triton_unified_attention": [
        "unified_attention(q=, k=, v=, out=, cu_seqlens_q=, max_seqlen_q=, seqused_k=, "
        "max_seqlen_k=, softmax_scale=, causal=, window_size=, block_table=, softcap=, "
        "q_descale=, k_descale=, v_descale=)"
    ],
    "vllm.v1.attention.backend": [
        "AttentionLayer._k_scale",
        "AttentionLayer._v_scale",
        "CommonAttentionMetadata.query_start_loc_cpu",
        "CommonAttentionMetadata.seq_lens_cpu_upper_bound",
    ],
    "vllm.v1.attention.backends.fa_utils": ["get_flash_attn_version(head_size=)"],
    "vllm.vllm_flash_attn.flash_attn_interface": [
        "flash_attn_varlen_func(q=, k=, v=, out=, cu_seqlens_q=, max_seqlen_q=, seqused_k=, "
        "block_table=, max_seqlen_k=, softmax_scale=, causal=, num_splits=, fa_version=)"
    ],
    # The packed KV cache.
    "vllm.config.cache": ["register_kv_cache_dtype(name)"],
    "vllm.v1.kv_cache_layout": ["KVCacheLayout.is_block_contiguous"],
    # Packed weights.
    "vllm.logger": ["init_logger(name)"],
    f"{LAYERS}.linear": ["LinearBase.prefix", "ColumnParallelLinear.output_size_per_partition"],
    f"{LAYERS}.quantization": ["register_quantization_config(quantization)"],
    f"{LAYERS}.quantization.base_config": [
        "QuantizationConfig.from_config(config)",
        "QuantizationConfig.get_config_filenames()",
        "QuantizationConfig.get_min_capability()",
        "QuantizationConfig.get_name()",
        "QuantizationConfig.get_quant_method(layer, prefix)",
        "QuantizationConfig.get_supported_act_dtypes()",
    ],
    f"{LAYERS}.quantization.online.fp8": [
        "OnlineLinearBase.activation_quant_key",
        "OnlineLinearBase.apply(layer, x, bias)",
        "OnlineLinearBase.process_weights_after_loading(layer)",
    ],
    f"{LAYERS}.vocab_parallel_embedding": [
        "ParallelLMHead.num_embeddings_per_partition",
        "UnquantizedEmbeddingMethod.apply(layer, x, bias)",
        "UnquantizedEmbeddingMethod.embedding(layer, input_)",
        "UnquantizedEmbeddingMethod.process_weights_after_loading(layer)",
        "VocabParallelEmbedding.prefix",
    ],
    "vllm.utils.torch_utils": ["get_accelerator_view_from_cpu_tensor(cpu_tensor)"],
    "vllm.model_executor.model_loader.reload.layerwise": ["get_layerwise_info(layer)"],
    "vllm.model_executor.model_loader.reload.types": ["LayerReloadingInfo.load_numel"],
    "vllm.model_executor.utils": ["replace_parameter(layer, param_name, new_tensor)"],
    # `replicas.installed` reads this in the command's process, and does without it if it is gone.
    "vllm.transformers_utils.config": ["_CONFIG_REGISTRY"],
}  # fmt: skip
# Only in the CPU builds, which are older. The tests check these against the installed one.
USED_ON_CPUS = {
    "vllm.v1.worker.cpu_model_runner": [
        "CPUModelRunner._bookkeeping_sync(...)",
        "CPUModelRunner.input_batch",
    ],
}

MODULE_OF = {
    re.split(r"[.(]", entry)[0]: module
    for module, entries in (USED | USED_ON_CPUS).items()
    for entry in entries
}


def __getattr__(name: str) -> Any:
    if name not in MODULE_OF:
        raise AttributeError(f"{name} is not among the names of vLLM that {__name__} lists.")
    value = globals()[name] = getattr(importlib.import_module(MODULE_OF[name]), name)
    return value


def find(name: str) -> Any:
    """Return the named object, or None if the installed vLLM is too old to have it."""
    try:
        return __getattr__(name)
    except (ImportError, AttributeError):
        return None


def replace(name: str, ours: Any) -> None:
    """Make vLLM use our class where it has no setting for one."""
    setattr(importlib.import_module(MODULE_OF[name]), name, ours)
