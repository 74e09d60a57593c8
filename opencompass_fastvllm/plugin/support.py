"""Tells which of OpenCompass's inferencers a vLLM chat model can serve."""

from collections.abc import Iterable
from typing import Any, NoReturn

from opencompass.openicl import icl_inferencer
from opencompass.openicl.icl_inferencer.icl_gen_inferencer import GLMChoiceInferencer
from opencompass.registry import ICL_INFERENCERS

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.plugin.config import is_a

SCORING = (
    icl_inferencer.LLInferencer,
    icl_inferencer.PPLInferencer,
    icl_inferencer.PPLOnlyInferencer,
)
NEEDS = {
    icl_inferencer.AgentInferencer: "an agent",
    icl_inferencer.CLPInferencer: "raw logits",
    icl_inferencer.InferencePPLOnlyInferencer: "get_ppl_tokenwise",
    icl_inferencer.MinKPercentInferencer: "get_mink_percent",
    icl_inferencer.SWCELossInferencer: "a transformers model",
    GLMChoiceInferencer: "choice",
}


def refuse(kind: type, where: str = "") -> NoReturn:
    raise ConfigError(
        f"VLLMFastChat cannot run {kind.__name__}{where}, which needs {NEEDS[kind]}. Use the "
        "dataset's _gen or _ppl config, or give it to another model."
    )


def check_datasets(datasets: Iterable[Any]) -> None:
    for dataset in datasets:
        for kind in NEEDS:
            if _is_run_by(dataset, kind):
                refuse(kind, f" on {dataset.get('abbr', 'this dataset')}")


def any_scores(datasets: Iterable[Any]) -> bool:
    """Return whether any dataset scores its prompts by likelihood, and does not generate."""
    return any(_is_run_by(dataset, SCORING) for dataset in datasets)


def _is_run_by(dataset: Any, kinds: type | tuple[type, ...]) -> bool:
    return is_a(dataset.get("infer_cfg", {}).get("inferencer", {}), ICL_INFERENCERS, kinds)
