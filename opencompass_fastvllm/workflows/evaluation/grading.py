"""Put the user's judge or scorer into an evaluation's datasets."""

from collections.abc import Sequence
from typing import Any

from opencompass.utils import dataset_abbr_from_cfg

from opencompass_fastvllm.checkpoints.hubs import locate
from opencompass_fastvllm.checkpoints.reasoning import model_thinks
from opencompass_fastvllm.errors import ConfigError, some_of
from opencompass_fastvllm.planning.shapes import read_config
from opencompass_fastvllm.planning.workloads import ROOM_FOR_A_PROMPT
from opencompass_fastvllm.plugin.evaluator import our_evaluators
from opencompass_fastvllm.plugin.judge.evaluator import RulesThenJudgeEvaluator
from opencompass_fastvllm.plugin.judge.server import api_base, only_model
from opencompass_fastvllm.plugin.scorer.evaluator import ScorerEvaluator
from opencompass_fastvllm.settings.datasets import judges_of
from opencompass_fastvllm.settings.scorers import split_scorer
from opencompass_fastvllm.workflows.evaluation.layout import lay_out
from opencompass_fastvllm.workflows.evaluation.model import Notify, context_length_of, model_for
from opencompass_fastvllm.workflows.evaluation.request import EvalRequest

RULES = {"type": "opencompass_fastvllm.FinalAnswerEvaluator"}
VERDICT_TOKENS = 512  # for a judge that does not think, but may give its reasons


def set_grading(
    datasets: Sequence[dict[str, Any]], request: EvalRequest, answer_tokens: int, notify: Notify
) -> None:
    """Replace the evaluators, if the request has a scorer or a judge."""
    if request.scorer:
        scorer = "{}:{}".format(*split_scorer(request.scorer))
        notify(f"scorer: {scorer}")
        for dataset in datasets:
            dataset["eval_cfg"] = _scored_by(scorer, dataset)
    elif request.judge or request.judge_server:
        _add_judge(datasets, request, answer_tokens, notify)


def _scored_by(scorer: str, dataset: dict[str, Any]) -> dict[str, Any]:
    """Return an `eval_cfg` that gives the scorer the gold which the task's own rules would use."""
    own = dataset.get("eval_cfg") or {}
    evaluator = _config_of(ScorerEvaluator, scorer=scorer)
    if our_evaluators(own) and not str(dataset["type"]).endswith(".QuestionFile"):
        evaluator["short_golds"] = True
    kept = {key: own[key] for key in own.keys() & {"dataset_postprocessor"}}
    return {"evaluator": evaluator, **kept}


def _add_judge(
    datasets: Sequence[dict[str, Any]], request: EvalRequest, answer_tokens: int, notify: Notify
) -> None:
    judged = list(filter(_can_be_judged, datasets))
    if others := [dataset_abbr_from_cfg(each) for each in datasets if not _can_be_judged(each)]:
        problem = f"{some_of(others)} can be graded only by its own evaluator"
        if not judged:
            raise ConfigError(f"{problem}. Drop --judge and --judge-server.")
        notify(f"judge: not used where {problem}")
    if request.judge_server:
        url = api_base(request.judge_server)
        judge = {"path": request.judge or only_model(url), "openai_api_base": url}
        notify(f"judge: {judge['path']} at {url}, for the answers that the rules reject")
    else:
        judge = _local_judge(judged, request, answer_tokens, notify)
    prompt = {"judge_prompt": request.judge_prompt} if request.judge_prompt else {}
    for dataset in judged:
        if judges_of(dataset):
            notify(f"judge: it replaces the grading that {dataset_abbr_from_cfg(dataset)} has")
        rules = next(iter(our_evaluators(dataset["eval_cfg"])), RULES)
        evaluator = _config_of(
            RulesThenJudgeEvaluator, rule_evaluator=rules, judge_cfg=judge, **prompt
        )
        dataset["eval_cfg"] = {**dataset["eval_cfg"], "evaluator": evaluator}


def _can_be_judged(dataset: dict[str, Any]) -> bool:
    """Tell whether a dataset's answers are right or wrong against a reference."""
    eval_cfg = dataset.get("eval_cfg") or {}
    has_grader = judges_of(dataset) and "generic_llmjudge_postprocess" in str(eval_cfg)
    has_gold = dataset.get("reader_cfg", {}).get("output_column")
    return bool(has_gold and (our_evaluators(eval_cfg) or has_grader))


def _local_judge(
    datasets: Sequence[Any], request: EvalRequest, answer_tokens: int, notify: Notify
) -> dict[str, Any]:
    assert request.judge
    locate(request.judge)
    own = EvalRequest(request.judge, request.tasks, trust_remote_code=request.trust_remote_code)
    judge = model_for(own, lambda _: None)
    engine = judge["model_kwargs"]
    if not model_thinks(judge["path"], engine, judge.get("chat_template_kwargs", {})):
        judge |= {"generation_kwargs": {}, "max_out_len_override": VERDICT_TOKENS}
    needed = ROOM_FOR_A_PROMPT + answer_tokens + judge["max_out_len_override"]
    context = context_length_of(read_config(judge["path"], None), engine)
    engine["max_model_len"] = min(needed, context or needed)
    lay_out(judge, datasets, {}, lambda _: None)
    notify(f"judge: {request.judge}, after generation, for the answers that the rules reject")
    return judge


def _config_of(evaluator: type, **options: Any) -> dict[str, Any]:
    return {"type": f"{evaluator.__module__}.{evaluator.__name__}", **options}
