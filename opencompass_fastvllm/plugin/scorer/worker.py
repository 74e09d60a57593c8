"""The process that runs a user's scorer, so that a hang or a crash costs only one row."""

import asyncio
import importlib.util
import inspect
import math
import sys
import traceback
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from opencompass_fastvllm.errors import ConfigError

VERL_ARGUMENTS = ("data_source", "solution_str", "ground_truth", "extra_info")


class ScorerInput(NamedTuple):
    answer: str
    output: str  # with its thinking
    gold: Any
    row: dict[str, Any]
    dataset: str


def load(file: Path, name: str) -> Callable[..., Any]:
    sys.path[0] = str(file.parent)  # as for a script, so that it imports the modules beside it
    module_name = "fastvllm_scorer" if file.stem in sys.modules else file.stem
    spec = importlib.util.spec_from_file_location(module_name, file)
    assert spec
    module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
    # Cached bytecode would hide an edit of the same length within the same second.
    sys.dont_write_bytecode = True
    exec(compile(file.read_bytes(), file, "exec"), vars(module))
    if not callable(function := getattr(module, name, None)):
        own = [
            key
            for key, value in vars(module).items()
            if inspect.isfunction(value) and value.__module__ == module_name
        ]
        raise ConfigError(f"it has no function {name!r}. It has {', '.join(own) or 'none'}")
    return function  # type: ignore[no-any-return]


def call(function: Callable[..., Any], given: ScorerInput) -> Any:
    """Call a scorer in the way that its parameters ask for."""
    parameters = inspect.signature(function).parameters
    kinds = {parameter.kind for parameter in parameters.values()}
    row = given.row
    # verl shows a reward the whole output, and a reward for the format looks for the thinking.
    truth = row.get("reward_model.ground_truth", given.gold)
    values = row.get("data_source", given.dataset), given.output, truth
    verls = dict(zip(VERL_ARGUMENTS, (*values, row.get("extra_info") or {}), strict=True))
    if "solution_str" in parameters or kinds == {inspect.Parameter.VAR_KEYWORD}:
        takes_all = inspect.Parameter.VAR_KEYWORD in kinds
        return function(**{key: verls[key] for key in verls if takes_all or key in parameters})
    if "data_source" in list(parameters)[:1]:
        return function(*list(verls.values())[: len(parameters)])
    # A third parameter with a default of its own is an option, such as a tolerance.
    takes_row = inspect.Parameter.VAR_POSITIONAL in kinds or any(
        third.kind <= third.POSITIONAL_OR_KEYWORD
        and (third.name == "row" or third.default is third.empty or third.default is None)
        for third in list(parameters.values())[2:3]
    )
    return function(given.answer, given.gold, *[row] * takes_row)


def reward_in(returned: Any) -> bool | float:
    value = asyncio.run(returned) if inspect.iscoroutine(returned) else returned
    value = value["score"] if isinstance(value, Mapping) and "score" in value else value
    value = value.item() if hasattr(value, "item") else value  # numpy's and torch's scalars
    if isinstance(value, bool):
        return value
    if hasattr(value, "__float__") and math.isfinite(value):
        return float(value)
    raise ConfigError(f"it returned {value!r:.60}, and not a bool, a number or a dict with a score")


def _problem(error: BaseException, file: Path) -> str:
    if isinstance(error, ConfigError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if Path(frame.filename).parent == file.parent]
    place = f" at {Path(own[-1].filename).name}:{own[-1].lineno}" if own else ""
    return f"it raised {type(error).__name__}{place} ({error!s:.200})"


def serve(connection: Connection, file: Path, name: str) -> None:
    """Send a reward and a problem, one of them None, after loading and for each input."""
    try:
        function = load(file, name)
    except (Exception, SystemExit) as error:
        return connection.send((None, _problem(error, file)))
    connection.send((None, None))
    while given := connection.recv():
        try:
            connection.send((reward_in(call(function, ScorerInput(*given))), None))
        except (Exception, SystemExit) as error:
            connection.send((None, _problem(error, file)))


if __name__ == "__main__":
    descriptor, path, function_name = sys.argv[1:]
    del sys.argv[1:]
    serve(Connection(int(descriptor)), Path(path), function_name)
