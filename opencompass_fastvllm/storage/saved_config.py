"""Read the configs that OpenCompass saved in a run's folder, without running them."""

import ast
import contextlib
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opencompass_fastvllm.credentials import MASK

if TYPE_CHECKING:
    from opencompass_fastvllm.storage.run_folder import RunFolder

# `fastvllm run --keep-thinking` sets this key in the config.
KEEP_THINKING_KEY = "fastvllm_keep_thinking"
# And `fastvllm run -m infer` this one, since any command may then score its rows.
SCORED_LATER_KEY = "fastvllm_scored_later"


class _CallsToLiterals(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.func, ast.Attribute) and node.func.attr == "secret":
            return ast.Constant(MASK)
        if not (isinstance(node.func, ast.Name) and node.func.id == "dict"):
            return node
        if node.args:  # mmengine writes dict({...}) when a key is not an identifier
            return node.args[0]
        keys: list[ast.expr | None] = [ast.Constant(keyword.arg) for keyword in node.keywords]
        return ast.Dict(keys, [keyword.value for keyword in node.keywords])


def read_saved_config(file: Path) -> dict[str, Any]:
    """Return the variables of a saved config that are plain data, or {} if it is unreadable."""
    config = {}
    with contextlib.suppress(OSError, SyntaxError, ValueError):
        for line in ast.parse(file.read_bytes()).body:
            if isinstance(line, ast.Assign) and isinstance(name := line.targets[0], ast.Name):
                with contextlib.suppress(ValueError):
                    config[name.id] = ast.literal_eval(_CallsToLiterals().visit(line.value))
    return config


def saved_abbrs(file: Path) -> list[str]:
    """Return every abbr in a saved config, even in a variable that is not plain data."""
    return _abbrs_in(file.read_bytes())


@lru_cache(maxsize=64)  # each dataset asks, and a config can have megabytes
def _abbrs_in(source: bytes) -> list[str]:
    try:
        tree = _CallsToLiterals().visit(ast.parse(source))
    except (SyntaxError, ValueError):
        return []
    return [
        value.value
        for node in ast.walk(tree)
        if isinstance(node, ast.Dict)
        for key, value in zip(node.keys, node.values, strict=True)
        if isinstance(key, ast.Constant) and key.value == "abbr"
        if isinstance(value, ast.Constant) and isinstance(value.value, str)
    ]


def saved_config(run: "RunFolder", invocation: str) -> dict[str, Any]:
    """Return the config of one command that worked in this run."""
    return read_saved_config(run.config(invocation))
