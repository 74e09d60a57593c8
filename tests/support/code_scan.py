"""Finds the parts of OpenCompass's source from which a call can reach `eval`, `exec` or the like.

It errs towards finding too much: to mention a function or a class counts as calling all of it.
"""

import ast
import re
from pathlib import Path

RUNS_CODE = re.compile(
    r"(builtins\.)?(eval|exec)|os\.(system|popen|exec\w+|spawn\w+)|runpy\..*"
    r"|subprocess\.(run|call|Popen|check_\w+|get\w*output)"
    r"|(.*\.)?sympy\.(.*\.)?(sympify|parse_expr|S|N|n?simplify|lambdify|expand|factor|solve)"
    r"|(pyext|human_eval|evalplus|bigcodebench|nbclient|jupyter_client|gradio_client|lagent)\b.*"
)
SCORES = re.compile(r"Evaluator|Summarizer|postprocess|ICL_EVALUATORS", re.IGNORECASE)
DOTTED = re.compile(r"[\w.]+")
SKIPPED = {"configs", "cli", "models", "partitioners", "runners", "tasks"}


class Module:
    def __init__(self, file, root):
        parts = file.relative_to(root.parent).with_suffix("").parts
        self.name = ".".join(parts).removesuffix(".__init__")
        tree = ast.parse(file.read_bytes())
        self.imported, self.starred, self.defined = {}, [], {}
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                self.imported |= {alias.asname: alias.name for alias in node.names if alias.asname}
            elif isinstance(node, ast.ImportFrom):
                package = parts[: -node.level] if node.level else ()
                source = ".".join(filter(None, [*package, node.module]))
                for alias in node.names:
                    if alias.name == "*":
                        self.starred.append(source)
                    self.imported[alias.asname or alias.name] = f"{source}.{alias.name}"
        for node in tree.body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                self.defined[node.name] = node
            elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
                self.defined.setdefault(node.targets[0].id, node)


def _resolve(dotted, module, modules, depth=0):
    """Return the (module, name) that a dotted name means, or its full name if it is foreign."""
    head, _, rest = dotted.partition(".")
    if head in module.defined:
        return module.name, head
    full = f"{module.imported.get(head, head)}.{rest}".rstrip(".")
    places = [(source, dotted) for source in module.starred if head not in module.imported]
    words = full.split(".")
    places += [(".".join(words[:n]), ".".join(words[n:])) for n in range(len(words) - 1, 0, -1)]
    for source, name in places:
        if source in modules and depth < 4:
            found = _resolve(name, modules[source], modules, depth + 1)
            if isinstance(found, tuple):
                return found
    return f"sympy.{full}" if "sympy" in module.starred and not RUNS_CODE.fullmatch(full) else full


def _mentions(definition):
    for node in ast.walk(definition):
        if isinstance(node, ast.Name):
            yield node.id
        elif isinstance(node, ast.Attribute) and DOTTED.fullmatch(name := ast.unparse(node)):
            yield name


def scorers_that_reach_code(root: Path):
    """Return each such evaluator, postprocessor or summarizer, with the calls that it reaches."""
    files = [file for file in root.rglob("*.py") if file.relative_to(root).parts[0] not in SKIPPED]
    modules = {module.name: module for module in (Module(file, root) for file in files)}
    uses, reaches = {}, {}
    for module in modules.values():
        for name, node in module.defined.items():
            found = {_resolve(each, module, modules) for each in set(_mentions(node))}
            uses[module.name, name] = {each for each in found if isinstance(each, tuple)}
            calls = (each for each in found if isinstance(each, str) and RUNS_CODE.fullmatch(each))
            reaches[module.name, name] = {f"{call} in {name}" for call in calls}
    grew = True
    while grew:
        before = sum(map(len, reaches.values()))
        for user, used in uses.items():
            reaches[user] = reaches[user].union(*(reaches[each] for each in used))
        grew = sum(map(len, reaches.values())) > before

    def scores(module, name):
        node = modules[module].defined[name]
        around = [*getattr(node, "bases", ()), *getattr(node, "decorator_list", ())]
        is_public = not (name.startswith("_") or isinstance(node, ast.Assign))
        return is_public and SCORES.search(" ".join([name, *map(ast.unparse, around)]))

    return {key: calls for key, calls in reaches.items() if calls and scores(*key)}
