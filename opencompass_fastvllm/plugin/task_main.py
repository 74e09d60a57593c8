"""FastInferTask's process. Its engines get ready while it imports OpenCompass."""

import contextlib
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from opencompass_fastvllm import credentials
from opencompass_fastvllm.checkpoints import hubs
from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.replicas.devices import environments
from opencompass_fastvllm.replicas.imports import search_working_folder_last, without_collecting
from opencompass_fastvllm.replicas.launch import launch_ahead
from opencompass_fastvllm.settings.layout import START_AT_ONCE, Layout
from opencompass_fastvllm.storage.run_folder import RunFolder


def main(path: str, *arguments: str) -> None:
    search_working_folder_last()
    credentials.hide_in_output()
    if layout := [argument for argument in arguments if argument != START_AT_ONCE]:
        replicas, gpus_each, per_gpu, beside_others = map(int, layout)
        with contextlib.suppress(ConfigError):  # the model reports it, with any other error
            placed = Layout(replicas, gpus_each, per_gpu, beside_others=bool(beside_others))
            for env in environments(placed):
                launch_ahead(env)

    with without_collecting():
        from mmengine.config import Config

        config = Config.fromfile(path)
        started = start_engines(config) if START_AT_ONCE in arguments else None

        from opencompass_fastvllm.plugin.task import FastInferTask

    FastInferTask(config).run()
    del started  # held until here, since engines close when nothing refers to them


def start_engines(config: Mapping[str, Any]) -> object:
    """Start the model's engines. They run for as long as the caller holds the result."""
    from opencompass.utils import get_logger  # this part of it is quick to import

    from opencompass_fastvllm.inference.pools import pool_for
    from opencompass_fastvllm.plugin import watchdog
    from opencompass_fastvllm.progress import terminal
    from opencompass_fastvllm.settings.model import ModelSettings

    [model], [datasets] = config["models"], config["datasets"]
    terminal.forward_logs_to(get_logger())
    if watchdog.logs_to_run_folder(RunFolder(Path(config["work_dir"]))):
        terminal.mirror_to_launcher()
    try:
        settings = ModelSettings.parse(model)
        with hubs.signed_in(settings.engine.get("hf_token")):
            spec = settings.locate().spec
            pool = pool_for(spec, settings.layout or Layout(), ())
        pool.tuner.expect(settings, datasets)
        pool.tuner.tuned(spec)  # on the pool's thread, its imports would race with ours
    except Exception:  # the model reports the error when it is built
        return None
    pool.opened.warm_up()
    return pool


if __name__ == "__main__":
    main(*sys.argv[1:])
