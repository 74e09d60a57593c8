import json
import shutil
from pathlib import Path

import pytest

from opencompass_fastvllm.errors import StorageError
from opencompass_fastvllm.settings.identity import of_scoring
from opencompass_fastvllm.storage.origins import read_origin
from tests.plugin.test_runs import saying
from tests.replicas.test_servers import serve  # noqa: F401
from tests.support import runs
from tests.support.commands import fastvllm, run
from tests.support.runs import RUN_DIR, model, opencompass, pooled, predictions_path
from tests.support.weights import write_weights

RESULTS = RUN_DIR / "results/m/data.json"
FIXTURE = Path(__file__).parents[1] / "fixtures/predictions-1.origin"


def stored():
    files = (file for part in ("predictions", "results") for file in (RUN_DIR / part).rglob("*.*"))
    return {file: file.read_bytes() for file in files}


def again(models, datasets, **extra):
    opencompass(models, datasets, mode="all", **({"infer": pooled(1)} | extra))


def test_each_change_is_named_and_nothing_is_deleted(path, engine):
    first, data = model(path, generation_kwargs=dict(temperature=0.6)), saying(1, 2)
    again([first], [data])
    before = stored()
    other = shutil.copytree(path, "other")
    write_weights(Path(other, "model.safetensors"), 1)
    prompt = dict(type="PromptTemplate", template="Please {question}")
    for changed, dataset, named in [
        (dict(path=other), data, f"the weights changed, from {path} to other"),
        (dict(generation_kwargs=dict(temperature=1)), data, "temperature changed from 0.6 to 1"),
        (dict(max_out_len=9), data, "the output limit changed from 64 to 9"),
        (dict(reasoning=dict(budget=5)), data, "reasoning.budget changed"),
        (dict(model_kwargs=dict(quantization="fp8")), data, "quantization changed"),
        (dict(max_out_len=9), data | dict(n=2), "n changed from 1 to 2"),
        ({}, saying(1, 2, reader=dict(test_range="[1:]")), "test_range changed"),
        ({}, saying(1, 2, template=prompt), "prompt_template.template"),
        ({}, data | dict(eval_cfg=dict(evaluator=dict(type="AccEvaluator"))), "evaluator.type"),
    ]:
        with pytest.raises(StorageError, match=f"(?s){named}.*results/m/data.json"):
            again([first | changed], [dataset])
    assert stored() == before and len(engine.replicas) == 1


@pytest.mark.parametrize(
    ("edit", "named"),
    [
        (lambda path: write_weights(path / "model.safetensors", 1), "weights changed on disk"),
        (lambda path: (path / "chat_template.jinja").write_text("x"), "tokenizer changed on disk"),
        (lambda path: saying(7, 8), "the data file changed"),
    ],
)
def test_files_that_change_in_place_are_noticed(path, engine, edit, named):
    data = saying(1, 2)
    opencompass([model(path)], [data])  # the stock partitioner's runs leave the record too
    edit(Path(path))
    result = run([model(path)], [data], "--debug", "-m", "eval")
    assert result.exit_code == 1 and named in result.stderr and not RESULTS.exists()


def test_what_cannot_change_a_score_may_change(path, engine):
    data = saying(1, 2)
    again([model(path)], [data])
    moved = shutil.move(path, "moved")
    faster = dict(batch_size=9, model_kwargs=dict(max_num_seqs=3), max_out_len_override=64)
    faster["reasoning"] = dict(per_dataset={"next": dict(on_loop="off")})
    again([model(moved, **faster)], [data, saying(3, abbr="next")], infer=pooled(2))
    assert runs.report()["generated_samples"] == 1
    shutil.rmtree(moved)
    RESULTS.unlink()
    assert run([model(path)], [data], "--debug").exit_code == 0 and RESULTS.exists()


def test_predictions_are_scored_again_once_the_results_are_moved(path, engine):
    data = saying(1, 2)
    assert run([model(path)], [data], "--debug").exit_code == 0
    ours = data | dict(eval_cfg=dict(evaluator=dict(type="FinalAnswerEvaluator")))
    refusal = run([model(path)], [ours], "--debug", "-m", "eval").stderr
    assert "results/m/data.json" in refusal and "predictions/m/data.json" not in refusal
    RESULTS.rename("old.json")
    for _ in range(2):
        assert run([model(path)], [ours], "--debug").exit_code == 0
    assert len(engine.requests) == 2


