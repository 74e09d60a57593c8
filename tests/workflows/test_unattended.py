import logging
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.plugin import hooks
from opencompass_fastvllm.progress import relay
from opencompass_fastvllm.replicas.faults import Fault, classify
from opencompass_fastvllm.replicas.installed import check_engine_kwargs
from opencompass_fastvllm.replicas.process import GuardedProcess
from opencompass_fastvllm.replicas.protocol import Died
from opencompass_fastvllm.workflows.sweep.finding import Checkpoint
from opencompass_fastvllm.workflows.sweep.output import write_sweep
from tests.plugin.test_runs import saying
from tests.support import runs
from tests.support.commands import fastvllm, run
from tests.support.scripted import RunningReplica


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
        "import logging; from opencompass_fastvllm.progress import terminal\n"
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


@pytest.mark.parametrize("infer", [{}, dict(infer=runs.pooled(1))])
def test_sigterm_under_debug_saves_the_traces(path, engine, infer):
    def stop_after_some_tokens(replica):
        if replica.generated and not sent:
            sent.append(True)
            os.kill(os.getpid(), signal.SIGTERM)
        return not sent

    sent, engine.options = [], dict(gate=stop_after_some_tokens)
    with pytest.raises(SystemExit, match="143"):
        runs.opencompass([runs.model(path)], [saying(50)], **infer)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    assert '"tokens":[' in (runs.RUN_DIR / "fastvllm/m/data.jsonl").read_text()


def test_a_dry_run_changes_no_record(path, engine):
    run([runs.model(path)], [saying(3)], "--debug", "-m", "infer")
    before = {file: file.read_bytes() for file in runs.RUN_DIR.glob("predictions/m/*.*")}
    other = saying(3) | dict(eval_cfg=dict(evaluator=dict(type="AccwithDetailsEvaluator")))
    assert run([runs.model(path)], [other], "--dry-run").exit_code == 0
    assert {file: file.read_bytes() for file in runs.RUN_DIR.glob("predictions/m/*.*")} == before


def sharded(task, runner="LocalRunner"):
    partitioner = dict(type="NumWorkerPartitioner", num_worker=2, min_task_size=1)
    return dict(partitioner=partitioner, runner=dict(type=runner, task=dict(type=task)))


def test_a_config_that_shards_its_scoring_gets_a_score_without_noise(path, engine, capfd):
    stages = dict(infer=sharded("OpenICLInferTask"), eval=sharded("OpenICLEvalTask"))
    heard = []
    with hooks.logging_only_to(logging.Handler()) as [handler]:
        handler.emit = lambda record: heard.append(record.getMessage())
        result = run([runs.model(path)], [saying(1, 2, 3, 4)], "--debug", **stages)
    assert result.exit_code == 0 and len(runs.results("data")["details"]) == 4
    assert heard and "Slurm" not in str(heard) and "Map:" not in result.stderr


def test_a_hung_start_is_tried_again_without_peer_to_peer(path, engine, monkeypatch, logged):
    start = RunningReplica.start

    def hang_at_first(replica, emit):
        if len(engine.replicas) > 1:
            return start(replica, emit)
        emit(Died("its start made no progress for 300 s"))

    monkeypatch.setattr(RunningReplica, "start", hang_at_first)
    runs.opencompass([runs.model(path, model_kwargs=dict(tensor_parallel_size=2))], [saying(3)])
    assert [env.get("NCCL_P2P_DISABLE") for env in engine.environments] == [None, "1"]
    assert engine.specs[1].kwargs["disable_custom_all_reduce"] and runs.column("data")
    assert any("NCCL_P2P_DISABLE=1" in message for message in logged)


@pytest.mark.parametrize("inferencer", ["GenInferencer", "ChatInferencer"])
def test_a_template_that_refuses_a_system_turn_stops_the_run_at_once(path, engine, inferencer):
    refusal = "{{ raise_exception('no system turn') if messages[0].role == 'system' }}"
    strict = dict(chat_template=refusal + runs.template_ending(""))
    turns = [dict(role="system", content="Be brief."), dict(role="user", content="{question}")]
    template = dict(type="RawPromptTemplate", messages=turns)
    if inferencer == "ChatInferencer":
        turns = dict(
            begin=[dict(role="SYSTEM", prompt="Be brief.")],
            round=[dict(role="HUMAN", prompt="{question}")],
        )
        template = dict(type="PromptTemplate", template=turns)
    data = saying(3, template=template, inferencer=dict(type=inferencer))
    result = run([runs.model(path, chat_template_kwargs=strict)], [data], "--debug")
    assert "Preflight" in result.stderr and "no system turn" in result.stderr
    assert not engine.replicas
