"""Brings an earlier run up to today's scoring. Files are set aside, and never deleted."""

import contextlib
import json
import logging
import re
import time
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from opencompass.utils import dataset_abbr_from_cfg

from opencompass_fastvllm.core.sample import Recipe
from opencompass_fastvllm.errors import FastVLLMError
from opencompass_fastvllm.files import write_failure
from opencompass_fastvllm.origins import (
    SUFFIX,
    Markers,
    Origin,
    read_origin,
    results_of,
    write_origin,
)
from opencompass_fastvllm.plugin import support
from opencompass_fastvllm.plugin.preflight.models import build_unsized
from opencompass_fastvllm.plugin.work import Work, is_ours, predictions_path
from opencompass_fastvllm.scoring.results import SCORING_VERSION, scoring_version

log = logging.getLogger(__name__)


def renew(work: Iterable[Work], run_dir: Path, will_infer: bool, will_score: bool) -> None:
    aside = run_dir / "set_aside" / time.strftime("%Y%m%d_%H%M%S")
    for model, datasets, answers_only in work:
        built = cache(lambda model=model: _with_tokenizer(model))
        for dataset in datasets:
            predictions = predictions_path(model, dataset, run_dir)
            results, name = results_of(predictions, run_dir), dataset_abbr_from_cfg(dataset)
            moved, why = [], ""
            generates = is_ours(model) and not support.any_scores([dataset])
            if answers_only and generates and _lacks_record(predictions) and built():
                recipe = built()._generator.recipe_for(name, built().generation_kwargs)
                if not _markers_were_dropped(predictions, recipe):
                    _note_markers(predictions, recipe)
                elif will_infer:
                    moved = [predictions, predictions.with_suffix(SUFFIX), *_with_judges(results)]
                    why = "decoding dropped the markers around its thinking, so it is generated"
                else:
                    log.warning(
                        "%s: decoding dropped the markers around its thinking, so that is scored "
                        "too. Run with -r and no -m to generate it again.",
                        name,
                    )
            if not moved and will_score and _scored_otherwise(results, predictions, answers_only):
                moved = _with_judges(results)
                what = "only its answers are" if answers_only else "its whole outputs are"
                why = f"it was scored in another way, so {what} scored"
            if moved:
                _set_aside(moved, run_dir, aside)
                log.warning("%s: %s again. The earlier files are in %s.", name, why, aside)


def _with_tokenizer(model: Any) -> Any:
    """None for a checkpoint that is gone, whose answers are then guessed."""
    with contextlib.suppress(FastVLLMError, OSError):
        return build_unsized({**model, "tokenizer_only": True})
    return None


def _lacks_record(predictions: Path) -> bool:
    origin = read_origin(predictions) or Origin()
    return predictions.exists() and not (origin.answers_recorded or origin.thinking)


def _markers_were_dropped(predictions: Path, recipe: Recipe) -> bool:
    if not recipe.stock_drops_markers:
        return False
    way, text = recipe.rules.thinking.format, predictions.read_text(encoding="utf-8")
    return not any(sign in text for sign in (way.start, way.end, '"answer_start"'))


def _note_markers(predictions: Path, recipe: Recipe) -> None:
    origin, thinking = read_origin(predictions) or Origin(), recipe.rules.thinking
    origin.thinking = Markers(thinking.format.start, thinking.format.end, thinking.opened_by_prompt)
    write_origin(predictions, origin)


def _scored_otherwise(results: Path, predictions: Path, answers_only: bool) -> bool:
    if not (predictions.exists() or predictions.with_stem(f"{predictions.stem}_0").exists()):
        return False
    try:
        version = scoring_version(json.loads(results.read_bytes()))
    except (OSError, ValueError, AttributeError):  # absent, or damaged and refused as such
        return False
    return version != (SCORING_VERSION if answers_only else 1)


def _with_judges(results: Path) -> list[Path]:
    """A judge would take its earlier verdicts as done."""
    verdicts = re.compile(rf"(tmp_)?{re.escape(results.stem)}(_llm_judge)?_replica\d+\.jsonl?")
    return [results, *(file for file in results.parent.glob("*") if verdicts.fullmatch(file.name))]


def _set_aside(files: Iterable[Path], run_dir: Path, aside: Path) -> None:
    for file in filter(Path.exists, files):
        target = aside / file.relative_to(run_dir)
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            file.rename(target)
        except OSError as error:
            raise write_failure(target, error) from error
