"""The entry point of a scoring task's process."""

import sys

from opencompass_fastvllm import credentials
from opencompass_fastvllm.replicas.imports import search_working_folder_last, without_collecting


def main(task: str, path: str) -> None:
    search_working_folder_last()
    credentials.hide_in_output()
    with without_collecting():
        from mmengine.config import Config

        from opencompass_fastvllm.plugin import eval_task

    getattr(eval_task, task)(Config.fromfile(path)).run()


if __name__ == "__main__":
    main(*sys.argv[1:])
