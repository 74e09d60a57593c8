from opencompass.utils.text_postprocessors import extract_non_reasoning_content

from opencompass_fastvllm import VLLMFastChat
from tests.real.conftest import ENGINE
from tests.support.runs import dataset, opencompass, predictions, report, template_ending


def test_a_budget_is_enforced_to_the_token_and_an_answer_follows(real_model):
    template = dict(chat_template=template_ending("<think>\nLet me think step by step."))
    question = "Explain in detail why the sky is blue."
    free = VLLMFastChat(real_model["path"], model_kwargs=ENGINE, chat_template_kwargs=template)
    [first_12_tokens] = free.generate([question + "\n"], 12)

    reasoning = dict(budget=12, answer_tokens=10, closing_phrase="\nTime is up.\n")
    model = real_model | dict(chat_template_kwargs=template, reasoning=reasoning)
    opencompass([model], [dataset("data", [question])])
    [row] = predictions("data")
    whole = row["thinking"] + row["prediction"]
    thought, closing, answer = whole.partition("\nTime is up.\n</think>\n\n")
    assert (thought, row["finish_reason"]) == (first_12_tokens, "budget")
    assert len(free.tokenizer.encode(thought)) == 12
    assert 0 < row["output_tokens"] - 12 - len(free.tokenizer.encode(closing)) <= 10
    assert extract_non_reasoning_content(whole) == answer.strip() == row["prediction"].strip() != ""
    assert report()["datasets"]["data"]["forced_answers"] == 1
