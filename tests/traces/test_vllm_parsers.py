"""Every reasoning parser of vLLM has a thinking format of ours."""

import ast
import importlib.util
from pathlib import Path

import pytest

from opencompass_fastvllm.settings.extensions import EXTENSIBLE_VLLM, NEWEST_TESTED_VLLM
from opencompass_fastvllm.traces import formats

# The parsers whose markers each format reads.
PARSERS = {
    "think": "deepseek_r1 deepseek_v3 deepseek_v4 deepseek_v41 ernie45 glm45 glm47 holo2 "
    "granite_thinking_parser hunyuan_a13b kimi_k2 ling3 mimo minicpmv minimax_m2 "
    "minimax_m2_append_think nemotron_v3 olmo3 poolside_v1 qwen3 qwen4 ripple step3 step3p5 step5 "
    "zaya",
    "cohere": "cohere_command3 cohere_command4",
    "declared": "beam hf",
    "ergo": "ergo",
    "gemma4": "gemma4",
    "granite": "granite",
    "harmony": "openai_gptoss",
    "hunyuan": "hy_v3 hy_v4",
    "inkling": "inkling",
    "k2-horizon": "k2_horizon",
    "kimi-k3": "kimi_k3",
    "magistral": "mistral",
    "minimax-m3": "minimax_m3",
    "muse": "muse muse_glimmer musespark",
    "plamo3": "plamo3",
    "seed-oss": "seed_oss",
}


def source_of(version):
    if version == "installed":
        return Path(importlib.util.find_spec("vllm").origin).parent
    if not (folder := Path(__file__).parents[2] / ".vllm" / version / "vllm").exists():
        pytest.skip(f"`make test` fetches vLLM {version} into .vllm")
    return folder


@pytest.mark.parametrize("version", ["installed", EXTENSIBLE_VLLM, NEWEST_TESTED_VLLM])
def test_every_reasoning_parser_is_accounted_for(version):
    module = ast.parse((source_of(version) / "reasoning/__init__.py").read_bytes())
    [registered] = [
        ast.literal_eval(node.value)
        for node in module.body
        if isinstance(node, ast.Assign) and node.targets[0].id == "_REASONING_PARSERS_TO_REGISTER"
    ]
    unknown = registered.keys() - " ".join(PARSERS.values()).split()
    assert not unknown, "Read these parsers, add their markers to traces.formats, and list them."


def test_the_formats_exist_and_have_vllms_markers():
    vllm = source_of(NEWEST_TESTED_VLLM)
    files = (
        file
        for name in ("reasoning", "parser", "tokenizers")
        for file in (vllm / name).glob("*.py")
    )
    source = "".join(file.read_text() for file in files)
    fixed = [fmt for fmt in formats.FORMATS if fmt.name != "kimi"]  # vLLM has no parser for Kimi-VL
    assert PARSERS.keys() - {fmt.name for fmt in fixed} == {"declared", "hunyuan"}
    assert [mark for fmt in fixed for mark in (fmt.start, fmt.end) if mark not in source] == []
