from hypothesis import given
from hypothesis import strategies as st

from opencompass_fastvllm.traces.trace import Trace, Verdict
from tests.support.scripted import END, generation_spec


def feed(text, sizes=(1,), limit=10_000, end=True, **options):
    tokens = [*text.encode(), *([END] if end else [])]
    ended = len(tokens) <= limit
    tokens = tokens[:limit]
    trace = Trace(generation_spec(**options).rules, list(b"prompt"), limit)
    position = turn = 0
    while True:
        chunk = tokens[position : position + sizes[turn % len(sizes)]]
        position, turn = position + len(chunk), turn + 1
        ending = None if position < len(tokens) else "stop" if ended else "length"
        if trace.extend(chunk, ending) is Verdict.FINISHED:
            return trace.outcome()


@given(
    text=st.text("ab é。\n", max_size=150),
    stops=st.lists(st.text("ab é。\n", min_size=1, max_size=4), max_size=3),
    sizes=st.lists(st.integers(1, 100), min_size=1, max_size=4),
)
def test_the_first_stop_string_ends_the_text_however_tokens_are_bundled(text, stops, sizes):
    outcome = feed(text, sizes, stops=stops)
    found = [(text.index(stop) + len(stop), text.index(stop)) for stop in stops if stop in text]
    end, start = min(found, default=(len(text), len(text)))
    assert outcome.text == text[:start]
    assert outcome.output_tokens == len(text[:end].encode()) + (not found)
    assert outcome.finish_reason == "stop"


def test_a_character_cut_by_the_output_limit_is_dropped():
    outcome = feed("ab。", limit=4)
    assert (outcome.text, outcome.finish_reason, outcome.output_tokens) == ("ab", "length", 4)


def test_the_stop_string_can_be_kept():
    assert feed("one. two", stops=["."], keep_stop_text=True).text == "one."


def test_the_end_token_is_not_text_even_when_special_tokens_are():
    assert feed("one", skip_special_tokens=False).text == "one"


def test_stop_strings_wait_for_min_tokens():
    assert feed("a.b.cdef.g", sizes=[50], stops=["."], min_tokens=5).text == "a.b.cdef"
