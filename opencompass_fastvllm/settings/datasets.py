"""Reads parts of a dataset's config."""

from collections.abc import Iterator, Mapping
from typing import Any

JUDGE_EVALUATOR, SCORER_EVALUATOR = OWN_EVALUATORS = "RulesThenJudgeEvaluator", "ScorerEvaluator"


def parts_named(node: Any, key: str) -> Iterator[Any]:
    """Yield the dicts under this key, at any depth of a config."""
    if isinstance(node, Mapping):
        for name, value in node.items():
            if name == key and isinstance(value, Mapping):
                yield value
            yield from parts_named(value, key)


def judges_of(dataset: Mapping[str, Any]) -> list[Any]:
    """Return the judges' configs. An empty one stands for the judge that the environment names."""
    return list(parts_named(dataset.get("eval_cfg"), "judge_cfg"))


def own_evaluator_of(dataset: Mapping[str, Any]) -> str | None:
    """Return the name of its evaluator, if that is ours for a judge or for a scorer."""
    kind = ((dataset.get("eval_cfg") or {}).get("evaluator") or {}).get("type")
    path = f"{kind.__module__}.{kind.__name__}" if isinstance(kind, type) else str(kind)
    name = path.rpartition(".")[2]
    return name if name in OWN_EVALUATORS and path.startswith("opencompass_fastvllm.") else None


def inferencer_of(dataset: Mapping[str, Any]) -> Mapping[str, Any]:
    found: Mapping[str, Any] = dataset.get("infer_cfg", {}).get("inferencer", {})
    return found
