import os
import subprocess
import sys

import psutil

from opencompass_fastvllm.replicas.process import GuardedProcess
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
        return lines.count("sleep 99") == 2 and any("os.fork" in it for it in lines) and family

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
