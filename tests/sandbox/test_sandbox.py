"""Harmless programs try this test's own files and loopback servers."""

import errno
import multiprocessing
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy
import psutil
import pytest

from opencompass_fastvllm import sandbox
from opencompass_fastvllm.sandbox.server import MOST_PROCESSES

pytestmark = pytest.mark.skipif(
    bool(sandbox.why_unavailable()), reason="this machine cannot confine"
)


def run(code, seconds=60, readable=()):
    """Return the program's `result`, or the name of its error's errno."""

    def program():
        variables = {}
        try:
            exec(f"import os, pathlib, socket, subprocess\n{code}", variables)
        except OSError as error:
            return errno.errorcode[error.errno]
        return variables.get("result")

    return sandbox.call(program, seconds, readable)


@pytest.fixture
def private():
    file = Path("private.txt").absolute()
    file.write_text("mine")
    return file


@pytest.mark.parametrize(
    "code",
    [
        "open({file!r}).read()",
        "open({file!r}, 'a').write('x')",
        "os.listdir({folder!r})",
        "os.remove({file!r})",
        "os.truncate({file!r}, 0)",
        "open({folder!r} + '/new.txt', 'w')",
        "os.symlink({file!r}, 'link'); open('link').read()",
        "os.link({file!r}, 'link')",
        "open('/proc/{pid}/environ').read()",
        "open('/proc/{pid}/cmdline').read()",
    ],
)
def test_files_outside_the_scratch_folder_are_out_of_reach(private, code):
    outcome = run(code.format(file=str(private), folder=str(private.parent), pid=os.getpid()))
    assert outcome in ("EACCES", "EPERM", "EXDEV")
    assert private.read_text() == "mine" and list(private.parent.iterdir()) == [private]


def test_a_files_mode_and_times_stay_and_a_started_program_is_confined_too(private):
    before = private.stat()
    run(f"os.chmod({str(private)!r}, 0o777); os.utime({str(private)!r}, (0, 0))")
    assert (private.stat().st_mode, private.stat().st_mtime) == (before.st_mode, before.st_mtime)
    assert "Permission denied" in run(f"result = subprocess.getoutput('cat {private}')")


def test_a_folder_can_be_made_readable_unless_it_holds_the_working_folder(private):
    data = Path("data/set").absolute()
    data.mkdir(parents=True)
    (data / "rows").write_text("row")
    readable = [data, private.parent]
    assert run("result = open('data/set/rows').read()", readable=readable) == "row"
    assert run("open('data/set/rows', 'w')", readable=readable) == "EACCES"
    assert run(f"open({str(private)!r})", readable=readable) == "EACCES"


def test_the_scratch_folder_is_the_programs_own_and_is_removed():
    code = "import shutil; open('a', 'w').write('hi'); shutil.copy2('a', os.path.expanduser('~/b'))"
    text, folder = run(f"{code}; result = open('b').read(), os.getcwd()")
    assert text == "hi" and not Path(folder).exists()
    python = f"result = subprocess.getoutput('{sys.executable} -c \"import numpy; print(7)\"')"
    assert run(python) == "7"


@pytest.mark.parametrize(
    ("family", "kind", "address"),
    [
        (socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
        (socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
        (socket.AF_UNIX, socket.SOCK_STREAM, "own.sock"),
        (socket.AF_UNIX, socket.SOCK_DGRAM, f"\0fastvllm-test-{os.getpid()}"),
    ],
    ids=["tcp", "udp", "unix", "abstract"],
)
def test_no_server_can_be_reached(family, kind, address):
    with socket.socket(family, kind) as server:
        server.bind(address)
        if kind == socket.SOCK_STREAM:
            server.listen()
        name = str(Path(address).absolute()) if address == "own.sock" else server.getsockname()
        assert run(f"socket.socket({family:d}, {kind:d}).connect({name!r})") == "EPERM"
    assert run("socket.socketpair(type=socket.SOCK_DGRAM)") == "EPERM"


def test_a_new_server_hides_the_environment_and_the_home_that_holds_python(private):
    code = (
        "from opencompass_fastvllm import sandbox\n"
        "def look():\n"
        "    import decimal, os\n"
        "    return dict(os.environ), open('/proc/self/environ').read(), os.popen('env').read()\n"
        "print(sandbox.call(look, 60))\n"
        f"sandbox.call(lambda: open({str(private)!r}).read(), 60)"
    )
    env = os.environ | dict(MY_SETTING="made-up-value", HOME=str(private.parent))
    env["PYTHONPATH"] = os.pathsep.join([str(private.parent), *sys.path])
    result = subprocess.run(
        [sys.executable, "-c", code], env=env, capture_output=True, text=True, cwd="/"
    )
    assert "'PATH'" in result.stdout and "made-up-value" not in result.stdout
    assert "PermissionError" in result.stderr


def test_time_memory_and_processes_are_limited():
    with pytest.raises(sandbox.Stopped, match="took over"):
        run("while True: pass", seconds=0.2)
    with pytest.raises(sandbox.SandboxError, match="MemoryError"):
        run(f"bytes({2 * psutil.virtual_memory().total})")
    forked = "if not os.fork():\n try: bytes({})\n finally: os._exit(bool(sys.exc_info()[0]))\n"
    for size, fails in ((1 << 30, False), (5 << 30, True)):
        assert run(f"import sys\n{forked.format(size)}result = bool(os.wait()[1])") is fails
    with pytest.raises(sandbox.Stopped, match=f"over {MOST_PROCESSES} processes"):
        run(f"os.system('for n in $(seq {MOST_PROCESSES + 1}); do sleep 30 & done; wait')")


def test_no_process_outlives_the_call():
    pid = run("result = subprocess.Popen(['sleep', '300'], start_new_session=True).pid")
    deadline = time.monotonic() + 60
    while psutil.pid_exists(pid) and psutil.Process(pid).status() != "zombie":
        assert time.monotonic() < deadline


def test_multiprocessing_works():
    def use_it():
        queue, value = multiprocessing.Queue(), multiprocessing.Value("i", 0)
        found = []
        for number in range(3):
            shared = multiprocessing.Manager().list()

            def work(shared=shared, number=number):
                value.value += 1
                shared.append(number)
                queue.put(-number)

            process = multiprocessing.Process(target=work)
            process.start()
            process.join()
            found += [*shared, queue.get()]
        with ProcessPoolExecutor(2) as pool:
            return found, value.value, sum(pool.map(abs, range(-100, 0)))

    assert sandbox.call(use_it, 60) == ([0, 0, 1, -1, 2, -2], 3, 5050)


def test_managers_work_from_many_threads_as_human_eval_uses_them():
    def one_program(number):
        with multiprocessing.Manager() as manager:
            result = manager.list()
            process = multiprocessing.Process(target=result.append, args=[number])
            process.start()
            process.join(30)
            return list(result)

    def all_programs():
        with ThreadPoolExecutor(8) as threads:
            return list(threads.map(one_program, range(60)))

    assert sandbox.call(all_programs, 300) == [[number] for number in range(60)]


def test_only_plain_data_and_clear_errors_come_back():
    value = {1: (numpy.float32(0.5), numpy.arange(2)), "path": Path("a")}
    assert sandbox.call(lambda: value, 60) == {1: (0.5, [0, 1]), "path": "a"}
    with pytest.raises(ImportError) as error:
        run("import no_such_module")
    assert error.value.name == "no_such_module"
    with pytest.raises(sandbox.Stopped, match="crashed"):
        run("os._exit(0)")
