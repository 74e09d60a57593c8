import pytest
import torch
from transformers import AutoModelForCausalLM

from opencompass_fastvllm import VLLMFastChat
from tests.real.conftest import ENGINE
from tests.support import runs
from tests.support.texts import prose


@pytest.fixture(scope="module")
def ours(real_model):
    return VLLMFastChat(real_model["path"], model_kwargs=ENGINE)


@pytest.fixture(scope="module")
def losses(ours):
    reference = AutoModelForCausalLM.from_pretrained(ours.path).float()

    def of(text):
        ids = torch.tensor(ours.tokenizer.encode(text))
        with torch.no_grad():
            logits = reference(ids[None]).logits[0, :-1]
        return torch.nn.functional.cross_entropy(logits, ids[1:], reduction="none")

    return of


def test_scores_equal_a_transformers_forward_pass(ours, losses):
    short, long = "The capital of France is Paris", prose(1100)  # more than two prefill chunks
    expected = [losses(short).mean(), losses(long).mean(), losses(short)[2:].mean()]
    found = [*ours.get_ppl([short, long]), *ours.get_ppl([short], mask_length=[3])]
    assert found == pytest.approx([float(value) for value in expected], abs=2e-3)
    [likelihood] = ours.get_loglikelihood([short], [" is Paris"])
    assert likelihood == pytest.approx(-float(losses(short)[-2:].sum()), abs=5e-3)


def test_a_ppl_dataset_runs_to_a_score(real_model):
    cities = dict(France="Paris", Italy="Rome", Japan="Tokyo")
    rows = [dict(question=country, answer=city) for country, city in cities.items()]
    prompts = {city: f"The capital of {{question}} is {city}" for city in cities.values()}
    template = dict(type="PromptTemplate", template=prompts)
    data = runs.dataset("data", rows, template, inferencer=dict(type="PPLInferencer"))
    data["eval_cfg"] = dict(evaluator=dict(type="AccwithDetailsEvaluator"))
    runs.opencompass([real_model], [data], mode="all")
    assert runs.results("data")["accuracy"] == 100
