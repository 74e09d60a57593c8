"""FastInferTask's process. Its engines get ready while it imports OpenCompass."""

import contextlib
import sys

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.imports import without_collecting
from opencompass_fastvllm.replicas.devices import Layout, environments
from opencompass_fastvllm.replicas.launch import launch_ahead

START_AT_ONCE = "--start"


def main(path: str, *arguments: str) -> None:
    # `python -m` puts the working folder first, where a user's evaluate.py would hide a library.
    sys.path.append(sys.path.pop(0))
    if layout := [it for it in arguments if it != START_AT_ONCE]:
        replicas, gpus_each, per_gpu, beside_others = map(int, layout)
        with contextlib.suppress(ConfigError):  # the model will say so, with the rest
            placed = Layout(replicas, gpus_each, per_gpu, beside_others=bool(beside_others))
            for env in environments(placed):
                launch_ahead(env)

    with without_collecting():
        from mmengine.config import Config

        from opencompass_fastvllm.plugin.head_start import start_engines

        config = Config.fromfile(path)
        started = start_engines(config) if START_AT_ONCE in arguments else None

        from opencompass_fastvllm.plugin.task import FastInferTask

    FastInferTask(config).run()
    del started  # held until here, since engines close when nothing refers to them


if __name__ == "__main__":
    main(*sys.argv[1:])
