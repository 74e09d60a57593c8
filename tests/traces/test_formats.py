import pytest
from hypothesis import given
from hypothesis import strategies as st

from opencompass_fastvllm.traces import formats
from opencompass_fastvllm.traces.guessing import Unmarked, guess
from opencompass_fastvllm.traces.thinking import Thinking
from tests.support.scripted import count_text, thinking
from tests.traces.test_thinking import run

ANALYSIS = "<|channel|>analysis<|message|>Say 3.<|end|><|start|>assistant"
HUNYUAN = formats.with_markers(None, "</think:6124c78e>")
BY_NAME = {fmt.name: fmt for fmt in (*formats.FORMATS, HUNYUAN)}
OUTPUTS = {
    "think": "<think>Say 3.</think>\n\n",
    "magistral": "[THINK]Say 3.[/THINK]",
    "seed-oss": "<seed:think>Say 3.</seed:think>",
    "gemma4": "<|channel>thought\nSay 3.<channel|>",
    "kimi": "◁think▷Say 3.◁/think▷",
    "harmony": f"{ANALYSIS}<|channel|>final<|message|>",
    "minimax-m3": "<mm:think>Say 3.</mm:think>",
    "cohere": "<|START_THINKING|>Say 3.<|END_THINKING|>",
    "inkling": "<|content_thinking|>Say 3.<|end_message|><|message_model|><|content_text|>",
    "kimi-k3": "<|open|>think<|sep|>Say 3.<|close|>think<|sep|><|open|>response<|sep|>",
    "k2-horizon": "<ifm|think>Say 3.</ifm|think>",
    "k2-horizon-medium": "<ifm|think_fast>Say 3.</ifm|think_fast>",
    "k2-horizon-low": "<ifm|think_faster>Say 3.</ifm|think_faster>",
    "plamo3": "<|plamo:begin_think:plamo|>Say 3.<|plamo:end_think:plamo|>",
    "muse": " to=self<|message|>Say 3.<|eom|><|start|>assistant to=user<|message|>",
    "ergo": "<ctrl1>Say 3.<ctrl2>",
    "hunyuan": "<think:6124c78e>Say 3.</think:6124c78e>",
    "granite": "Here is my thought process: Say 3.\nHere is my response: ",
}


def answer_of(outcome):
    return None if outcome.answer_start is None else outcome.text[outcome.answer_start :]


def guessed(texts, cut=()):
    found = guess([Unmarked(str(row), text, row in cut) for row, text in enumerate(texts)])
    starts = map(found.answer_start, texts)
    answers = [None if at is None else text[at:] for text, at in zip(texts, starts, strict=True)]
    return answers, found.doubt


@pytest.mark.parametrize("fmt", [*formats.FORMATS, HUNYUAN], ids=lambda fmt: fmt.name)
def test_every_format_is_read_alike_as_it_streams_and_from_its_text(fmt):
    thought = OUTPUTS[fmt.name]
    unfinished = thought.partition("3.")[0] + "3"
    texts, expected = [thought + "4", unfinished, "Just 4"], ["4", None, "Just 4"]
    assert [answer_of(run(text, thinking=Thinking(fmt))) for text in texts] == expected
    assert guessed(texts) == (expected, "")
    assert formats.of_model(f"{{{{ '{fmt.start}' }}}}", ()) == fmt


@pytest.mark.parametrize(
    "name", ["think", "kimi-k3", "k2-horizon", "k2-horizon-low", "plamo3", "ergo", "hunyuan"]
)
def test_thinking_that_the_prompt_opens(name):
    fmt = formats.named_in(cue := f"assistant\n{BY_NAME[name].start}")
    texts = [OUTPUTS[name].removeprefix(fmt.start) + "4", "Say 3"]
    rules = Thinking(fmt, fmt.is_left_open(cue))
    assert [answer_of(run(text, thinking=rules)) for text in texts] == ["4", None]
    assert guessed(texts) == (["4", None], "")


@pytest.mark.parametrize(
    ("name", "thought"),
    [
        ("granite", "Here's my thought process: 3. Here's my response: "),
        ("granite", "Here is my thought process: 3. Here's my response: "),
        ("granite", "Here's my thought process: 3. Here is my response: "),
        ("kimi-k3", "<|open|>think<|sep|>3<|open|>response<|sep|>"),
        ("kimi-k3", "<|open|> think <|sep|> 3 <|close|> think <|sep|> <|open|> response <|sep|> "),
        ("muse", " to=user<|message|>"),
        ("muse", "<|message|>3<|eom|><|start|>assistant to=self<|message|>3 to=user<|message|>"),
        ("cohere", "<|START_THINKING|>3<|END_THINKING|><|START_RESPONSE|>"),
    ],
)
@pytest.mark.parametrize("bundle", [1, 500])
def test_other_spellings_of_the_markers(name, thought, bundle):
    assert answer_of(run(f"{thought}4", bundle, thinking=Thinking(BY_NAME[name]))) == "4"
    assert guessed([f"{thought}4"]) == (["4"], "")


