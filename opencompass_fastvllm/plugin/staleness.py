"""Refuses predictions and results that other weights or settings made.

OpenCompass takes any such file that exists as done.
"""

import json
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from opencompass.utils import dataset_abbr_from_cfg

from opencompass_fastvllm.checkpoints.fingerprint import weight_files
from opencompass_fastvllm.errors import ConfigError, StorageError
from opencompass_fastvllm.inference.hosts import served_now
from opencompass_fastvllm.plugin.config import Work, data_file, files_of
from opencompass_fastvllm.plugin.rows import RANGE, only_adds_rows
from opencompass_fastvllm.resume.growth import only_gives_room
from opencompass_fastvllm.settings import identity
from opencompass_fastvllm.settings.identity import SERVED, Config, Settings
from opencompass_fastvllm.settings.model import ModelSettings
from opencompass_fastvllm.storage.origins import (
    OUTDATED,
    SUFFIX,
    Origin,
    changes,
    read_origin,
    write_origin,
)
from opencompass_fastvllm.storage.run_folder import RunFolder

log = logging.getLogger(__name__)
FILES_NAMED = 3

Views = tuple[Settings, Settings]


class Outgrown(NamedTuple):
    work: Work  # of one dataset
    change: str


def refuse_stale(
    work: Iterable[Work], run: RunFolder, will_infer: bool = True, dry_run: bool = False
) -> None:
    """The files of a dataset that has only grown are set aside, and its journal fills them anew."""
    grown = outgrown(work, run, will_infer, dry_run)
    if not dry_run:
        set_aside(grown, run)


def outgrown(
    work: Iterable[Work],
    run: RunFolder,
    will_infer: bool,
    dry_run: bool,
    keeps_shards: bool = False,
) -> list[Outgrown]:
    """Any other change is refused. With `keeps_shards`, a shard that exists will count as done."""
    found: list[tuple[Path, str]] = []
    grown = []
    for model, datasets, answers_only in work:
        audit = _Audit(model, run, dry_run)
        for dataset in datasets:
            if will_infer and (growth := audit.growth(dataset)):
                grown.append(Outgrown(Work(model, [dataset], answers_only), growth))
            else:
                found += audit.stale_files(dataset, will_infer and not keeps_shards)
        if audit.unrecorded:
            _warn_of_unrecorded(audit.unrecorded[0].parent.absolute())
    _refuse(found)
    return grown


def set_aside(grown: Iterable[Outgrown], run: RunFolder) -> None:
    for (model, [dataset], _), change in grown:
        files = files_of(run, model, dataset)
        parts = files.prediction_parts()
        origins = (part.with_suffix(SUFFIX) for part in parts)
        # Results go first, since they would be refused if they were left without the rest.
        aside = run.set_aside([*files.results_and_verdicts(), *parts, *origins])
        log.info(
            "%s grows: %s. Its earlier files are in %s.", files.predictions.stem, change, aside
        )


def refuse_outdated_results(work: Iterable[Work], run: RunFolder) -> None:
    """After inference, when the weights may have moved on and the predictions still stand."""
    found = []
    for model, datasets, _ in work:
        for dataset in datasets:
            predictions, results = files_of(run, model, dataset)
            origin = read_origin(predictions)
            if origin and origin.outdates(results):
                found.append((results, OUTDATED))
    _refuse(found)


