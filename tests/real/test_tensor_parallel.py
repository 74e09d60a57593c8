import shutil
from pathlib import Path

import pytest
import torch
from transformers import LlamaConfig, LlamaForCausalLM

from tests.real.conftest import GPUS
from tests.support import runs
from tests.support.commands import run

ON_TWO_CORES = dict(
    tensor_parallel_size=2,
    dtype="float32",
    enforce_eager=True,
    max_model_len=256,
    gpu_memory_utilization=0.1,
    max_num_batched_tokens=2048,
    max_num_seqs=16,
    num_gpu_blocks_override=64,
)


@pytest.mark.skipif(GPUS and torch.cuda.device_count() < 2, reason="it needs two GPUs, or none")
def test_two_ranks_give_the_text_of_transformers(model_path, tokenizer, monkeypatch):
    monkeypatch.setenv("VLLM_ENABLE_V1_MULTIPROCESSING", "1")
    if not GPUS:
        monkeypatch.setenv("FASTVLLM_TEST_FORK", "ranks")  # the engine core is still spawned
    torch.manual_seed(0)
    sizes = dict(hidden_size=256, intermediate_size=256, num_hidden_layers=2, initializer_range=0.2)
    heads = dict(num_attention_heads=4, num_key_value_heads=2)
    reference = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), **sizes, **heads))
    reference.save_pretrained("tiny")
    for file in Path(model_path).glob("tokenizer*"):
        shutil.copy(file, "tiny")

    def expected(question):
        chat = [dict(role="user", content=f"{question}\n")]
        text = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
        prompt = torch.tensor([tokenizer.encode(text)])
        made = reference.generate(prompt, max_new_tokens=8, do_sample=False)
        return tokenizer.decode(made[0, prompt.shape[1] :])

    answers = [expected("One"), expected("Two"), "neither"]
    rows = [dict(question=q, answer=a) for q, a in zip(["One", "Two", "Six"], answers, strict=True)]
    exact = dict(eval_cfg=dict(evaluator=dict(type="AccwithDetailsEvaluator")))
    options = dict(model_kwargs=ON_TWO_CORES, max_out_len=8, run_cfg=dict(num_gpus=2 * GPUS))
    model = runs.model(Path("tiny").absolute(), **options)
    shared_before = set(Path("/dev/shm").iterdir())
    assert run([model], [runs.dataset("data", rows) | exact], "--debug").exit_code == 0
    assert runs.column("data")[:2] == answers[:2]
    assert round(runs.results("data")["accuracy"]) == 67
    assert (
        not {file for file in Path("/dev/shm").iterdir() if "loky" not in file.name} - shared_before
    )