@pytest.mark.parametrize("thought", ["", "3<|close|>think<|sep|><|open|>response<|sep|>"])
def test_kimi_k3s_answer_is_what_it_closes_as_its_response(thought):
    answer = "4<|close|>response<|sep|>"
    assert answer_of(run(thought + answer, thinking=Thinking(formats.KIMI_K3, True))) == answer
    assert guessed([thought + answer])[0] == [answer]


@pytest.mark.parametrize(
    "field",
    [
        dict(open="<|plan|>", close="<|done|>"),
        dict(open=["<|plan|>\n", "<|muse|>"], close=["<|done|>"]),
        dict(open_pattern=r"(?:<\|bot\|>)?<\|plan\|>\s*", close_pattern=r"\s*<\|done\|>"),
    ],
)
def test_markers_that_a_tokenizer_declares(field):
    fmt = formats.declared_in({"fields": {"thinking": field, "content": dict(open="<|say|>")}})
    assert answer_of(run("<|plan|>3<|done|><|say|>4", thinking=Thinking(fmt))) == "4"
    assert formats.declared_in({"fields": {"content": {}}}) is None


@pytest.mark.parametrize(
    "text",
    [
        "<|channel|>final<|message|>4",
        f"{ANALYSIS}<|channel|>final <|constrain|>json<|message|>4",
        f"{ANALYSIS}<|channel|>commentary<|message|>5<|end|><|start|>assistant"
        "<|channel|>final<|message|>4",
        "<|channel|>analysis<|message|>Hm<|channel|>final<|message|>4",
    ],
)
def test_only_harmonys_final_channel_is_the_answer(text):
    assert answer_of(run(text, thinking=Thinking(formats.HARMONY))) == "4"
    assert guessed([text])[0] == ["4"]


def test_the_harmony_library_reads_a_well_formed_output():
    assert formats._final_message(OUTPUTS["harmony"] + "It is 4.") == "It is 4."


def test_outputs_decoded_without_special_tokens():
    assert guessed(["analysisSay 3.assistantfinal4", "analysisSay 3"])[0] == ["4", None]
    assert guessed([" to=selfSay 3.assistant to=user4", " to=selfSay 3"])[0] == ["4", None]
    assert guessed(["Say 3.thinkresponse4", "Say 3"])[0] == ["4", None]
    assert "Gemma" in guessed(["thought\nSay 3.4"])[1]
    assert guessed(["analysis shows 4"]) == (["analysis shows 4"], "")


def test_the_vocabulary_decides_only_where_the_template_does_not():
    assert formats.of_model("", {"[THINK]"}).name == "magistral"
    assert formats.of_model("</think>", {"[THINK]"}).name == "think"
    assert formats.of_model("'<think{}>'.format(suffix)", {"a", "<think:6124c78e>"}) == HUNYUAN
    assert formats.of_model("", {"<|im_middle|>"}).name == "kimi"
    assert formats.of_model("", {"<|im_middle|>", "<think>"}).name == "think"


def test_one_marker_names_a_known_format():
    assert formats.with_markers("[THINK]", None).end == "[/THINK]"
    assert formats.with_markers("<a>", "</a>") == formats.Format("custom", "<a>", "</a>")


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("<think>a</think>Write </think> to end it.", "Write </think> to end it."),
        ("<think>a</think>\n<think>b</think> 4", "4"),
        ("<think>a</think><think>b", None),
        ("<think>a</think>", ""),
        (" The tag is </think>.", " The tag is </think>."),
    ],
)
def test_markers_in_odd_places(text, answer):
    assert answer_of(run(text)) == answer


def test_a_forced_answer_that_runs_out_is_cut_and_keeps_its_reason():
    rules = thinking(opened_by_prompt=True, budget=5, answer_tokens=20)
    whole, cut = (run(count_text(99), forced=text, thinking=rules) for text in ("4", "x" * 99))
    assert (whole.finish_reason, whole.ending, answer_of(whole)) == ("budget", "stop", "4")
    assert (cut.finish_reason, cut.ending, answer_of(cut)) == ("budget", "length", "x" * 20)
    assert answer_of(run(count_text(99), forced="or 3</think>4", thinking=rules)) == "4"


def test_a_template_that_opens_thinking_is_guessed_from_the_other_rows():
    assert guessed(["3", "3</think>4"]) == ([None, "4"], "")
    assert guessed(["3"] * 30 + ["3</think>4"], cut=range(30))[0] == [None] * 30 + ["4"]
    assert guessed(["3", "3"], cut=[0, 1])[0] == [None, None]
    answers, doubt = guessed(["4"] * 19 + ["</think> 4"])
    assert answers == ["4"] * 20 and "rows 19 " in doubt


@given(st.text("ab é\n", max_size=60), st.text("ab é\n", max_size=9), st.integers(1, 40))
def test_the_record_points_at_the_answer_however_tokens_are_bundled(thought, answer, bundle):
    assert answer_of(run(f"<think>{thought}</think>{answer}", bundle)) == answer.lstrip()
