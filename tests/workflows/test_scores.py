"""The scripted model answers `say N` with N in a box, once it has thought."""

import json
import os
import re
from pathlib import Path

import pytest

from opencompass_fastvllm.progress.command_log import CommandLog, holding_output
from opencompass_fastvllm.results.intervals import over_questions
from opencompass_fastvllm.workflows.report import load_models
from tests.cli.test_compare import compared
from tests.results.test_overall import subjects_of
from tests.support import runs
from tests.support.commands import fastvllm, run
from tests.support.runs import RUN_DIR, model
from tests.support.weights import write_weights

OURS = dict(evaluator=dict(type="FinalAnswerEvaluator", thinking=True))


@pytest.fixture
def boxing(engine):
    def answer(prompt):
        said = re.findall(r"say (\d+)", prompt)[-1]
        text = r"\boxed{9} " * 40 if said == "9" else rf"Hm.</think>\boxed{{{said}}}"
        return engine.tokenizer.encode(text)

    engine.answer = answer
    return engine


def quiz(abbr, **extra):
    """Two are right, one is wrong, and one loops in its thinking until it is cut."""
    pairs = [(1, 1), (2, 2), (3, 0), (9, 9)]
    rows = [dict(question=f"say {said}", answer=str(gold)) for said, gold in pairs]
    return runs.dataset(abbr, rows, **extra) | dict(eval_cfg=OURS)


def row(output, name):
    found = [line for line in output.splitlines() if line.split()[:2] == [name, "accuracy"]]
    return " ".join(found[-1].split()[2:])


def test_a_command_prints_one_table_and_logs_the_rest(path, boxing):
    arguments = [model(path)], [quiz("data", n=3)]
    run(*arguments, "--debug", "-m", "infer")
    printed = run(*arguments).stdout
    assert printed.count("accuracy") == 1 and "OpenCompass - " not in printed
    assert "pass@k" in printed and row(printed, "data").endswith(" 50.0 50.0")
    assert printed.endswith(f"fastvllm report {RUN_DIR}\n")
    log = (RUN_DIR / "logs/fastvllm.log").read_text()
    assert "write summary to" in log and "markdown format" in log and "the task is now" in log
    grouped = dict(summary_groups=[dict(name="my-group", subsets=["data"])])
    assert "my-group" in run(*arguments, summarizer=grouped).stdout


def test_what_imports_print_is_held_for_the_log_unless_they_fail(capfd, tmp_path):
    with holding_output(debug=False):
        os.write(2, b"Triton is not installed\n")
    CommandLog(print).open(tmp_path / "log")
    assert "Triton" in (tmp_path / "log").read_text() and capfd.readouterr() == ("", "")
    with pytest.raises(ImportError), holding_output(debug=False):
        os.write(1, b"the cause\n")
        raise ImportError
    assert "the cause" in capfd.readouterr().err


def test_repeats_are_averaged_however_they_came(path, boxing):
    other = quiz("capped", inferencer=dict(max_out_len=2))
    datasets = [quiz("once", n=3, inferencer=dict(max_out_len=50)), other]
    result = run([model(path)], [*datasets, *(quiz(f"run{n}") for n in range(3))], "--debug")
    report = fastvllm("report", RUN_DIR)
    for output, repeated in ((result.stdout, " 50.0 50.0"), (report.stdout, "")):
        assert (
            row(output, "once") == row(output, "run*") == f"50.0 15.0 to 85.0 4 3 3 3 3{repeated}"
        )
        assert row(output, "capped") == "0.0 0.0 to 49.0 4 1 4 0 4"
    assert "15.0 to 85.0" in (RUN_DIR / "fastvllm/report.html").read_text()


def stop_after(boxing, path, datasets, samples, pooled=True):
    """The engine refuses what comes after these samples."""
    build = boxing.build

    def limited(spec, env):
        replica = build(spec, env)
        submit = replica.submit

        def submit_some(requests):
            if len(replica.requests) + len(requests) > samples:
                raise RuntimeError("the run is stopped")
            submit(requests)

        replica.submit = submit_some
        return replica

    boxing.options["max_sequences"] = 1
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Exception, match="stopped"):
        patch.setattr("opencompass_fastvllm.inference.hosts.LocalReplica", limited)
        runs.opencompass([model(path)], datasets, **dict(infer=runs.pooled(1)) if pooled else {})


