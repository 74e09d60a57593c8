import os
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest

from opencompass_fastvllm.replicas import reaper, start_watch
from opencompass_fastvllm.replicas.faults import RANK_FAILED, Fault, classify
from opencompass_fastvllm.replicas.process import GuardedProcess, logging_to
from opencompass_fastvllm.settings.engine import EngineSpec
from tests.support.runs import eventually

OWNER = """
import os, time
from opencompass_fastvllm.replicas.process import GuardedProcess
held = GuardedProcess(["sh", "-c", "trap '' TERM HUP; sleep 99 & sleep 99"], os.environ, 0)
if os.fork() == 0:
    os.setsid()
time.sleep(99)
"""


def test_a_process_tree_dies_with_its_owner_though_a_fork_of_it_lives():
    owner = psutil.Popen([sys.executable, "-c", OWNER], stdin=subprocess.DEVNULL)

    def whole_family():
        family = owner.children(recursive=True)
        lines = [" ".join(process.cmdline()) for process in family]
        return lines.count("sleep 99") == 2 and any("os.fork" in line for line in lines) and family

    family = eventually(whole_family)
    [fork] = [process for process in family if "os.fork" in " ".join(process.cmdline())]
    family.remove(fork)
    owner.kill()
    owner.wait()
    _, left = psutil.wait_procs(family, timeout=10)
    fork.kill()
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in left)


def test_the_root_cause_is_taken_from_a_childs_log():
    log = "(EngineCore pid=7) ERROR 01-01 [core.py:9] torch.OutOfMemoryError: CUDA out of memory."
    process = GuardedProcess(["echo", log], os.environ, 2)
    process.stop(grace_seconds=30)
    assert process.explain("RuntimeError: See root cause above.").splitlines() == [
        "torch.OutOfMemoryError: CUDA out of memory.",
        "RuntimeError: See root cause above.",
    ]


def python(code):
    return GuardedProcess([sys.executable, "-c", code], dict(os.environ, PYTHONUNBUFFERED="1"), 2)


def test_a_failed_rank_ends_its_engine_at_once():
    lines = [RANK_FAILED, "OutOfMemoryError: CUDA out of memory"]
    process = python(f"import time; print(*{lines}, sep=chr(10)); time.sleep(999)")
    eventually(lambda: process._process.poll(), seconds=60)
    process.stop(0)
    assert classify(process.explain(None)) is Fault.OUT_OF_MEMORY


def test_a_killed_engine_leaves_no_shared_memory():
    name = f"psm_test_{os.getpid()}"
    process = python(
        "import time; from multiprocessing.shared_memory import SharedMemory\n"
        f"held = SharedMemory({name!r}, True, 64); open('made', 'w'); time.sleep(999)"
    )
    eventually(Path("made").exists)
    eventually(lambda: any(reaper.TRACKER in str(member.cmdline()) for member in process.members()))
    process.stop(0)
    assert not Path("/dev/shm", name).exists()


@pytest.mark.parametrize(
    ("code", "is_hung"),
    [
        ("while True: pass", True),
        (
            "import time\nfor _ in range(60): open('/dev/zero').read(1 << 24); time.sleep(0.05)",
            False,
        ),
    ],
)
def test_only_a_start_without_progress_is_ended(code, is_hung, monkeypatch):
    monkeypatch.setattr(start_watch, "SEVERAL_RANKS_SECONDS", 1.5)
    process, over = python(code), threading.Event()
    spec = EngineSpec("model", dict(tensor_parallel_size=2))
    threading.Thread(target=start_watch.watch_start, args=(process, spec, over)).start()
    process._process.wait(60)
    over.set()
    process.stop(0)
    assert (classify(process.explain(None)) is Fault.HUNG_START) == is_hung


def test_a_process_can_log_to_a_file_and_not_to_the_terminal(capfd):
    with logging_to(Path("engine.out")):
        process = GuardedProcess([sys.executable, "-c", "print('loading')"], {}, 0)
    process.stop(grace_seconds=30)
    assert Path("engine.out").read_text() == "loading\n" and not capfd.readouterr().err
