"""Score the several outputs that `num_return_sequences` puts in a row as repeats."""

import contextlib
import logging
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from opencompass.registry import ICL_EVALUATORS

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.plugin.preflight.child_process import NoReply, run_in_subprocess
from opencompass_fastvllm.plugin.preflight.trial_row import TRIAL_SECONDS, score_one_row

log = logging.getLogger(__name__)

# OpenCompass's evaluators that use a whole list. Its two for HumanEval accept one, but
# HumanEvalEvaluator then fails, and HumanEvalPlusEvaluator scores only the first output.
LIST_EVALUATORS = (
    "CRUXEvalOEvaluator", "GUE_Evaluator", "LCPassKEvaluator", "LLM4Chem_Evaluator",
    "MBPPPassKEvaluator", "Mol_Instructions_Evaluator_BioText", "Mol_Instructions_Evaluator_Mol",
    "Mol_Instructions_Evaluator_Protein_Design", "Opi_Evaluator", "PEERRuleEvaluator",
    "PEER_Evaluator", "RetrosynthesisEvaluator",
)  # fmt: skip
# The keys of a prediction row that hold a value for each output.
PER_OUTPUT_KEYS = ("ending", "finish_reason", "looped", "output_tokens", "prediction", "res_length")

T = TypeVar("T")


def holds_lists(predictions: Sequence[Any], size: int) -> bool:
    """Return whether each prediction is a list of `size` texts."""
    return all(
        isinstance(texts, list) and [isinstance(text, str) for text in texts] == [True] * size
        for texts in predictions
    )


def as_repeats(outputs: Sequence[T], per_row: int) -> list[T]:
    """Reorder outputs from row by row to every row's first, then every row's second, and so on."""
    return [output for number in range(per_row) for output in outputs[number::per_row]]


def split_row(row: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield one prediction row for each of this row's outputs."""
    lists = {key: row[key] for key in PER_OUTPUT_KEYS if isinstance(row.get(key), list)}
    for number in range(len(row["prediction"])):
        yield {**row, **{key: values[number] for key, values in lists.items()}}


def is_known_to_take_one_text(config: Mapping[str, Any]) -> bool:
    """Return whether this is one of OpenCompass's own evaluators, and cannot score a list."""
    named = config.get("type")
    kind = ICL_EVALUATORS.get(named) if isinstance(named, str) else named
    if hasattr(kind, "takes_lists") or not hasattr(kind, "score"):
        return False
    return _is_from(kind, "opencompass") and not _is_listed(kind, config)


def _is_from(kind: Any, *packages: str) -> bool:
    return kind.score.__module__.partition(".")[0] in packages


def _is_listed(kind: Any, options: Mapping[str, Any]) -> bool:
    owner = kind.score.__qualname__.partition(".")[0]
    return owner in LIST_EVALUATORS or options.get("metric") == "MBPPPlus"


def takes_lists(config: Mapping[str, Any], texts: list[str], row: Any, column: str | None) -> bool:
    """Return whether an evaluator takes a list of texts for each row, and not one text.

    OpenCompass has no such declaration. So a user's own evaluator is tried on the `texts` of one
    `row`, unless its class sets `takes_lists`.
    """
    options = dict(config)
    named = options.pop("type")
    kind = ICL_EVALUATORS.get(named) if isinstance(named, str) else named
    if hasattr(kind, "takes_lists"):
        return bool(kind.takes_lists)
    if _is_from(kind, "opencompass", "opencompass_fastvllm"):
        return _is_listed(kind, options)
    verdict = None
    with contextlib.suppress(NoReply), tempfile.TemporaryDirectory() as scratch:
        trial = partial(_try_a_list, kind, options, texts, row, column, scratch)
        verdict = run_in_subprocess(trial, TRIAL_SECONDS)
    if verdict is None:
        raise ConfigError(
            f"Each row has {len(texts)} outputs, and it is unclear whether {kind.__name__} takes "
            "them as a list. Set `takes_lists = True` on that class, or False to score each "
            "output as a repeat. Then resume with -r."
        )
    log.info(
        "%s is given %s. To change that, set `takes_lists = %s` on its class.",
        *(kind.__name__, "lists of outputs" if verdict else "each output as a repeat", not verdict),
    )
    return verdict


class _WatchedList(list[str]):
    """A list that records how it is used."""

    was_read = was_searched = False

    def __iter__(self) -> Iterator[str]:
        self.was_read = True
        return super().__iter__()

    def __getitem__(self, index: Any) -> Any:
        self.was_read = True
        return super().__getitem__(index)

    def __contains__(self, item: object) -> bool:
        self.was_searched = True
        return super().__contains__(item)


def _try_a_list(
    kind: Any, options: dict[str, Any], texts: list[str], row: Any, column: str | None, scratch: str
) -> bool | None:
    """Return None if the trial does not tell, as with `gold in prediction`, which suits both."""
    watched = _WatchedList(texts)
    try:
        score_one_row(kind, options, watched, row, column, scratch)
    except Exception as error:
        rejects_a_list = isinstance(error, AttributeError | TypeError) and not watched.was_read
        return False if rejects_a_list else None
    return None if watched.was_searched and not watched.was_read else watched.was_read