def test_a_stopped_run_shows_its_whole_repeats_and_changes_no_file(path, boxing):
    stop_after(boxing, path, [quiz("data", n=8)], samples=11)
    result = fastvllm("report", RUN_DIR)
    output = result.stdout
    assert result.exit_code == 0
    assert row(output, "data") == "50.0 (partial) 15.0 to 85.0 4 2 of 8 2 2 2"
    assert "A partial score is" in output and not (RUN_DIR / "results").exists()


@pytest.mark.parametrize("pooled", [True, False])
def test_a_stopped_run_of_separate_repeats(path, boxing, pooled):
    stop_after(boxing, path, [quiz("run") | dict(abbr=f"run{n}") for n in range(3)], 7, pooled)
    shown = row(fastvllm("report", RUN_DIR).stdout, "run*")
    assert shown == "50.0 (partial) 15.0 to 85.0 4 1 of 3 1 1 1"


def test_answers_to_earlier_prompts_are_not_counted(path, boxing):
    stop_after(boxing, path, [quiz("data", n=8)], samples=11)
    prompt = dict(type="PromptTemplate", template="Please {question}")
    stop_after(boxing, path, [quiz("data", n=8, template=prompt)], samples=3)
    assert "none yet" in fastvllm("report", RUN_DIR).stdout


def test_a_report_with_no_score_shows_what_there_is_and_fails(path, boxing):
    stop_after(boxing, path, [quiz("data", n=8)], samples=3)
    plain, as_json, table = results = [
        fastvllm("report", RUN_DIR, *flags) for flags in ([], ["--json"], ["--table", "csv"])
    ]
    assert all(each.exit_code == 1 and "has a score yet" in each.stderr for each in results)
    assert "none yet" in plain.stdout and (RUN_DIR / "fastvllm/report.html").exists()
    assert json.loads(as_json.stdout)["samples"] and not table.stdout


def test_stock_predictions_are_scored_again():
    def save(name, texts):
        rows = [
            dict(origin_prompt=f"Question {n}", prediction=text, gold="C")
            for n, text in enumerate(texts)
        ]
        Path(name).write_text(json.dumps(dict(enumerate(rows)), indent=4))
        return name

    first = save("gpqa_0.json", ["a</think>**ANSWER:** C", "Answer: C? Wait", "</think>ANSWER: B"])
    second = save("gpqa_1.json", [r"a</think>\boxed{C}", "</think>ANSWER: $C$", "</think>Hm"])
    [found] = json.loads(fastvllm("score", first, second, "--json").stdout)["scores"]
    assert (found["score"], found["repeats"], found["unextracted"]) == (50, 2, 2)
    assert found["low"] == round(100 * over_questions([1, 0.5, 0], 2)[0], 2)
    Path("bare.jsonl").write_text('{"text": "x"}\n')
    assert '"gold"' in fastvllm("score", "bare.jsonl").stderr


def test_the_same_prompts_marked_in_two_ways_are_no_repeats(path, boxing):
    lenient = dict(evaluator=dict(type="FinalAnswerEvaluator", thinking=False))
    output = run([model(path)], [quiz("a"), quiz("b") | dict(eval_cfg=lenient)], "--debug").stdout
    assert row(output, "a").startswith("50.0") and row(output, "b").startswith("75.0")


def test_a_dataset_that_left_the_config_does_not_pass_for_the_new_weights(path, boxing):
    run([model(path)], [quiz("old")], "--debug")
    write_weights(Path(path, "model.safetensors"), 1)
    output = run([model(path)], [quiz("new")], "--debug").stdout
    assert row(output, "new") and " old " not in output
    assert "old (earlier weights)" in fastvllm("report", RUN_DIR).stdout


def scores_in(*words):
    return json.loads(fastvllm(*words, "--json").stdout)["scores"]


