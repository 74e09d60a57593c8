"""python -m benchmarks.worker: what a token costs between vLLM's core and our coordinator."""

import pickle
import tempfile
import time
from array import array
from pathlib import Path
from unittest.mock import Mock

from vllm.v1.engine import EngineCoreOutput, EngineCoreOutputs

from benchmarks.stage import write_model
from opencompass_fastvllm.engine.driver import Engine
from opencompass_fastvllm.replicas.bundler import Bundler
from opencompass_fastvllm.replicas.protocol import Request
from opencompass_fastvllm.settings.engine import EngineSpec

SEQUENCES, STEPS, PROMPT = 1024, 500, 128


def main() -> None:
    small = dict(load_format="dummy", skip_tokenizer_init=True, enforce_eager=True, dtype="float32")
    with tempfile.TemporaryDirectory() as folder:
        write_model("tiny", Path(folder), "Qwen2ForCausalLM")
        engine = Engine(EngineSpec(folder, dict(small, max_model_len=1024)))
    real_core, core = engine.llm_engine.engine_core, Mock()  # which takes no time to make a token
    engine.llm_engine.engine_core = core

    started = time.perf_counter()
    for number in range(SEQUENCES):
        sampling = dict(temperature=0.6, top_p=0.95, seed=number, max_tokens=STEPS + 1)
        request = Request(number, array("i", range(PROMPT)), sampling, None, None)
        engine.add(request, engine.prepare(request))
    print(f"{(time.perf_counter() - started) / SEQUENCES * 1e6:.0f} µs to add a request")

    ids = (call.args[0].request_id for call in core.add_request.call_args_list)
    outputs = [EngineCoreOutput(request_id, [1000]) for request_id in ids]
    core.get_output.return_value = EngineCoreOutputs(outputs=outputs)
    bundler, started = Bundler(pickle.dumps), time.perf_counter()
    for _ in range(STEPS):
        chunks, _ = engine.step()
        assert len(chunks) == SEQUENCES
        bundler.add(chunks)
    each = (time.perf_counter() - started) / (STEPS * SEQUENCES)
    print(f"{each * 1e6:.1f} µs a token, or {1 / each:,.0f} tokens/s")
    real_core.shutdown()


if __name__ == "__main__":
    main()
