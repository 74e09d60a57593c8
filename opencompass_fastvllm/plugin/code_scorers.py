"""Lists OpenCompass's evaluators and postprocessors that run a model's output as code.

A test scans OpenCompass's source, and fails if one is missing here.
"""

import contextlib
from collections.abc import Iterator, Mapping
from enum import Enum, auto
from typing import Any, NamedTuple

from opencompass.registry import DICT_POSTPROCESSORS, ICL_EVALUATORS, TEXT_POSTPROCESSORS


class Runs(Enum):
    PROGRAMS = auto()  # each under the evaluator's own time limit
    EXPRESSIONS = auto()  # through eval(), which sympy also calls on a string
    ELSEWHERE = auto()  # it sends the code to a service, and runs nothing here
    ONLY_UNCONFINED = auto()  # it needs a compiler, a Jupyter kernel or files of its own


# A subclass counts as the nearest class that is listed.
LISTED = {
    Runs.PROGRAMS: (
        "APPSEvaluator", "CRUXEvalOEvaluator", "HumanEvalEvaluator", "LCBCodeExecutionEvaluator",
        "LCBCodeGenerationEvaluator", "LCEvaluator", "LCPassKEvaluator", "MBPPEvaluator",
        "MBPPEvaluator2", "MBPPPassKEvaluator", "TACOEvaluator",
    ),
    Runs.EXPRESSIONS: (
        "Game24Evaluator", "LCBTestOutputEvaluator", "MedCalcOfficial_Evaluator",
        "SRbenchDatasetEvaluator", "TheoremQAEvaluatorV3", "korbenchEvaluator",
        "TheoremQA_postprocess_v3", "TheoremQA_postprocess_v4", "followbench_postprocess",
        "general_eval_wrapper_postprocess", "humaneval_internal_v1_postprocess",
    ),
    Runs.ELSEWHERE: (
        "BigCodeBenchEvaluator", "CodeEvaluator", "DS1000ServiceEvaluator",
        "HumanevalMultiEvaluator", "HumanevalProEvaluator", "MBPPProEvaluator", "MultiplEEvaluator",
    ),
    Runs.ONLY_UNCONFINED: (
        "CIBenchEvaluator", "CodeCompassEvaluator", "DS1000Evaluator", "FollowBenchSummarizer",
        "HumanEvalPlusEvaluator", "SciCodeEvaluator",
        # These call eval() on the output here, and then need the network for their service.
        "HumanevalXEvaluator", "PMMEvalHumanEvalXLEvaluator",
    ),
}  # fmt: skip
RUNS_BY_NAME = {name: runs for runs, names in LISTED.items() for name in names}
# By the end of the key that holds a scorer's config.
REGISTRIES = {
    "dict_postprocessor": DICT_POSTPROCESSORS,
    "pred_postprocessor": TEXT_POSTPROCESSORS,
    "evaluator": ICL_EVALUATORS,
    "summarizer": ICL_EVALUATORS,  # configs give these by import path, which any registry follows
}


class CodeScorer(NamedTuple):
    kind: Any  # a class or a function
    runs: Runs
    name: Any  # the config's `type`


def how_it_runs_code(kind: Any) -> Runs | None:
    """A user's own evaluator or postprocessor can join the list, by setting `runs_code = True`."""
    for each in getattr(kind, "__mro__", [kind]):
        is_stock = str(getattr(each, "__module__", "")).startswith("opencompass.")
        if is_stock and (runs := RUNS_BY_NAME.get(each.__name__)):
            return runs
    return Runs.PROGRAMS if getattr(kind, "runs_code", False) else None


def code_scorers_in(config: Any) -> Iterator[CodeScorer]:
    """Yield those that are named at any depth of a config, or of a list of configs."""
    if isinstance(config, list | tuple):
        for item in config:
            yield from code_scorers_in(item)
    elif isinstance(config, Mapping):
        for key, part in config.items():
            kind = _named_by(str(key), part)
            if kind and (runs := how_it_runs_code(kind)):
                uses_evalplus = part.get("metric") == "MBPPPlus"
                yield CodeScorer(
                    kind, Runs.ONLY_UNCONFINED if uses_evalplus else runs, part["type"]
                )
            yield from code_scorers_in(part)


def _named_by(key: str, part: Any) -> Any:
    for ending, registry in REGISTRIES.items():
        if key.endswith(ending) and isinstance(part, Mapping):
            named = part.get("type")
            with contextlib.suppress(RuntimeError):  # it cannot be imported, and so cannot run
                # Through the class, since a running task wraps what the registry itself returns.
                return type(registry).get(registry, named) if isinstance(named, str) else named
    return None
