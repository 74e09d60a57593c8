"""Run an OpenCompass inferencer with its whole dataset in flight at once.

OpenCompass still builds the prompts and the rows of the predictions file.
"""

import copy
import inspect
import itertools
import json
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.files import write_json
from opencompass_fastvllm.inference.chat_model import ChatModel
from opencompass_fastvllm.inference.dataset_run import DatasetRun
from opencompass_fastvllm.plugin import hooks, watchdog
from opencompass_fastvllm.plugin.asked_rows import save_asked_rows, with_columns
from opencompass_fastvllm.plugin.conversations import Transcript, converse
from opencompass_fastvllm.plugin.early_reading import reader_for
from opencompass_fastvllm.plugin.hooks import Original
from opencompass_fastvllm.plugin.messages import mark_unscored
from opencompass_fastvllm.plugin.placement import Situation, situation_of
from opencompass_fastvllm.plugin.predictions import with_endings
from opencompass_fastvllm.plugin.resuming import origin_for
from opencompass_fastvllm.plugin.thinking_apart import (
    is_scored_by_opencompass,
    is_thinking_at_risk,
    keep_thinking_apart,
)
from opencompass_fastvllm.progress import terminal
from opencompass_fastvllm.progress.monitor import Monitor
from opencompass_fastvllm.resume.recording import record
from opencompass_fastvllm.storage.origins import Origin
from opencompass_fastvllm.storage.run_folder import Placement


@dataclass
class Takeover:
    """One dataset's inference, as this package runs it."""

    run: DatasetRun
    inferencer: Any  # a copy, with the dataset as its one batch
    handlers: list[Any]
    origin: Origin | None
    asked: Any  # the dataset's rows
    situation: Situation

    def save_outputs(self, rows: Mapping[str, dict[str, Any]]) -> None:
        model, ended = self.inferencer.model.chat_model, with_endings(rows)
        if model.settings.thinking_in_prediction or not is_thinking_at_risk(ended, self.situation):
            return self.save(ended)
        if self.origin:
            self.origin.thinking_apart = True
        known = model.specs.for_dataset(self.run.placement.dataset).rules.thinking.format
        return self.save(keep_thinking_apart(ended, self.situation, known))

    def save(self, rows: Mapping[str, dict[str, Any]]) -> None:
        if self.origin:  # first, since a predictions file means that the dataset is done
            record(self.origin, self.run.placement, self.run.generated_any)
        write_json(self.run.placement.predictions, with_columns(rows, self.asked))
        if self.origin:  # a judge's rows are not scored
            save_asked_rows(self.asked, self.run.placement.predictions)


def run_generation(original: Original, inferencer: Any, *args: Any, **kwargs: Any) -> Any:
    if getattr(inferencer, "dump_only_message_path", None):
        return original(inferencer, *args, **kwargs)
    started = time.monotonic()
    with _take_over(original, inferencer, args, kwargs) as ours:
        batched, path = ours.inferencer, ours.run.placement.predictions
        _refuse_lists_that_cannot_be_scored(ours.situation)
        hooks.divert_rounds(batched, partial(converse, batched, ours.run))
        hooks.pass_chatml_blocks(batched)
        predictions = original(batched, *args, **kwargs)
        ours.save_outputs(ours.handlers[0].results_dict)
    if inferencer.dump_timer:
        _append_timer(path, time.monotonic() - started, len(predictions))
    return predictions


def run_chats(original: Original, inferencer: Any, *args: Any, **kwargs: Any) -> Any:
    def talk(own: Any, chat: Any, index: int) -> Transcript:
        transcript = Transcript()
        hold_chat(own, chat, index, transcript)
        return transcript

    with _take_over(original, inferencer, args, kwargs) as ours:
        chats, hold_chat = hooks.gather_chats(ours.inferencer)
        rows = original(ours.inferencer, *args, **kwargs)  # only gathers the chats
        for transcript in converse(ours.inferencer, ours.run, chats, talk):
            transcript.replay(ours.handlers[0])
        ours.save_outputs(rows)
    return rows


def run_likelihoods(original: Original, inferencer: Any, *args: Any, **kwargs: Any) -> Any:
    inferencer.model.chat_model.pool.prepare_for_scoring()
    with _take_over(original, inferencer, args, kwargs) as ours:
        ours.inferencer.model.read_as_text()
        original(ours.inferencer, *args, **kwargs)
        rows = ours.handlers[0].results_dict
        for row in rows.values():
            mark_unscored(row)
        ours.save(rows)
    return [row["prediction"] for row in rows.values()]


def watch(model: ChatModel, placement: Placement) -> Monitor:
    if placement.run and watchdog.logs_to_run_folder(placement.run):
        watchdog.follow(placement.run)
        terminal.mirror_to_launcher()
    return model.monitor(placement, watchdog.own_invocation(placement.run))


@contextmanager
def _take_over(
    original: Original, inferencer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Iterator[Takeover]:
    given = inspect.signature(original).bind(inferencer, *args, **kwargs).arguments
    folder = given.get("output_json_filepath") or inferencer.output_json_filepath
    name = given.get("output_json_filename") or inferencer.output_json_filename
    placement, configs = situation = situation_of(Path(folder, name))
    model = inferencer.model
    origin = configs and origin_for(placement.dataset, *configs, model.chat_model.files)
    can_read = reader_for(*configs, given["retriever"].test_ds) if configs else None
    with DatasetRun(placement, watch(model.chat_model, placement), can_read) as run:
        batched = copy.copy(inferencer)
        batched.model = model.for_rows(run, map(str, itertools.count(placement.first_row or 0)))
        batched.batch_size = max(1, len(given["retriever"].test_ds))
        batched.is_main_process = False  # stops its own writes, which are not atomic
        with watchdog.unwinding_on_sigterm(), hooks.collecting_handlers() as handlers:
            yield Takeover(run, batched, handlers, origin, given["retriever"].test_ds, situation)


def _refuse_lists_that_cannot_be_scored(situation: Situation) -> None:
    """OpenCompass's own scoring task would give a whole list to an evaluator of one text."""
    model, dataset = situation.configs or ({}, {})
    size = (model.get("generation_kwargs") or {}).get("num_return_sequences", 1)
    if size == 1:
        return
    # It brings in the preflight, whose judges import this module.
    from opencompass_fastvllm.plugin.output_lists import is_known_to_take_one_text

    if (
        is_known_to_take_one_text((dataset.get("eval_cfg") or {}).get("evaluator") or {})
        and is_scored_by_opencompass(situation)
        and watchdog.launched_to_score(watchdog.own_invocation(situation.placement.run))
    ):
        raise ConfigError(
            f"The evaluator of {situation.placement.dataset} takes one text, and "
            f"num_return_sequences={size} gives it a list. Use `fastvllm run` in place of "
            f"`opencompass`, or remove that argument and put n={size} on the dataset."
        )


def _append_timer(predictions: Path, seconds: float, samples: int) -> None:
    path = predictions.parent / "timer" / "time.jsonl"
    path.parent.mkdir(exist_ok=True)
    entry = {"dataset_name": predictions.stem, "time": seconds, "num_sample": samples}
    with path.open("a") as file:
        file.write(json.dumps(entry) + "\n")
