"""Our use of vLLM's internals, against its real GPU wheels. No GPU is needed."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest

from opencompass_fastvllm.engine import internals
from opencompass_fastvllm.settings.extensions import EXTENSIBLE_VLLM, NEWEST_TESTED_VLLM
from tests.support.vllm_names import entries, mismatch

ROOT = Path(__file__).parents[2]
INSIDE = Path(__file__).with_name("on_a_wheel.py")
SOURCES = [
    ast.parse(file.read_bytes())
    for file in (ROOT / "opencompass_fastvllm").rglob("*.py")
    if "configs" not in file.parts
]
DOCUMENTED = {"vllm", "vllm.lora.request", "vllm.sampling_params", "vllm.tokenizers"}
OPTIONAL = {"vllm.transformers_utils"}  # for one name, which is on the list too


@pytest.mark.parametrize("version", [EXTENSIBLE_VLLM, NEWEST_TESTED_VLLM])
def test_on_the_real_wheel(version):
    wheel = ROOT / ".vllm" / version
    if not wheel.exists():
        pytest.skip(f"`make test` fetches vLLM {version} into .vllm")
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    search_path = os.pathsep.join([str(wheel), env["PYTHONPATH"]])
    env |= dict(PYTHONPATH=search_path, FASTVLLM_TEST_WHEEL=version, CUDA_VISIBLE_DEVICES="")
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    command = [sys.executable, "-m", "pytest", "--noconftest", "--tb=short", INSIDE]
    result = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_lock_is_the_newest_vllm_that_is_tested():
    assert f"\nvllm=={NEWEST_TESTED_VLLM}\n" in (ROOT / "requirements" / "gpu.lock").read_text()


@pytest.mark.skipif(not internals.find("CPUModelRunner"), reason="needs a CPU build")
def test_the_names_for_cpus_are_in_the_installed_build():
    assert [found for entry in entries(internals.USED_ON_CPUS) if (found := mismatch(*entry))] == []


def test_the_source_takes_vllms_internals_only_from_that_list():
    nodes = [node for source in SOURCES for node in ast.walk(source)]
    imported = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    imported |= {
        alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names
    }
    assert {name for name in imported if name.split(".")[0] == "vllm"} <= DOCUMENTED | OPTIONAL
    attributes = (node for node in nodes if isinstance(node, ast.Attribute))
    used = {node.attr for node in attributes if getattr(node.value, "id", "") == "internals"}
    assert used - {"find", "replace"} <= internals.MODULE_OF.keys()


@pytest.mark.parametrize(
    "entry",
    ["Thread.gone", "Thread.join(seconds)", "Thread.join(wait=)", "Thread.setName()", "gone()"],
)
def test_a_changed_name_or_signature_is_noticed(entry):
    assert mismatch("threading", entry) and not mismatch("threading", "Thread.join(timeout=)")
