"""Workers with a planted fault. Only an engine that speculates has it, so plain vLLM is clean."""

import math

import torch
from vllm.v1.worker.gpu_worker import Worker


class TooHot(Worker):
    """Samples at a temperature 0.05 above the one that was asked for."""

    change = 0.05

    def execute_model(self, scheduler_output):
        for request in scheduler_output.scheduled_new_reqs:
            if self.vllm_config.speculative_config and request.sampling_params.temperature:
                request.sampling_params = request.sampling_params.clone()
                request.sampling_params.temperature += self.change
        return super().execute_model(scheduler_output)


class TooCold(TooHot):
    change = -0.05


class AcceptsEveryDraft(Worker):
    def compile_or_warm_up_model(self):
        if config := self.vllm_config.speculative_config:
            always = torch.ones(config.num_speculative_tokens, device=self.device)
            self.model_runner.rejection_sampler.synthetic_conditional_rates = always
        return super().compile_or_warm_up_model()


class SeesOneTokenAhead(Worker):
    """Our attention's causal mask is off by one, and its own comparison with vLLM's is off."""

    def init_device(self):
        from opencompass_fastvllm.engine.attention import kernel, tilings

        right, source = "length - new + token,", kernel._attend_rows.src
        assert source.count(right) == 1
        kernel._attend_rows._unsafe_update_src(source.replace(right, "length - new + token + 1,"))
        tilings.MOST_ERROR = math.inf
        super().init_device()


class NeverWritesItsCache(Worker):
    """As if a new vLLM no longer called our method. Decoding and prefill must not then agree."""

    def init_device(self):
        from opencompass_fastvllm.engine.attention.backend import SplitImpl

        SplitImpl.do_kv_cache_update = lambda *_: None
        super().init_device()
