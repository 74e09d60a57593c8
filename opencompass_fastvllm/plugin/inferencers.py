"""Runs a stock inferencer with its whole dataset in flight. Stock still makes prompts and rows."""

import copy
import inspect
import itertools
import json
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from opencompass_fastvllm.files import write_json
from opencompass_fastvllm.origins import Origin
from opencompass_fastvllm.plugin import launcher, recording, scoring
from opencompass_fastvllm.plugin.conversations import Transcript, converse
from opencompass_fastvllm.plugin.dataset_run import DatasetRun
from opencompass_fastvllm.plugin.placement import Placement, calling_task, place
from opencompass_fastvllm.plugin.predictions import with_endings
from opencompass_fastvllm.plugin.thinking_notice import on_thinking
from opencompass_fastvllm.reporting import terminal
from opencompass_fastvllm.reporting.monitor import Monitor, monitor_for

Stock = Callable[..., Any]

# While set, stock's output handlers are collected here and read no checkpoint.
handlers_wanted: ContextVar[list[Any] | None] = ContextVar("handlers_wanted", default=None)


@dataclass
class Takeover:
    run: DatasetRun
    inferencer: Any  # a copy, with the dataset as its one batch
    handlers: list[Any]
    origin: Origin | None

    def save(self, rows: Mapping[str, dict[str, Any]]) -> None:
        if self.origin:  # first, since the predictions' existence means done
            recording.record(self.origin, self.run.placement, self.run.generated_any)
        write_json(self.run.placement.predictions, rows)


def run_generation(stock: Stock, inferencer: Any, *args: Any, **kwargs: Any) -> Any:
    if getattr(inferencer, "dump_only_message_path", None):
        return stock(inferencer, *args, **kwargs)
    started = time.monotonic()
    with _take_over(stock, inferencer, args, kwargs) as ours:
        whole, path = ours.inferencer, ours.run.placement.predictions
        whole._generate_multiround = lambda chats, options: converse(
            whole, ours.run, chats, lambda own, chat, _: own._fill_single_chat_turns(chat, options)
        )
        if hasattr(whole, "_get_prompt_list_and_gold_ans"):
            whole._get_prompt_list_and_gold_ans = partial(_chatml_prompts, whole)
        predictions = stock(whole, *args, **kwargs)
        ours.save(with_endings(ours.handlers[0].results_dict))
    if inferencer.dump_timer:
        _append_timer(path, time.monotonic() - started, len(predictions))
    return predictions


def _chatml_prompts(inferencer: Any, retriever: Any, **templates: Any) -> Any:
    """Stock puts each message through a text template, which blocks cannot pass."""
    rows = retriever.test_ds
    chats = list(rows["chatml_question"])
    if all(isinstance(message["content"], str) for chat in chats for message in chat):
        return type(inferencer)._get_prompt_list_and_gold_ans(inferencer, retriever, **templates)
    return chats, [answers[0] for answers in rows["chatml_answer"]]


def run_chats(stock: Stock, inferencer: Any, *args: Any, **kwargs: Any) -> Any:
    method = f"infer_{inferencer.infer_mode}"

    def talk(own: Any, chat: Any, index: int) -> Transcript:
        transcript = Transcript()
        getattr(type(own), method)(own, chat, index, transcript)
        return transcript

    with _take_over(stock, inferencer, args, kwargs) as ours:
        chats: list[Any] = []
        setattr(ours.inferencer, method, lambda chat, *_: chats.append(chat))
        rows = stock(ours.inferencer, *args, **kwargs)  # only gathers the chats
        for transcript in converse(ours.inferencer, ours.run, chats, talk):
            transcript.replay(ours.handlers[0])
        ours.save(with_endings(rows))
    return rows


def run_scoring(stock: Stock, inferencer: Any, *args: Any, **kwargs: Any) -> Any:
    inferencer.model._generator.engines.prepare_for_scoring()
    with _take_over(stock, inferencer, args, kwargs) as ours:
        ours.inferencer.model._read_as_text()
        stock(ours.inferencer, *args, **kwargs)
        rows = ours.handlers[0].results_dict
        for row in rows.values():
            scoring.mark_unscored(row)
        ours.save(rows)
    return [row["prediction"] for row in rows.values()]


def keep_own_parser(stock: Stock, inferencer: Any, model: Any) -> None:
    """ChatInferencer replaces its model's template parser, so it is given a copy of the model."""
    inferencer.model = copy.copy(model)
    stock(inferencer, inferencer.model)


def watch(model: Any, placement: Placement) -> Monitor:
    if placement.run_dir and launcher.logs_to_run_folder(placement.run_dir):
        launcher.follow(placement.run_dir)
        terminal.mirror_to_launcher()
    invocation = launcher.own_invocation(placement.run_dir)
    engines = model._generator.engines
    monitor = monitor_for(engines.pool, placement.folder, placement.model_abbr, invocation)
    monitor.describe_engine = weakref.WeakMethod(engines.describe)  # it must not keep them alive
    return monitor


@contextmanager
def _take_over(
    stock: Stock, inferencer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Iterator[Takeover]:
    given = inspect.signature(stock).bind(inferencer, *args, **kwargs).arguments
    folder = given.get("output_json_filepath") or inferencer.output_json_filepath
    name = given.get("output_json_filename") or inferencer.output_json_filename
    task = calling_task()
    placement = place(Path(folder, name), task)
    origin = recording.origin_for(placement, task, inferencer.model._files)
    with DatasetRun(placement, watch(inferencer.model, placement)) as run:
        if origin and placement.run_dir:
            invocation = launcher.own_invocation(placement.run_dir)
            configs = task.model_cfg, task.dataset_cfg
            run.on_thinking = on_thinking(placement.run_dir, invocation, *configs)
        whole = copy.copy(inferencer)
        whole.model = inferencer.model._bound(
            run, map(str, itertools.count(placement.first_row or 0))
        )
        whole.batch_size = max(1, len(given["retriever"].test_ds))
        whole.is_main_process = False  # so it writes nothing: its writes are not atomic
        handlers: list[Any] = []
        token = handlers_wanted.set(handlers)
        try:
            yield Takeover(run, whole, handlers, origin)
        finally:
            handlers_wanted.reset(token)


def _append_timer(predictions: Path, seconds: float, samples: int) -> None:
    path = predictions.parent / "timer" / "time.jsonl"
    path.parent.mkdir(exist_ok=True)
    entry = {"dataset_name": predictions.stem, "time": seconds, "num_sample": samples}
    with path.open("a") as file:
        file.write(json.dumps(entry) + "\n")
