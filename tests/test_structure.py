import ast
from collections import Counter
from pathlib import Path

import opencompass_fastvllm
from opencompass_fastvllm.plugin.hooks import PRIVATE_NAMES

ROOT = Path(opencompass_fastvllm.__file__).parent
SOURCES = [file for file in ROOT.rglob("*.py") if "configs" not in file.parts]


def test_each_private_name_of_opencompass_that_we_use_exists():
    for owner, names in PRIVATE_NAMES.items():
        assert [name for name in names if not hasattr(owner, name)] == []


def test_no_private_name_is_imported_from_opencompass():
    nodes = (node for file in SOURCES for node in ast.walk(ast.parse(file.read_bytes())))
    imports = (node for node in nodes if isinstance(node, ast.ImportFrom))
    stock = (node for node in imports if node.module.split(".")[0] == "opencompass")
    assert [alias.name for node in stock for alias in node.names if alias.name[0] == "_"] == []


def test_no_package_has_over_a_fifth_of_the_source():
    lines = Counter()
    for file in SOURCES:
        lines[file.relative_to(ROOT).parts[0]] += len(file.read_bytes().splitlines())
    assert max(lines.values()) <= lines.total() / 5, lines
