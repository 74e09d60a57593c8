"""Checks an entry of `engine.internals` against whichever vLLM is imported."""

import ast
import importlib
import inspect
import textwrap


def entries(table):
    return [(module, entry) for module, listed in table.items() for entry in listed]


def mismatch(module, entry):
    """What is wrong with it, or None."""
    path, is_called, parameters = entry.rstrip(")").partition("(")
    *owners, name = path.split(".")
    try:
        owner = importlib.import_module(module)
        for part in owners:
            owner = getattr(owner, part)
        if not is_called:
            return None if hasattr(owner, name) or name in _fields(owner) else f"{path} is gone"
        _check_call(getattr(owner, name), list(filter(None, parameters.split(", "))))
    except (ImportError, AttributeError, TypeError) as error:
        return f"{entry}: {error}"
    return None


def _fields(kind):
    """The attributes that a class declares, or that its methods set."""
    names = set()
    for parent in (item for item in kind.__mro__ if item.__module__.startswith("vllm.")):
        names |= vars(parent).get("__annotations__", {}).keys()
        nodes = ast.walk(ast.parse(textwrap.dedent(inspect.getsource(parent))))
        stored = (
            item for item in nodes if type(item) is ast.Attribute and type(item.ctx) is ast.Store
        )
        names |= {item.attr for item in stored}
    return names


def _check_call(function, ours):
    signature = inspect.signature(function)
    theirs = [it for name, it in signature.parameters.items() if name != "self"]
    positional = [name for name in ours if name != "..." and not name.endswith("=")]
    found = [item.name for item in theirs[: len(positional)]]
    if found != positional:
        raise TypeError(f"its first parameters are {found}")
    keywords = {name.rstrip("="): None for name in ours if name.endswith("=")}
    if unknown := keywords.keys() - signature.parameters.keys():
        raise TypeError(f"it has no {sorted(unknown)}")
    if "..." not in ours:
        signature.replace(parameters=theirs).bind(*positional, **keywords)
