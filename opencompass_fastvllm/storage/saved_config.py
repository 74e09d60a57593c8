"""Reads the config that OpenCompass saved in a run's folder, without running it."""

import ast
import contextlib
from typing import Any

from opencompass_fastvllm.storage.run_folder import RunFolder

# `fastvllm run --keep-thinking` leaves this in it.
KEEP_THINKING_KEY = "fastvllm_keep_thinking"


class _CallsToLiterals(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if not (isinstance(node.func, ast.Name) and node.func.id == "dict"):
            return node
        if node.args:  # how it writes keys that are no identifiers
            return node.args[0]
        keys: list[ast.expr | None] = [ast.Constant(it.arg) for it in node.keywords]
        return ast.Dict(keys, [it.value for it in node.keywords])


def saved_config(run: RunFolder, invocation: str) -> dict[str, Any]:
    """Whatever in it is plain data."""
    config = {}
    with contextlib.suppress(OSError, SyntaxError, ValueError):
        for line in ast.parse(run.config(invocation).read_bytes()).body:
            if isinstance(line, ast.Assign) and isinstance(name := line.targets[0], ast.Name):
                with contextlib.suppress(ValueError):
                    config[name.id] = ast.literal_eval(_CallsToLiterals().visit(line.value))
    return config
