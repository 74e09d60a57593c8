"""Brings an earlier run up to today's scoring. Files are set aside, and never deleted."""

import contextlib
import glob
import json
import logging
from collections.abc import Iterable
from functools import cache, partial
from pathlib import Path
from typing import Any

from opencompass.utils import dataset_abbr_from_cfg

from opencompass_fastvllm.errors import FastVLLMError
from opencompass_fastvllm.inference.recipes import Recipes
from opencompass_fastvllm.plugin import support
from opencompass_fastvllm.plugin.config import Work, build_unsized, files_of, is_ours
from opencompass_fastvllm.pool.sample import GenerationSpec
from opencompass_fastvllm.results.results import SCORING_VERSION, scoring_version
from opencompass_fastvllm.storage.origins import SUFFIX, Markers, Origin, read_origin, write_origin
from opencompass_fastvllm.storage.run_folder import DatasetFiles, RunFolder

log = logging.getLogger(__name__)


def renew(work: Iterable[Work], run: RunFolder, will_infer: bool, will_score: bool) -> None:
    for model, datasets, answers_only in work:
        recipes = cache(partial(_recipes_of, model))
        for dataset in datasets:
            files, name = files_of(run, model, dataset), dataset_abbr_from_cfg(dataset)
            generates = is_ours(model) and not support.any_scores([dataset])
            if (
                answers_only
                and generates
                and _lacks_record(files.predictions)
                and (made := recipes())
            ):
                _find_answers(run, files, name, made.for_dataset(name), will_infer)
            if will_score and _scored_otherwise(files, answers_only):
                aside = run.set_aside(files.results_and_verdicts())
                log.warning(
                    "%s was scored in another way, so its %s are scored again. The earlier "
                    "results are in %s.",
                    *(name, "answers alone" if answers_only else "whole outputs", aside),
                )
            elif will_score and not files.results.exists():
                # A cascade takes these as done, and nothing says what its judge was shown.
                cached = f"{glob.escape(files.results.stem)}_llm_judge_replica*.json"
                run.set_aside(list(files.results.parent.glob(cached)))


def _find_answers(
    run: RunFolder, files: DatasetFiles, name: str, recipe: GenerationSpec, will_infer: bool
) -> None:
    dropped = f"{name}: decoding dropped the markers around its thinking"
    if not _markers_were_dropped(files.predictions, recipe):
        _note_markers(files.predictions, recipe)
    elif will_infer:
        origin = files.predictions.with_suffix(SUFFIX)
        aside = run.set_aside([files.predictions, origin, *files.results_and_verdicts()])
        log.warning("%s, so it is generated again. The earlier files are in %s.", dropped, aside)
    else:
        log.warning("%s, so that is scored too. Run with -r and no -m to mend it.", dropped)


def _recipes_of(model: Any) -> Recipes | None:
    """None for a checkpoint that is gone, whose answers are then guessed."""
    with contextlib.suppress(FastVLLMError, OSError):
        recipes: Recipes = build_unsized({**model, "tokenizer_only": True}).chat_model.recipes
        return recipes
    return None


def _lacks_record(predictions: Path) -> bool:
    origin = read_origin(predictions) or Origin()
    return predictions.exists() and not (origin.answers_recorded or origin.thinking)


def _markers_were_dropped(predictions: Path, recipe: GenerationSpec) -> bool:
    if not recipe.stock_drops_markers:
        return False
    way, text = recipe.rules.thinking.format, predictions.read_text(encoding="utf-8")
    return not any(sign in text for sign in (way.start, way.end, '"answer_start"'))


def _note_markers(predictions: Path, recipe: GenerationSpec) -> None:
    origin, thinking = read_origin(predictions) or Origin(), recipe.rules.thinking
    origin.thinking = Markers(thinking.format.start, thinking.format.end, thinking.opened_by_prompt)
    write_origin(predictions, origin)


def _scored_otherwise(files: DatasetFiles, answers_only: bool) -> bool:
    if not (files.predictions.exists() or files.first_shard.exists()):
        return False
    try:
        version = scoring_version(json.loads(files.results.read_bytes()))
    except (OSError, ValueError, AttributeError):  # absent, or damaged and refused as such
        return False
    return version != (SCORING_VERSION if answers_only else 1)
