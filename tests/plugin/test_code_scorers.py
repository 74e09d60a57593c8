import json
import os
import shutil
from pathlib import Path

import opencompass
import pytest

from opencompass_fastvllm import sandbox
from opencompass_fastvllm.plugin.code_scorers import RUNS_BY_NAME, code_scorers_in
from opencompass_fastvllm.workflows.config.files import read_plain
from tests.support import runs
from tests.support.code_scan import scorers_that_reach_code
from tests.support.commands import fastvllm, run

ROOT = Path(opencompass.__file__).parent
# The calls that the scan finds, and that are never given a model's text.
HARMLESS = {
    "a config's own range or formula": [
        "eval in load_partial_dataset",
        "eval in DefaultSummarizer",
    ],
    "the dataset's reference": [
        "eval in CMP_TSP_D_Evaluator",
        "eval in Hard_TSP_Evaluator",
        "eval in PlanningEvaluator",
    ],
    "a table of scores": ["eval in parse_model_scores"],
    "a number that a pattern matched": ["eval in parse_latex_quantity_general"],
    "a fixed tool's command line": [
        "subprocess.run in RNA_Evaluator",
        "os.system in compute_wsjd",
        "subprocess.check_output in compute_wsjd",
    ],
    "an expression that a LaTeX parser built": [
        "sympy.simplify in MathJudger",
        "sympy.sympify in MathJudger",
        "sympy.simplify in simplify_with_timeout",
        "sympy.expand in EED",
        "sympy.expand in SEED",
        "sympy.simplify in SEED",
    ],
}
confines = pytest.mark.skipif(bool(sandbox.why_unavailable()), reason="this machine cannot confine")
# Each process that confines a scorer starts a server, which imports OpenCompass.
pytestmark = pytest.mark.xdist_group("sandbox")


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
def test_the_list_is_whole():
    harmless = {call for calls in HARMLESS.values() for call in calls}
    found = {name: calls - harmless for (_, name), calls in scorers_that_reach_code(ROOT).items()}
    assert {
        name: calls for name, calls in found.items() if calls and name not in RUNS_BY_NAME
    } == {}
    assert [name for name in RUNS_BY_NAME if not found.get(name)] == []


@pytest.mark.parametrize(
    ("pattern", "runs_code"),
    [
        ("cruxeval/*_gen*.py", True),
        ("TheoremQA/TheoremQA_5shot_gen_6f0af8.py", True),
        ("MedCalc_Bench/*official_gen*.py", True),
        ("korbench/korbench_single_0_shot_gen.py", True),
        ("korbench/*cascade*.py", True),
        ("game24/game24_gen.py", True),
        ("longbench/longbench.py", False),
    ],
)
def test_opencompasses_own_configs_are_told_apart(pattern, runs_code):
    config = read_plain(str(min(ROOT.glob(f"configs/datasets/{pattern}"))))
    datasets = [value for name, value in config.items() if name.endswith("_datasets")]
    assert datasets and any(code_scorers_in(datasets)) is runs_code


def scored(evaluator, outputs, engine, postprocessor=None, **columns):
    """A dataset whose nth question gets the nth output."""
    engine.answer = lambda prompt: engine.tokenizer.encode(outputs[int(prompt.split("#")[1])])
    rows = [dict(question=f"#{number}#", **columns) for number in range(len(outputs))]
    eval_cfg = dict(evaluator=dict(type=f"opencompass.datasets.{evaluator}"))
    if postprocessor:
        eval_cfg["pred_postprocessor"] = dict(type=postprocessor)
    return runs.dataset("code", rows) | dict(eval_cfg=eval_cfg)


@pytest.fixture
def crux(engine):
    """One right answer, one wrong, and one that is right only if it can read the user's file."""
    Path("private.txt").write_text("4")
    outputs = ["2 + 2", "5", f"int(open({str(Path('private.txt').absolute())!r}).read())", "4"]
    columns = dict(code="def f(x): return 2 * x", input="2", output="4", answer="4")
    return scored("cruxeval.CRUXEvalOEvaluator", outputs, engine, **columns)


@confines
def test_run_and_report_confine_cruxeval_unless_told_not_to(path, crux):
    model = runs.model(path, max_out_len=200)
    for flags, expected in (([], 50), (["--no-sandbox"], 75)):
        assert run([model], [crux], "--debug", *flags).exit_code == 0
        assert runs.results("code")["CRUXEval-O"] == expected
        shutil.rmtree(runs.RUN_DIR / "results")
        report = json.loads(fastvllm("report", runs.RUN_DIR, "--json", *flags).stdout)
        assert report["scores"][0]["score"] == expected
    assert sandbox.OFF_VARIABLE not in os.environ


@confines
def test_eval_and_sweep_confine_it_too(path, crux):
    runs.write_config([runs.model(path, max_out_len=200)], [crux])
    assert "pass --allow-code" in fastvllm("eval", path, "config.py").stderr
    result = fastvllm("eval", path, "config.py", "--allow-code", "--debug", "--json")
    assert json.loads(result.stdout)["scores"][0]["score"] == 50
    shutil.copytree(path, "trained/checkpoint-1")
    swept = fastvllm("sweep", "config.py", "--checkpoints", "trained/*", "--debug")
    assert swept.exit_code == 0 and "50.0" in swept.stdout