def test_results_do_not_outlive_their_predictions(path, engine, logged):
    data = saying(1, 2)
    again([model(path)], [data])
    predictions_path("data").unlink()
    again([model(path)], [data])  # the journal gives the same rows back
    predictions_path("data").unlink()
    with pytest.raises(StorageError, match="output limit changed"):
        again([model(path, max_out_len=1)], [data])

    opencompass([model(path, max_out_len=1)], [data])  # stock's partitioner cannot refuse
    assert any("Move it away, or its old score is shown" in line for line in logged)
    with pytest.raises(StorageError, match="made from earlier predictions"):
        again([model(path, max_out_len=1)], [data])
    RESULTS.unlink()
    again([model(path, max_out_len=1)], [data])


def test_results_from_shards_are_refused_too(path, engine):
    shards = dict(type="NumWorkerPartitioner", num_worker=2, min_task_size=1)
    infer = pooled(1, task="OpenICLInferTask") | dict(partitioner=shards)
    data = saying(*range(6))
    again([model(path)], [data], infer=infer)
    with pytest.raises(StorageError, match=r"(?s)output limit changed.*results/m/data.json"):
        again([model(path, max_out_len=1)], [data])
    again([model(path)], [data])
    assert runs.report()["generated_samples"] == 0


def test_a_server_on_another_checkpoint_is_noticed_and_one_that_is_down_is_not_needed(path, serve):  # noqa: F811
    server, data = serve(), saying(1)
    served = model(path, servers=server.url, model_kwargs=dict(served_model_name="served"))
    again([served], [data])
    server.card["root"] = "/models/newer"
    with pytest.raises(StorageError, match=r"served model changed.*newer"):
        again([served], [data])
    server.stop()
    again([served], [data])


def test_a_bare_resume_takes_the_newest_run_with_work(path, engine):
    runs.write_config([model(path)], [saying(1)])
    assert fastvllm("run", "config.py", "--debug", "-r", "20200101_000000").exit_code == 0
    runs.wait_for_a_new_second()
    fastvllm("run", "config.py", "--dry-run")
    Path("outputs/default/zzz").mkdir()
    fastvllm("run", "config.py", "--debug", "--limit", "1", "-r", "trial")
    result = fastvllm("run", "config.py", "--debug", "-r")
    assert "resuming 20200101_000000" in result.stdout and len(engine.requests) == 2
    assert "holds work" in fastvllm("run", "config.py", "--dry-run", "-r", "-w", "empty").stdout


def test_the_first_format_opens_and_a_newer_one_is_refused():
    fields = json.loads(FIXTURE.read_bytes())
    origin = read_origin(FIXTURE)
    assert {key: getattr(origin, key) for key in fields} == fields
    for content, message in [
        (json.dumps(fields | dict(format_version=2)), "Upgrade"),
        ("{", "damaged"),
    ]:
        Path("data.origin").write_text(content)
        with pytest.raises(StorageError, match=message):
            read_origin(Path("data.json"))


def test_the_default_judge_is_recorded_and_no_key_is(monkeypatch):
    monkeypatch.setenv("OC_JUDGE_MODEL", "first")

    def recorded(judge):
        return str(of_scoring({}, dict(eval_cfg=dict(evaluator=dict(judge_cfg=judge)))))

    assert "first" in recorded({})
    assert "secret" not in recorded(dict(key="secret", judgers=[dict(key="secret")]))


def test_predictions_with_no_record_are_kept_with_one_warning(path, engine, logged):
    data = saying(1)
    opencompass([model(path)], [data])
    predictions_path("data").with_suffix(".origin").unlink()
    assert run([model(path)], [data], "--debug").exit_code == 0 and RESULTS.exists()
    assert sum("no record of what made them" in line for line in logged) == 1


def test_another_spelling_of_the_same_sampling_is_not_stale(path, engine):
    data = saying(1)
    again([model(path, generation_kwargs=dict(max_new_tokens=9), stop_words=["a", "b"])], [data])
    respelled = dict(max_tokens=9, pad_token_id=0, temperature=0, do_sample=False, seed=0)
    same = model(path, generation_kwargs=respelled, stop_words=["b", "a"])
    again([same], [data])
    predictions_path("data").unlink()  # and the journal agrees
    again([same], [data])
    assert len(engine.requests) == 1
