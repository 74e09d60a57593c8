"""Starts a task's engines from its config alone, so that they load while it imports OpenCompass."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from opencompass.utils import get_logger  # this part of it is quick to import

from opencompass_fastvllm.plugin import launcher
from opencompass_fastvllm.plugin.engines import Engines, engines_for
from opencompass_fastvllm.plugin.options import engine_spec, find_model, fitted_to, plain
from opencompass_fastvllm.replicas.devices import Layout
from opencompass_fastvllm.reporting import terminal


def start_engines(config: Mapping[str, Any]) -> Engines | None:
    """The model finds them running, for as long as the caller holds them."""
    [model], [datasets] = config["models"], config["datasets"]
    terminal.forward_logs_to(get_logger())
    if launcher.logs_to_run_folder(Path(config["work_dir"])):
        terminal.mirror_to_launcher()
    try:
        layout, kwargs = Layout(**model["_layout"]), plain(model.get("model_kwargs") or {})
        path, vision = find_model(str(model["path"]), kwargs, weights=True)
        spec = fitted_to(layout, engine_spec(path, kwargs, model.get("lora_path"), vision))
        engines = engines_for(spec, layout, [])
        if engines.tuner:
            engines.tuner.expect(model, datasets, only_these=True)
            engines.tuner.tuned(spec)  # on the pool's thread, its imports would race with ours
    except Exception:  # nothing is checked yet, and the model will say what is wrong
        return None
    engines.pool.warm_up()
    return engines
