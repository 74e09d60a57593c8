"""The process of a scoring task."""

import sys


def main(task: str, path: str) -> None:
    # `python -m` puts the working folder first, where a user's evaluate.py would hide a library.
    sys.path.append(sys.path.pop(0))
    from mmengine.config import Config

    from opencompass_fastvllm.plugin import eval_task

    getattr(eval_task, task)(Config.fromfile(path)).run()


if __name__ == "__main__":
    main(*sys.argv[1:])