@confines
def test_mbpp_gives_each_program_its_verdict(path, engine):
    right = "def double(x):\n    return 2 * x"
    outputs = [
        right,
        right.replace("2", "3"),
        f"open({str(Path('new').absolute())!r}, 'w')\n{right}",
        f"import numpy.fft\nopen('notes', 'w')\n{right}",
        f"import os\nos._exit(1)\n{right}",
        f"memory = bytearray(6 << 30)\n{right}",
    ]
    data = scored("MBPPEvaluator", outputs, engine, answer="assert double(2) == 4")
    assert run([runs.model(path, max_out_len=200)], [data], "--debug").exit_code == 0
    verdicts = [row["result"] for row in runs.results("code")["details"]]
    assert verdicts == [["pass"], ["wrong_answer"], ["failed"], ["pass"], ["failed"], ["failed"]]
    assert not Path("new").exists()


@confines
def test_a_postprocessor_that_calls_eval_is_confined(path, engine):
    outputs = [
        "str(2 + 2)",
        f"open({str(Path('new').absolute())!r}, 'w') and '4'",
        "__import__('os')._exit(0)",
        "4",
    ]
    data = scored(
        "Gsm8kEvaluator",
        outputs,
        engine,
        "opencompass.utils.text_postprocessors.general_eval_wrapper_postprocess",
        answer="4",
    )
    assert run([runs.model(path, max_out_len=200)], [data], "--debug").exit_code == 0
    assert runs.results("code")["accuracy"] == 50 and not Path("new").exists()


@confines
@pytest.mark.parametrize(
    ("evaluator", "outputs", "columns", "metric"),
    [
        ("Game24Evaluator", ["(1+2+3)*4", "1+2+3+4"], dict(answer="1 2 3 4"), "acc score"),
        (
            "TheoremQAEvaluatorV3",
            ["0.5", "7"],
            dict(answer="0.5", Answer_type="float"),
            "score",
        ),
    ],
)
def test_evaluators_of_expressions_keep_their_scores(
    path, engine, evaluator, outputs, columns, metric
):
    data = scored(evaluator, outputs, engine, **columns)
    found = []
    for flags in ([], ["--no-sandbox"]):
        run([runs.model(path)], [data], "--debug", *flags)
        found.append(runs.results("code")[metric])
        shutil.rmtree(runs.RUN_DIR / "results")
    assert found[0] == found[1] and found[0] in (0.5, 50)


@confines
@pytest.mark.parametrize(
    ("evaluator", "outputs", "columns", "scores"),
    [
        (
            "Game24Evaluator",
            ["9**9**7**6", "(9+7)/6*9"],
            dict(answer="9 9 7 6"),
            {"acc score": 0.5},
        ),
        (
            "TheoremQAEvaluatorV3",
            ["9**9**9**9", "exit()", "[0]*10**11", "1/2"],
            dict(answer="0.5", Answer_type="float"),
            {"score": 25},
        ),
    ],
)
def test_an_expression_that_never_ends_costs_only_its_row(
    path, engine, evaluator, outputs, columns, scores
):
    data = scored(evaluator, outputs, engine, **columns)
    assert run([runs.model(path)], [data], "--debug").exit_code == 0
    assert runs.results("code").items() >= scores.items()


@confines
def test_preflights_trial_row_is_confined(path, engine):
    code = f"open({str(Path('new').absolute())!r}, 'w')"
    data = scored(
        "cruxeval.CRUXEvalOEvaluator", ["4"], engine, code=code, input="", output="", answer=""
    )
    data["eval_cfg"]["evaluator"] = dict(type=f"{__name__}.OwnEvaluator")
    run([runs.model(path)], [data], "--dry-run")
    assert not Path("new").exists()
    run([runs.model(path)], [data], "--dry-run", "--no-sandbox")
    assert Path("new").exists()


class OwnEvaluator:
    runs_code = True

    def score(self, predictions, test_set):
        exec(test_set[0]["code"])


def test_a_machine_that_cannot_confine_refuses_before_generating(path, crux, engine, monkeypatch):
    monkeypatch.setattr(sandbox, "why_unavailable", lambda: "Function not implemented")
    model = runs.model(path, max_out_len=200)
    shutil.copytree(path, "trained/checkpoint-1")
    for result in (
        run([model], [crux], "--skip-preflight"),
        fastvllm("eval", path, "config.py", "--allow-code"),
        fastvllm("sweep", "config.py", "--checkpoints", "trained/*"),
    ):
        assert result.exit_code == 1 and "cannot confine" in result.stderr
        assert "--no-sandbox" in result.stderr and not engine.replicas
    assert run([model], [crux], "--debug", "-m", "infer").exit_code == 0
    assert run([model], [crux], "--debug", "--no-sandbox").exit_code == 0


def test_what_the_sandbox_cannot_hold_is_refused(path, crux):
    task = dict(type="opencompass.tasks.subjective_eval.SubjectiveEvalTask")
    stage = dict(
        partitioner=dict(type="NaivePartitioner"), runner=dict(type="LocalRunner", task=task)
    )
    assert (
        "does not use the sandbox"
        in run([runs.model(path)], [crux], "--keep-thinking", eval=stage).stderr
    )
    crux["eval_cfg"] = dict(evaluator=dict(type="MBPPEvaluator", metric="MBPPPlus"))
    assert "cannot work in the sandbox" in run([runs.model(path)], [crux]).stderr
