"""A vLLM engine, driven one step at a time. Runs inside the worker process."""

import contextlib
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from vllm import LLM, EngineArgs, SamplingParams
from vllm.lora.request import LoRARequest
from vllm.sampling_params import RequestOutputKind

from opencompass_fastvllm.checkpoints import hubs
from opencompass_fastvllm.checkpoints.tensors import refuse_missing_tensors
from opencompass_fastvllm.engine import extensions, internals, kv_groups
from opencompass_fastvllm.replicas.protocol import Chunk, Measured, Ready, Request, Scored
from opencompass_fastvllm.settings.engine import EngineSpec
from opencompass_fastvllm.settings.extensions import OUR_KWARGS, ours_among
from opencompass_fastvllm.settings.offload import with_connector
from opencompass_fastvllm.traces.outcome import ENDINGS

MOST_IMAGE_THREADS = 8


class Prepared(NamedTuple):
    prompt: Any
    length: int  # with its images' tokens


class Engine:
    # What vLLM raises for a request that it will not run. Newer versions have a class for it.
    refusals = (ValueError, TypeError, internals.find("VLLMClientError") or ValueError)

    def __init__(self, spec: EngineSpec) -> None:
        self.spec = spec
        if hubs.is_local(spec.path):
            refuse_missing_tensors(spec.path, spec.kwargs)
        self.image_threads = min(MOST_IMAGE_THREADS, len(os.sched_getaffinity(0)))
        # vLLM's processor can be shared between threads only while its cache is off.
        self._parallel = spec.kwargs.get("mm_processor_cache_gb") == 0
        self._parallel &= hasattr(EngineArgs, "renderer_num_workers")
        self._processing: contextlib.AbstractContextManager[object] = threading.Lock()
        self.extended = bool(ours_among(spec.kwargs))
        kwargs = extensions.enabled(spec.kwargs) if self.extended else spec.kwargs
        kwargs = with_connector({name: kwargs[name] for name in kwargs if name not in OUR_KWARGS})
        # As an argument, vLLM would log the token, and would not pass it to every download.
        if isinstance(kwargs.get("hf_token"), str):
            os.environ["HF_TOKEN"] = kwargs.pop("hf_token")
        if internals.current_platform.is_cpu():
            kwargs.setdefault("worker_extension_cls", f"{__package__}.cpu_seeds.Extension")
        # A user's own extension takes the place of ours.
        extension = kwargs.setdefault("worker_extension_cls", f"{kv_groups.__name__}.Reader")
        self._reads_groups = str(extension).startswith(f"{__package__}.")
        # Built through LLM, as OpenCompass does: LLMEngine alone picks far smaller batch limits.
        self._llm = LLM(spec.path, **kwargs)
        if not hubs.is_local(spec.path):  # only now are its weights sure to be on the disk
            refuse_missing_tensors(spec.path, spec.kwargs)
        self.llm_engine = self._llm.llm_engine
        self._lora = LoRARequest("adapter", 1, spec.lora_path) if spec.lora_path else None
        self._scoring: dict[int, Sequence[int]] = {}
        self._generated = {"tokens": 0, "sequence_steps": 0}

    def describe(self) -> Ready:
        config = self.llm_engine.vllm_config
        cache = config.cache_config
        context_length, sequences = (
            config.model_config.max_model_len,
            config.scheduler_config.max_num_seqs,
        )
        groups = self._llm.collective_rpc("fastvllm_kv_groups")[0] if self._reads_groups else []
        if mixed := kv_groups.capacity(groups, cache.num_gpu_blocks, cache.enable_prefix_caching):
            return Ready(context_length, mixed.kv_tokens, sequences, mixed.footprint)
        kv_tokens = getattr(cache, "kv_cache_size_tokens", None)
        return Ready(
            context_length, kv_tokens or cache.num_gpu_blocks * cache.block_size, sequences
        )

    def measure(self) -> Measured:
        return Measured(**self._generated, **self._llm.collective_rpc("fastvllm_figures")[0])

    @contextlib.contextmanager
    def assuming_cheap_drafts(self) -> Iterator[None]:
        """Within this context, verify many draft tokens, even where that is slower."""
        self._tell_extensions("fastvllm_assume_cheap_drafts", True)
        yield
        self._tell_extensions("fastvllm_assume_cheap_drafts", False)

    def forget_requests(self) -> None:
        """Clear what the drafter has learned, and its step statistics."""
        self._tell_extensions("fastvllm_forget_requests")

    def _tell_extensions(self, method: str, *args: object) -> None:
        if self.extended:
            self._llm.collective_rpc(method, args=args)

    @property
    def busy(self) -> bool:
        return bool(self.llm_engine.has_unfinished_requests())

    def prepare(self, request: Request) -> Prepared:
        """Preprocess a request's prompt and images. This is safe to call from other threads."""
        prompt: dict[str, Any] = {"prompt_token_ids": list(request.tokens)}
        if request.media:
            prompt["multi_modal_data"] = {
                "image": [image.decode() for image in request.media.images]
            }
        renderer = getattr(self.llm_engine, "renderer", None)
        with self._processing if request.media else contextlib.nullcontext():
            if renderer and hasattr(renderer, "render_cmpl"):
                prompt = renderer.render_cmpl([prompt])[0]
            elif request.media:  # older engines process it again as they add it
                seen = self.llm_engine.input_processor.input_preprocessor.preprocess(prompt)
                return Prepared(prompt, len(seen["prompt_token_ids"]))
        if request.media and self._parallel:
            # Only now drop the lock: the first image builds the processor, which takes seconds.
            self._processing = contextlib.nullcontext()
        return Prepared(prompt, len(prompt["prompt_token_ids"]))

    def add(self, request: Request, prepared: Prepared) -> None:
        if request.scored:
            self._scoring[request.id] = request.tokens[-request.scored :]
            options = {"prompt_logprobs": 0, "output_kind": RequestOutputKind.FINAL_ONLY}
        else:
            options = {"output_kind": RequestOutputKind.DELTA}
        self.submit(str(request.id), prepared, {**request.sampling, **options})

    def submit(self, name: str, prepared: Prepared, sampling: Mapping[str, Any]) -> None:
        params = SamplingParams(**sampling, detokenize=False)
        unprocessed = "multi_modal_data" in prepared.prompt
        with self._processing if unprocessed else contextlib.nullcontext():
            self.llm_engine.add_request(name, prepared.prompt, params, lora_request=self._lora)

    def cancel(self, ids: Sequence[int]) -> None:
        self.llm_engine.abort_request([str(request_id) for request_id in ids])
        for request_id in ids:
            self._scoring.pop(request_id, None)

    def step(self) -> tuple[list[Chunk], list[Scored]]:
        chunks: list[Chunk] = []
        scores = []
        for result in self.llm_engine.step():
            if tokens := self._scoring.pop(int(result.request_id), None):
                positions = zip(tokens, list(result.prompt_logprobs)[-len(tokens) :], strict=True)
                total = sum(position[token].logprob for token, position in positions)
                scores.append(Scored(int(result.request_id), total))
                continue
            output = result.outputs[0]
            reason = output.finish_reason
            if reason and reason not in ENDINGS:
                raise RuntimeError(f"vLLM ended a request with finish_reason={reason!r}")
            chunks.append((int(result.request_id), list(output.token_ids), ENDINGS.get(reason)))
        self._generated["tokens"] += sum(len(tokens) for _, tokens, _ in chunks)
        self._generated["sequence_steps"] += len(chunks)
        return chunks, scores
