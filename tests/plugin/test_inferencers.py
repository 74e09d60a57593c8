"""Conversations, ChatML, scoring and the judge."""

import pytest

from opencompass_fastvllm.errors import ConfigError
from tests.plugin.test_runs import saying
from tests.support.runs import (
    column,
    dataset,
    model,
    opencompass,
    pooled,
    predictions,
    predictions_path,
    report,
    results,
)

RAW = "opencompass.openicl.icl_raw_prompt_template.RawPromptTemplate"
EITHER_TASK = pytest.mark.parametrize("extra", [{}, dict(infer=pooled(1))], ids=["stock", "pooled"])


def chats(mode, lengths=((40, 2), (1, 3), (5, 4))):
    rows = [dict(question=[f"say {n}" for n in turns], answer=["a", "b"]) for turns in lengths]
    return dataset("chat", rows, inferencer=dict(type="ChatInferencer", infer_mode=mode))


@EITHER_TASK
def test_conversations_are_all_in_flight_and_the_next_dataset_is_whole(path, engine, extra):
    engine.options["gate"] = lambda replica: replica.most_active >= 3
    opencompass([model(path)], [chats("every"), saying(6)], **extra)
    assert column("chat")[0] == [engine.text(40), engine.text(2)]
    assert column("chat", "output_tokens") == [[41, 3], [2, 4], [6, 5]]
    assert column("data") == [engine.text(6)]


def test_a_conversation_does_not_wait_for_the_others_turns(path, engine):
    def first_turn_is_held(replica):
        return len(replica.requests) >= 2 and (replica.generated < 30 or len(replica.requests) > 2)

    engine.options["gate"] = first_turn_is_held
    opencompass([model(path)], [chats("every", [(60, 2), (1, 3)])])
    assert "say 3" in engine.tokenizer.decode(list(engine.requests[2].tokens))


@pytest.mark.parametrize("mode", ["last", "every", "every_with_gt"])
def test_chat_rows_equal_stocks_and_resume(path, engine, mode):
    teller = dict(type="tests.support.echo.Teller", abbr="stock", path="-", max_out_len=64)
    opencompass([model(path), teller], [chats(mode)])
    ours = predictions("chat")
    stock_keys = ("gold", "prediction", "origin_prompt")
    assert [{key: row[key] for key in stock_keys} for row in ours] == predictions("chat", "stock")

    predictions_path("chat").unlink()
    opencompass([model(path)], [chats(mode)])
    assert predictions("chat") == ours and report()["generated_samples"] == 0


def test_multi_round_gen_inferencer(path, engine):
    def turns(*lengths):
        pairs = [(("user", f"say {n}"), ("assistant", "")) for n in lengths]
        return [dict(role=role, content=text) for pair in pairs for role, text in pair]

    rows = [dict(question=turns(n, n + 1), answer="4") for n in range(1, 6)]
    template = dict(type=RAW, messages=[dict(expand_column="question")])
    engine.options["gate"] = lambda replica: replica.most_active == 5
    opencompass([model(path)], [dataset("data", rows, template, inferencer=dict(multiround=True))])
    assert column("data") == [[engine.text(n), engine.text(n + 1)] for n in range(1, 6)]
    assert column("data", "finish_reason") == [["stop", "stop"]] * 5


def test_chatml_is_pooled(path, engine):
    rows = [
        dict(chatml_question=[dict(role="user", content=f"say {n}")], chatml_answer=["4"])
        for n in range(1, 6)
    ]
    reader = dict(input_columns=["chatml_question"], output_column="chatml_answer")
    data = dataset("data", rows, reader=reader, inferencer=dict(type="ChatMLInferencer"))
    engine.options["gate"] = lambda replica: replica.most_active == 5
    opencompass([model(path)], [data], infer=pooled(1))
    assert column("data") == [engine.text(n) for n in range(1, 6)]


@pytest.mark.parametrize("kind", ["PPLInferencer", "LLInferencer"])
@pytest.mark.parametrize("dialogue", [False, True])
def test_scoring_picks_a_label_unless_the_prompt_is_too_long(path, engine, kind, dialogue):
    def prompt(label):
        turns = [dict(role="HUMAN", prompt="{question}"), dict(role="BOT", prompt=f"{label} end")]
        return dict(round=turns) if dialogue else f"{{question}} {label} end"

    engine.options["window"] = 100
    rows = [dict(question=text, answer="A", cont=" end") for text in ("Why?", "word " * 200)]
    template = dict(type="PromptTemplate", template={label: prompt(label) for label in "AB"})
    data = dataset("data", rows, template, inferencer=dict(type=kind))
    opencompass([model(path)], [data], infer=pooled(1))
    assert column("data") == ["A", ""]
    assert column("data", "finish_reason") == ["stop", "prompt_too_long"]
    text = engine.tokenizer.decode(list(engine.requests[0].tokens))
    assert text.endswith("<|im_start|>assistant\nA end" if dialogue else "Why? A end")
    assert engine.specs[0].kwargs["long_prefill_token_threshold"] == 512


@EITHER_TASK
def test_an_inferencer_that_needs_logits_is_refused_before_any_engine(path, engine, extra):
    odd = saying(1, abbr="odd", inferencer=dict(type="CLPInferencer"))
    with pytest.raises(ConfigError, match="cannot run CLPInferencer on odd"):
        opencompass([model(path)], [saying(1), odd], **extra)
    assert not engine.replicas


def test_self_consistency_works_through_plain_generate(path, engine):
    sampled = dict(
        type="opencompass.openicl.SCInferencer", sc_size=3, generation_kwargs=dict(temperature=0.7)
    )
    opencompass([model(path)], [saying(4, inferencer=sampled)], infer=pooled(1))
    assert column("data") == [[engine.text(4)] * 3]
    assert len({request.sampling["seed"] for request in engine.requests}) == 3


def test_the_judge_takes_a_whole_dataset_at_once_on_one_engine(path, engine):
    data = saying(*range(1, 7), n=3)
    source = {key: data[key] for key in ("type", "path", "reader_cfg")}
    data["eval_cfg"] = dict(
        evaluator=dict(
            type="opencompass.evaluator.GenericLLMEvaluator",
            prompt_template=dict(type=RAW, messages=[dict(role="user", content="{prediction}?")]),
            judge_cfg=model(path, model_kwargs=dict(dtype="float16")),
            dataset_cfg=source,
            dict_postprocessor=dict(type="opencompass.datasets.generic_llmjudge_postprocess"),
        )
    )
    engine.options["gate"] = lambda replica: replica.most_active >= 6
    opencompass([model(path)], [data], mode="all")
    evaluated, judge = engine.replicas
    assert evaluated.closed and len(judge.requests) == 18
    assert any(key.startswith("accuracy") for key in results("data"))
    assert report("m/judge")["generated_samples"] == 18


def test_a_stock_shard_of_chats_is_adopted(path, engine):
    teller = dict(type="tests.support.echo.Teller", abbr="m", path="-", max_out_len=64)
    opencompass([teller], [chats("last")])
    predictions_path("chat").rename(predictions_path("chat_0"))
    opencompass([model(path)], [chats("last")])
    assert report()["datasets"]["chat"]["unverified_samples"] == 3 and not engine.replicas


def test_a_row_that_cannot_be_rendered_spoils_only_itself(path, engine):
    rows = [
        dict(question=[dict(role="user", content=text)], answer="4") for text in ("say 2", None)
    ]
    template = dict(type=RAW, messages=[dict(expand_column="question")])
    opencompass([model(path)], [dataset("data", rows, template)])
    assert column("data", "finish_reason") == ["stop", "bad_input"]