class _Audit:
    def __init__(self, model: Config, run: RunFolder, dry_run: bool) -> None:
        self._dry_run = dry_run
        self._model = model
        self._run = run
        self._settings = ModelSettings.parse(model)
        self.unrecorded: list[Path] = []

    def stale_files(self, dataset: Config, will_infer: bool) -> Iterator[tuple[Path, str]]:
        predictions, results = files = files_of(self._run, self._model, dataset)
        origin, first_shard = read_origin(predictions), files.first_shard
        if predictions.exists() and not (origin and origin.files):
            self.unrecorded.append(predictions)
        sharded = not predictions.exists() and first_shard.exists()
        if sharded and (results.exists() or not will_infer):
            changed = self._changes(read_origin(first_shard), dataset, whole=False)
            scored = [results] if results.exists() else [first_shard]
        else:
            scored = [file for file in (predictions, results) if file.exists()]
            changed = self._changes(origin, dataset) if scored else []
        if changed:
            yield from ((file, "; ".join(changed)) for file in scored)
            return

        scoring = identity.of_scoring(self._model, dataset)
        if not results.exists():
            if predictions.exists() and not (
                self._dry_run or (origin and origin.scoring == scoring)
            ):
                origin = origin or Origin()
                origin.scoring = scoring  # they are about to be scored in this way
                write_origin(predictions, origin)
        elif not _is_json(results):
            yield results, "cut short or damaged"
        elif origin is None:
            if will_infer and not (sharded or predictions.exists()):
                yield results, "made from predictions that are gone"
        elif origin.outdates(results):
            yield results, OUTDATED
        elif changed := changes(origin.scoring, _judge_of(origin) | scoring):
            yield results, "; ".join(changed)

    def growth(self, dataset: Config) -> str:
        """What has changed, if that is only more repeats, more rows or more room."""
        files = files_of(self._run, self._model, dataset)
        parts, whole = files.prediction_parts(), files.predictions.exists()
        origin = read_origin(parts[0]) if parts else None
        if not (origin and (changed := self._changes(origin, dataset, whole))):
            return ""
        model, rows = self._views(origin, dataset, whole)
        has_the_weights = self._files is not None and not self._changed_files(origin)
        grows = has_the_weights and only_gives_room(*model) and only_adds_rows(*rows, dataset)
        return "; ".join(changed) if grows else ""

    def _changes(self, origin: Origin | None, dataset: Config, whole: bool = True) -> list[str]:
        if not (origin and origin.files):  # stock records nothing
            return []
        model, rows = self._views(origin, dataset, whole)
        return self._changed_files(origin) + changes(*model) + changes(*rows)

    def _views(self, origin: Origin, dataset: Config, whole: bool) -> tuple[Views, Views]:
        """The model's settings and the dataset's, then and now."""
        model = identity.of_model(self._settings, dataset, dataset_abbr_from_cfg(dataset))
        before, now = dict(origin.dataset), identity.of_dataset(dataset, data_file(dataset))
        if not whole:  # a partitioner adds the shard's rows to the dataset's range
            before[RANGE] = str(before.get(RANGE, "")).rpartition("[")[0] or None
            now[RANGE] = now.get(RANGE) or None
        return (identity.comparable(origin.model), model), (before, now)

    def _changed_files(self, origin: Origin) -> list[str]:
        paths = self._settings.paths
        moved = f", from {' + '.join(origin.paths)} to {' + '.join(paths)}"
        moved = "" if paths == origin.paths else moved
        if self._files is None:  # a checkpoint may be deleted once it has been run
            return [f"the weights changed{moved}"] if moved else []
        now = self._files
        if self._settings.servers and SERVED in origin.files:
            now = {SERVED: origin.files[SERVED]} | now
        found = changes({SERVED: origin.files.get(SERVED)}, {SERVED: now.get(SERVED)})
        if parts := [
            it for it in ("weights", "lora", "tokenizer") if origin.files.get(it) != now.get(it)
        ]:
            found.append(f"the {' and '.join(parts)} changed{moved or ' on disk'}")
        return found

    @cached_property
    def _files(self) -> Settings | None:
        folder = Path(self._settings.paths[-1]).expanduser()
        needs_none = self._settings.servers or self._settings.engine.get("load_format") == "dummy"
        if folder.is_dir() and not (weight_files(folder) or needs_none):
            return None
        try:
            return identity.of_files(self._settings) | served_now(self._settings)
        except ConfigError:
            return None


@cache  # the command, the partitioner and the task each look
def _warn_of_unrecorded(folder: Path) -> None:
    log.warning(
        "%s holds predictions with no record of what made them, as stock's have. They are kept. "
        "If the model or its settings have changed since, start a new run.",
        folder,
    )


def _judge_of(origin: Origin) -> Settings:
    """Finished results can be read with no judge in the environment."""
    return {key: it for key, it in origin.scoring.items() if key == identity.DEFAULT_JUDGE}


def _is_json(file: Path) -> bool:
    try:
        json.loads(file.read_bytes())
    except ValueError:
        return False
    return True


def _refuse(stale: Iterable[tuple[Path, str]]) -> None:
    by_reason: dict[str, list[Path]] = defaultdict(list)
    for file, reason in stale:
        by_reason[reason].append(file)
    if not by_reason:
        return
    lines = ["These files are stale, and would give an old score."]
    for reason, files in by_reason.items():
        lines += [f"- {reason}:", *(f"    {file}" for file in files[:FILES_NAMED])]
        lines += [f"    and {len(files) - FILES_NAMED} more"] * (len(files) > FILES_NAMED)
    lines.append(
        "Nothing was deleted. Start a new run, give the model a new abbr, put the settings back, "
        "or move these files away."
    )
    raise StorageError("\n".join(lines))
