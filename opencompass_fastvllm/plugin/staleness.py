"""Refuses predictions and results that other weights or settings made.

OpenCompass takes any such file that exists as done.
"""

import json
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from pathlib import Path

from opencompass.utils import dataset_abbr_from_cfg

from opencompass_fastvllm.checkpoints import weight_files
from opencompass_fastvllm.errors import ConfigError, StorageError
from opencompass_fastvllm.origins import (
    OUTDATED,
    Origin,
    changes,
    read_origin,
    results_of,
    write_origin,
)
from opencompass_fastvllm.plugin import origin_settings as settings
from opencompass_fastvllm.plugin.origin_settings import SERVED, Config, Settings
from opencompass_fastvllm.plugin.work import Work, predictions_path

log = logging.getLogger(__name__)
FILES_NAMED = 3


def refuse_stale(work: Iterable[Work], run_dir: Path, will_infer: bool = True) -> None:
    found = []
    for model, datasets, _ in work:
        audit = _Audit(model, run_dir)
        found += [it for dataset in datasets for it in audit.stale_files(dataset, will_infer)]
        if audit.unrecorded:
            _warn_of_unrecorded(audit.unrecorded[0].parent.absolute())
    _refuse(found)


def refuse_outdated_results(work: Iterable[Work], run_dir: Path) -> None:
    """After inference, when the weights may have moved on and the predictions still stand."""
    found = []
    for model, datasets, _ in work:
        for dataset in datasets:
            predictions = predictions_path(model, dataset, run_dir)
            origin, results = read_origin(predictions), results_of(predictions, run_dir)
            if origin and origin.outdates(results):
                found.append((results, OUTDATED))
    _refuse(found)


class _Audit:
    def __init__(self, model: Config, run_dir: Path) -> None:
        self._model = model
        self._run_dir = run_dir
        self.unrecorded: list[Path] = []

    def stale_files(self, dataset: Config, will_infer: bool) -> Iterator[tuple[Path, str]]:
        predictions = predictions_path(self._model, dataset, self._run_dir)
        results, origin = results_of(predictions, self._run_dir), read_origin(predictions)
        if predictions.exists() and not (origin and origin.files):
            self.unrecorded.append(predictions)
        first_shard = predictions.with_stem(f"{predictions.stem}_0")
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

        scoring = settings.scoring_settings(self._model, dataset)
        if not results.exists():
            if predictions.exists() and not (origin and origin.scoring == scoring):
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

    def _changes(self, origin: Origin | None, dataset: Config, whole: bool = True) -> list[str]:
        if not (origin and origin.files):  # stock records nothing
            return []
        now = settings.model_settings(self._model, dataset, dataset_abbr_from_cfg(dataset))
        found = self._changed_files(origin) + changes(origin.model, now)
        if whole:  # a shard's own config names only its rows
            found += changes(origin.dataset, settings.dataset_settings(dataset))
        return found

    def _changed_files(self, origin: Origin) -> list[str]:
        paths = settings.paths(self._model)
        moved = f", from {' + '.join(origin.paths)} to {' + '.join(paths)}" * (
            paths != origin.paths
        )
        if self._files is None:  # a checkpoint may be deleted once it has been run
            return [f"the weights changed{moved}"] * bool(moved)
        now = self._files
        if self._model.get("servers") and SERVED in origin.files:
            now = {SERVED: origin.files[SERVED]} | now
        found = changes({SERVED: origin.files.get(SERVED)}, {SERVED: now.get(SERVED)})
        if parts := [
            it for it in ("weights", "lora", "tokenizer") if origin.files.get(it) != now.get(it)
        ]:
            found.append(f"the {' and '.join(parts)} changed{moved or ' on disk'}")
        return found

    @cached_property
    def _files(self) -> Settings | None:
        folder = Path(settings.paths(self._model)[-1]).expanduser()
        if folder.is_dir() and not (weight_files(folder) or self._model.get("servers")):
            return None
        try:
            return settings.model_files(self._model) | settings.served_now(self._model)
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
    return {key: it for key, it in origin.scoring.items() if key == settings.DEFAULT_JUDGE}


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
