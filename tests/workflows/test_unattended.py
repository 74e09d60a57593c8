import os
import subprocess
import sys
from pathlib import Path

import pytest

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.replicas.faults import Fault, classify
from opencompass_fastvllm.replicas.installed import check_engine_kwargs
from opencompass_fastvllm.replicas.process import GuardedProcess
from opencompass_fastvllm.reporting import relay
from opencompass_fastvllm.workflows.sweep.finding import Checkpoint
from opencompass_fastvllm.workflows.sweep.output import write_sweep
from tests.plugin.test_runs import saying
from tests.support import runs
from tests.support.commands import fastvllm, run


def test_a_template_gets_the_date_on_which_the_run_began(path, engine):
    first = runs.RUN_DIR / "configs" / "20250102_235959_7.py"
    first.parent.mkdir(parents=True)
    first.write_text("")
    template = "{{ strftime_now('%d %B %Y') }}" + runs.template_ending("")
    dated = runs.model(path, chat_template_kwargs=dict(chat_template=template))
    runs.opencompass([dated], [saying(3)])
    assert engine.tokenizer.decode(list(engine.requests[0].tokens)).startswith("02 January 2025")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["qwq_32b"], "qwq_32b_2xl20"),
        (["qwq_32b_2xl20", "--debgu"], "Did you mean '--debug'"),
        (["qwq_32b_2xl20", "--limt=4"], "Did you mean '--limit'"),
        (["qwq_32b_2xl20", "--path", "/no/such"], "/no/such does not exist"),
    ],
)
def test_a_typo_is_named_before_torch_is_imported(words, message):
    command = [sys.executable, "-X", "importtime", "-m", "opencompass_fastvllm", "run", *words]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode and message in result.stderr and " torch\n" not in result.stderr


def test_a_config_after_r_is_explained():
    assert "Put the config before -r" in fastvllm("run", "-r", "config.py").stderr


def test_a_run_that_does_not_exist_is_begun_and_the_nearest_is_named(path, engine):
    runs.RUN_DIR.with_name(runs.RUN_DIR.name + "s").mkdir(parents=True)
    output = run([runs.model(path)], [saying(3)], "--debug", "-m", "infer").stdout
    assert f"The nearest one is {runs.RUN_DIR.name}s" in output and runs.column("data")


def test_device_map_points_to_tensor_parallelism():
    with pytest.raises(ConfigError, match="tensor_parallel_size"):
        check_engine_kwargs(dict(device_map="auto"))


def test_a_redirected_command_hears_its_tasks_progress_and_warnings():
    task = (
        "import logging; from opencompass_fastvllm.reporting import terminal\n"
        "terminal.forward_logs_to(logging.getLogger('task')); terminal.mirror_to_launcher()\n"
        "log = logging.getLogger('opencompass_fastvllm')\n"
        "log.info('1/2 done', extra={'log_only': True}); log.info('noise'); log.warning('died')"
    )
    heard = []
    with relay.listening(heard.append):
        subprocess.run([sys.executable, "-c", task], check=True, start_new_session=True)
    assert heard == ["1/2 done", "WARNING: died"]


def test_a_checkpoints_name_stays_text_in_the_table_and_the_plot():
    write_sweep([Checkpoint(name, Path(name)) for name in ("step_$1_$2", "=1+1")], Path())
    assert "\n'=1+1," in Path("sweep.csv").read_text() and Path("sweep.png").stat().st_size


def test_one_ranks_lack_of_memory_is_not_lost_among_later_errors():
    lines = ["OutOfMemoryError: CUDA out of memory", *(f"RuntimeError: {n}" for n in range(5))]
    with Path(os.devnull).open() as unused:
        command = [sys.executable, "-c", f"print(*{lines}, sep=chr(10))"]
        process = GuardedProcess(command, os.environ, unused.fileno())
    process.stop(grace_seconds=60)
    assert classify(process.explain(None)) is Fault.OUT_OF_MEMORY
