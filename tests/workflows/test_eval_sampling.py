from pathlib import Path

import pytest

from opencompass_fastvllm import evaluate
from opencompass_fastvllm.errors import ConfigError
from tests.support.commands import fastvllm
from tests.workflows.test_eval import answering, saved_config, scores  # noqa: F401

pytestmark = pytest.mark.usefixtures("answering")


def test_any_sampling_field_is_a_flag_and_the_seed_stays_with_the_engine(path, engine):
    flags = ["--temperature", "1", "--presence-penalty", "-0.5", "--min-p=0.1", "--seed", "3"]
    flags += ["--stop-token-ids", "7", "--logit-bias", "{9: -1.5}", "--on-loop", "record"]
    scores(path, "mine.csv", *flags)
    wanted = dict(presence_penalty=-0.5, min_p=0.1, stop_token_ids=[7], logit_bias={9: -1.5})
    assert engine.requests[0].sampling.items() >= wanted.items()
    [model] = saved_config()["models"]
    assert model["model_kwargs"]["seed"] == 3 and model["reasoning"] == dict(on_loop="record")
    scores(path, "mine.csv", *flags[:5], "--seed", "4")
    assert len({request.sampling["seed"] for request in engine.requests}) == 4


@pytest.mark.parametrize(
    ("words", "wanted", "unwanted"),
    [
        (["mine.csv", "--zzzqqq", "1"], "no option '--zzzqqq'", "--dtype"),
        (["mine.csv", "--presence-penalti", "1"], "Did you mean '--presence-penalty'", "kwargs"),
        (["mine.csv", "--presence-penalty", "9"], "--presence-penalty 9 cannot work", "kwargs"),
        (["mine.csv", "--dry-rn"], "Did you mean '--dry-run'", "kwargs"),
        (["mine.csv", "--min-p", "0.1"], "--min-p does nothing when greedy", "kwargs"),
        (["mine.csv", "--n", "4"], "use --repeats", "kwargs"),
        (["mine.csv", "--on-loop", "halt"], "'record'", "kwargs"),
        (["mmlu"], "mmlu_gen", "mmlu-pro"),
        (["humaneval"], "humaneval_gen", "ifeval"),
        (["xeval"], "is not a built-in benchmark", "ifeval"),
        (["gsm8"], "Did you mean gsm8k?", "kwargs"),
        (["aime"], "aime2025", "kwargs"),
    ],
)
def test_bad_input_gets_one_short_error(path, words, wanted, unwanted):
    result = fastvllm("eval", path, *words, "--debug")
    assert result.exit_code and wanted in result.stderr
    assert unwanted not in result.stderr and len(result.stderr) < 400


def test_an_unknown_keyword_or_flag_of_run_is_short_too(path):
    with pytest.raises(ConfigError, match="Did you mean 'repeats'"):
        evaluate(path, "mine.csv", repeets=2)
    Path("config.py").touch()
    assert 20 < len(fastvllm("run", "config.py", "--zzzqqq").stderr) < 200
