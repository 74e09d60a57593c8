"""Reads from OpenCompass's configs what the `resume` package compares a run folder with."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from datasets import Dataset
from opencompass.openicl.icl_dataset_reader import load_partial_dataset
from opencompass.utils import build_dataset_from_cfg, model_abbr_from_cfg

from opencompass_fastvllm.checkpoints.fingerprint import weight_files
from opencompass_fastvllm.errors import ConfigError, FastVLLMError
from opencompass_fastvllm.inference.generation_specs import GenerationSpecs
from opencompass_fastvllm.inference.hosts import served_now
from opencompass_fastvllm.plugin import support
from opencompass_fastvllm.plugin.config import Work, build_unsized, data_file, files_of, is_ours
from opencompass_fastvllm.resume.apply import apply, raise_refusals
from opencompass_fastvllm.resume.facts import (
    DatasetFacts,
    Requested,
    Stored,
    read_stored,
    reported_complete,
)
from opencompass_fastvllm.resume.growth import RANGE, REPEATS, without_shard
from opencompass_fastvllm.resume.plan import Stages, plan_resume
from opencompass_fastvllm.settings import identity
from opencompass_fastvllm.settings.model import ModelSettings
from opencompass_fastvllm.settings.values import plain
from opencompass_fastvllm.storage.origins import Markers, Origin
from opencompass_fastvllm.storage.run_folder import RunFolder

Split = Callable[[Any], list[Any]]  # from a dataset's config to its shards' configs


def resume(work: Iterable[Work], run: RunFolder, stages: Stages, dry_run: bool = False) -> None:
    """Plan the resume of this work and carry it out. A dry run only raises its refusals."""
    plan = plan_resume(read_facts(work, run), stages)
    if dry_run:
        raise_refusals(plan)
    else:
        apply(plan, run)


def refuse_outdated_results(work: Iterable[Work], run: RunFolder) -> None:
    """Raise if inference has just replaced the predictions behind a results file.

    The config is not compared, since a trainer may have overwritten the weights by now.
    """
    facts = read_facts(work, run, compare=False)
    raise_refusals(plan_resume(facts, Stages(infer=False, score=False)))


def read_facts(
    work: Iterable[Work], run: RunFolder, split: Split | None = None, compare: bool = True
) -> Iterator[DatasetFacts]:
    for model_work in work:
        abbr, answers_only = model_abbr_from_cfg(model_work.model), model_work.answers_only
        reader = _ConfigReader(model_work, run, split)
        reported = reported_complete(run, abbr)
        for name, dataset in model_work.by_name.items():
            stored, requested = read_stored(run, abbr, name, reported), None
            if compare and (stored.parts or stored.has_results) and is_ours(model_work.model):
                requested = reader.requested(name, dataset, stored)
            yield DatasetFacts(abbr, name, stored, requested, answers_only)


def origin_for(name: str, model: Any, dataset: Any, files: identity.Settings) -> Origin:
    settings = ModelSettings.parse(model)
    return Origin(
        paths=settings.paths,
        files=files,
        model=identity.of_model(settings, dataset, name),
        dataset=identity.of_dataset(dataset, data_file(dataset)),
        scoring=identity.of_scoring(model, dataset),
        answers_recorded=True,
    )


class _ConfigReader:
    """Reads one model's config. Weights, tokenizers and datasets are opened only if needed."""

    def __init__(self, work: Work, run: RunFolder, split: Split | None) -> None:
        self._model, self._answers_only = work.model, work.answers_only
        self._run, self._split = run, split

    def requested(self, name: str, dataset: Any, stored: Stored) -> Requested:
        wanted = origin_for(name, self._model, dataset, {})
        earlier, shards = [origin.dataset for origin in stored.recorded.values()], None
        if stored.parts and not stored.is_whole:
            earlier = list(map(without_shard, earlier))
            if self._split:
                shards = {
                    files_of(self._run, self._model, shard)[0]: shard["reader_cfg"]["test_range"]
                    for shard in self._split(dataset)
                }
        markers, dropped = self._thinking_markers(name, dataset, stored)
        return Requested(
            wanted.paths,
            self._files if earlier else None,
            wanted.model,
            wanted.dataset,
            wanted.scoring,
            is_served=bool(ModelSettings.parse(self._model).servers),
            keeps_rows=all(_keeps_rows(before, wanted.dataset, dataset) for before in earlier),
            shards=shards,
            markers=markers,
            markers_dropped=dropped,
        )

    def _thinking_markers(
        self, name: str, dataset: Any, stored: Stored
    ) -> tuple[Markers | None, bool]:
        """Return the markers for rows that record no answer, and whether decoding dropped them."""
        origin = stored.origin or Origin()
        is_needed = self._answers_only and stored.is_whole and not support.any_scores([dataset])
        if not is_needed or origin.answers_recorded or origin.thinking or not self._specs:
            return None, False
        spec = self._specs.for_dataset(name)
        thinking, dropped = spec.rules.thinking, False
        start, end = thinking.format.start, thinking.format.end
        if spec.opencompass_drops_markers:
            text = stored.files.predictions.read_text(encoding="utf-8")
            dropped = not any(sign in text for sign in (start, end, '"answer_start"'))
        return Markers(start, end, thinking.opened_by_prompt), dropped

    @cached_property
    def _specs(self) -> GenerationSpecs | None:
        """The model's generation rules. If its checkpoint is gone, the answers are guessed."""
        with contextlib.suppress(FastVLLMError, OSError):
            model = build_unsized({**self._model, "tokenizer_only": True})
            specs: GenerationSpecs = model.chat_model.specs
            return specs
        return None

    @cached_property
    def _files(self) -> identity.Settings | None:
        settings = ModelSettings.parse(self._model)
        folder = Path(settings.paths[-1]).expanduser()
        needs_no_weights = settings.servers or settings.engine.get("load_format") == "dummy"
        if folder.is_dir() and not (weight_files(folder) or needs_no_weights):
            return None
        try:
            return identity.of_files(settings) | served_now(settings)
        except ConfigError:
            return None


def _keeps_rows(before: Mapping[str, Any], after: Mapping[str, Any], dataset: Any) -> bool:
    """Return whether `after` asks each question at least as often as `before` did."""
    ranges = before.get(RANGE) or None, after.get(RANGE) or None
    if not any(ranges) or (ranges[0] == ranges[1] and before[REPEATS] == after[REPEATS]):
        return bool(before[REPEATS] <= after[REPEATS])
    whole = plain(dataset)
    whole["reader_cfg"].pop("test_range", None)
    try:
        questions = len(build_dataset_from_cfg(whole).test) // after[REPEATS]
        return _times_asked(before, questions) <= _times_asked(after, questions)
    except Exception:  # the dataset is then refused as changed
        return False


def _times_asked(settings: Mapping[str, Any], questions: int) -> Counter[int]:
    rows = Dataset.from_dict({"question": list(range(questions)) * settings[REPEATS]})
    return Counter(load_partial_dataset(rows, settings.get(RANGE))["question"])