@pytest.mark.parametrize("repeats", [1, 2])
def test_every_command_counts_a_question_as_often_as_the_file_holds_it(path, boxing, repeats):
    rows = [dict(question="say 1", answer="1")] * 6
    rows += [dict(question=f"say {said}", answer="0") for said in range(2, 6)]
    dataset = runs.dataset("data", rows, n=repeats) | dict(eval_cfg=OURS)
    assert row(run([model(path)], [dataset], "--debug").stdout, "data").startswith("60.0")
    file = runs.predictions_path("data")
    Path("copy.json").write_bytes(file.read_bytes())
    for words in (["report", RUN_DIR], ["score", file], ["score", "copy.json"]):
        [found] = scores_in(*words)
        assert (found["score"], found["questions"], found["repeats"]) == (60, 10, repeats)
    for sides in ([RUN_DIR, RUN_DIR], [file, "copy.json"], [RUN_DIR, "copy.json"]):
        [found] = compared(*sides)
        assert (found["a"], found["b"], found["questions"]) == (60, 60, 10)


@pytest.mark.parametrize("as_datasets", [False, True])
def test_a_stopped_run_has_one_row_a_question_and_grades_what_is_whole(path, boxing, as_datasets):
    rows = [dict(question=f"say {said}", answer=str(min(said, 4))) for said in range(1, 7)]
    dataset = runs.dataset("data", rows) | dict(eval_cfg=OURS)
    repeats = [dataset | dict(abbr=f"run{number}") for number in range(4)]
    stop_after(boxing, path, repeats if as_datasets else [dataset | dict(n=4)], 10, pooled=False)
    [loaded] = load_models(RUN_DIR)
    [result], [score] = loaded.results, loaded.scores
    assert len(result.questions) == 6 < len(result.samples) < 12
    grades = [samples[0].correct for samples in result.questions.values()]
    assert grades == [True] * 4 + [False] * 2
    assert (score.rounded().score, score.repeats, score.planned_repeats) == (66.67, 1, 4)


def test_scores_need_no_report(path, boxing):
    run([model(path)], [quiz("data", n=2)], "--debug")
    expected = scores_in("report", RUN_DIR)
    report, file = runs.report(), RUN_DIR / "fastvllm/m/report.json"
    report["datasets"]["data"]["state"] = "running"
    file.write_text(json.dumps(report))
    assert scores_in("report", RUN_DIR) == expected and expected[0]["score"] == 50
    file.unlink()
    assert scores_in("report", RUN_DIR.parent) == expected
    assert row(fastvllm("report", RUN_DIR).stdout, "data").startswith("50.0")


def test_a_run_that_was_killed_before_its_report_shows_its_outputs(path, boxing):
    stop_after(boxing, path, [quiz("data", n=8)], samples=7)
    (RUN_DIR / "fastvllm/m/report.json").unlink()
    found = json.loads(fastvllm("report", RUN_DIR, "--json", "-o", "page.html").stdout)
    assert found["scores"][0]["score"] is None
    assert len({sample["question"] for sample in found["samples"]}) == 4 < len(found["samples"])


def test_run_and_report_give_a_benchmarks_overall_score(path, boxing):
    def subject(number, name):
        said = range(11, 19) if number == 0 else [20 + number]
        rows = [dict(question=f"say {n}", answer=str(n * (number == 0))) for n in said]
        return runs.dataset(name, rows) | dict(eval_cfg=OURS)

    subjects = [subject(*pair) for pair in enumerate(subjects_of("mmlu-pro"))]
    outputs = run([model(path)], subjects, "--debug").stdout, fastvllm("report", RUN_DIR).stdout
    for output in outputs:
        assert row(output, "mmlu-pro") == "38.1 20.8 to 59.1 21 1 0 0 0"
        assert "mmlu-pro is the mean over the questions of its 14 subjects." in output


def test_an_abbr_may_hold_any_character(path, boxing):
    name = "it's 数学_0"
    run([model(path, abbr="o'b/m")], [quiz("data") | dict(abbr=name)], "--debug")
    (RUN_DIR / "fastvllm/o'b/m/report.json").unlink()
    assert [(row["name"], row["score"]) for row in scores_in("report", RUN_DIR)] == [(name, 50)]


def test_a_dataset_without_predictions_fails_with_no_traceback(path, boxing):
    run([model(path)], [quiz("data")], "--debug")
    result = run([model(path)], [quiz("other")], "-m", "eval")
    assert result.exit_code == 1 and "other has no predictions to score" in result.stderr
    assert "Traceback" not in result.output
