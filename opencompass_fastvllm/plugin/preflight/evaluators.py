"""Check that evaluators and postprocessors exist, take their arguments, and can be run."""

import inspect
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

from opencompass.registry import DICT_POSTPROCESSORS, ICL_EVALUATORS, TEXT_POSTPROCESSORS

from opencompass_fastvllm.digests import digest_json
from opencompass_fastvllm.errors import ConfigError, reject_unknown
from opencompass_fastvllm.grading.grader import Answer, grade_answer
from opencompass_fastvllm.plugin.confinement import confining
from opencompass_fastvllm.plugin.evaluator import FinalAnswerEvaluator
from opencompass_fastvllm.plugin.ifbench import require_what_ifbench_needs
from opencompass_fastvllm.plugin.judge.evaluator import RulesThenJudgeEvaluator
from opencompass_fastvllm.plugin.preflight.findings import PreflightFinding, cause
from opencompass_fastvllm.plugin.preflight.trial_row import missing_package
from opencompass_fastvllm.plugin.row_evaluator import columns_of
from opencompass_fastvllm.plugin.scorer.evaluator import ScorerEvaluator
from opencompass_fastvllm.settings.datasets import parts_named
from opencompass_fastvllm.settings.values import jsonable, plain

NEED_PYEXT = ("APPSEvaluator", "LCBCodeGenerationEvaluator", "TACOEvaluator")
IFEVAL_NEEDS_LANGDETECT = ("response_language", "english_capital", "english_lowercase")
IFEVAL_NEEDS_NLTK = ("number_sentences", "capital_word_frequency")
REGISTRIES = {
    "evaluator": ICL_EVALUATORS,
    "llm_evaluator": ICL_EVALUATORS,
    "rule_evaluator": ICL_EVALUATORS,
    "dataset_postprocessor": TEXT_POSTPROCESSORS,
    "dict_postprocessor": DICT_POSTPROCESSORS,
    "pred_postprocessor": TEXT_POSTPROCESSORS,
}


def check(
    name: str, dataset: Any, rows: Any, model: Any, answers_only: bool, tried: dict[str, str]
) -> Iterator[PreflightFinding]:
    """Check a dataset's scoring. `tried` caches the trials, since datasets share evaluators."""
    eval_cfg = dataset.get("eval_cfg") or {}
    if not eval_cfg.get("evaluator"):
        yield PreflightFinding(name, "it has no eval_cfg evaluator. Add one, or pass -m infer.")
        return
    scoring = {"dataset": eval_cfg, "pred_postprocessor": model.get("pred_postprocessor")}
    for key, registry in REGISTRIES.items():
        for part in filter(None, parts_named(scoring, key)):
            try:
                kind = _find(key, part, registry)
                if kind.__name__ in NEED_PYEXT and not find_spec("pyext"):
                    raise ConfigError(
                        f"without pyext, {kind.__name__} fails every program. Install that, on "
                        "Python 3.10, or use `fastvllm eval MODEL livecodebench`."
                    )
                options = {option: part[option] for option in part.keys() - {"type"}}
                column = dataset.get("reader_cfg", {}).get("output_column")
                if kind.__name__ == "IFEvaluator":
                    _require_what_ifeval_needs(rows)
                elif kind.__name__.endswith("IFBenchEvaluator"):
                    require_what_ifbench_needs(rows[column])
                elif kind is ScorerEvaluator and len(rows):
                    kind(**options).try_out(rows, column, name)
                elif kind is RulesThenJudgeEvaluator and len(rows):
                    kind(**options).prompt.check(columns_of(rows[0]))
                elif kind is FinalAnswerEvaluator:
                    postprocessed = any(parts_named(scoring, "pred_postprocessor"))
                    _try_ours(part, postprocessed and not answers_only)
                elif (
                    key != "dict_postprocessor"
                    and len(rows)
                    and not any(parts_named(part, "judge_cfg"))
                ):
                    trial = digest_json(jsonable(plain(part)))
                    if trial not in tried:
                        with confining([model], [dataset]):
                            # Found again, since a confined postprocessor is another function.
                            confined = _find(key, part, registry)
                            tried[trial] = missing_package(confined, options, rows, column)
                    if tried[trial]:
                        raise ConfigError(tried[trial])
            except ConfigError as error:
                yield PreflightFinding(name, str(error))


def _find(key: str, part: Any, registry: Any) -> Any:
    named = part.get("type")
    try:
        kind = registry.get(named) if isinstance(named, str) else named
    except Exception as error:
        problem = cause(error.__context__ or error)
        raise ConfigError(f"its {key} {named} cannot be imported ({problem}).") from error
    if not callable(kind):
        raise ConfigError(f"its {key} {named!r} is not known. Check the name, or import it.")
    parameters = inspect.signature(kind).parameters
    if all(option.kind is not option.VAR_KEYWORD for option in parameters.values()):
        reject_unknown(part.keys() - {"type"}, parameters, f"its {key} {kind.__name__}")
    return kind


def _require_what_ifeval_needs(rows: Any) -> None:
    """Raise if a package is missing. Few rows use these, so a trial row would not show it."""
    import nltk

    lists = (row.get("reference", {}).get("instruction_id_list", ()) for row in rows)
    rules = {rule.rpartition(":")[2] for asked in lists for rule in asked}
    if rules.intersection(IFEVAL_NEEDS_LANGDETECT) and not find_spec("langdetect"):
        raise ConfigError("IFEvaluator needs a package. Try `pip install langdetect`.")
    try:
        if rules.intersection(IFEVAL_NEEDS_NLTK):
            nltk.word_tokenize("A word.")
    except LookupError:
        raise ConfigError(
            "IFEvaluator needs NLTK's sentence data. Run `python -m nltk.downloader punkt_tab`."
        ) from None


def _try_ours(part: Any, postprocessed: bool) -> None:
    evaluator = FinalAnswerEvaluator(**{key: part[key] for key in part.keys() - {"type"}})
    if evaluator.thinking and postprocessed:
        raise ConfigError(
            "FinalAnswerEvaluator needs to see where the thinking ends, which a "
            "pred_postprocessor may hide. Remove the pred_postprocessor, or set thinking=False."
        )
    if not evaluator.choices:
        grade_answer(Answer(r"\boxed{2/4}"), "0.5", None)
