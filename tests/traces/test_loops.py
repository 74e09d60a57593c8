import json
import random
from array import array
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opencompass_fastvllm.checkpoints.tokenizer import load_tokenizer
from opencompass_fastvllm.traces.lexicon import Lexicon
from opencompass_fastvllm.traces.loops import LoopDetector, find_loop
from tests.support.texts import HONEST, LOOPS, prose


@pytest.fixture(scope="module")
def tokenizer(model_path):
    return load_tokenizer(model_path)


def loop_in(tokenizer, prompt, text):
    tokens = array("i", tokenizer.encode(text))
    return find_loop(tokens, Lexicon(tokenizer.decode), tokenizer.encode(prompt)), len(tokens)


@pytest.mark.parametrize("name", HONEST)
def test_legitimate_repetition_is_left_alone(tokenizer, name):
    assert loop_in(tokenizer, *HONEST[name])[0] is None


@pytest.mark.parametrize("name", LOOPS)
def test_loops_are_cut(tokenizer, name):
    assert loop_in(tokenizer, *LOOPS[name])[0] is not None


@settings(max_examples=40)
@given(lead=st.integers(0, 3000), period=st.integers(1, 2000), seed=st.integers(0, 99))
def test_any_period_is_safe_for_4000_tokens_and_cut_soon_after(tokenizer, lead, period, seed):
    words, lexicon = tokenizer.encode(prose(2000, seed)), Lexicon(tokenizer.decode)
    fresh = random.Random(seed).choices(range(300, 40_000), k=lead + 2000)
    cycle = (words[:period] * 9000)[: period + 5000]
    legitimate = array("i", fresh[:lead] + cycle[: period + 4000] + fresh[lead:])
    assert find_loop(legitimate, lexicon) is None
    assert find_loop(array("i", fresh[:lead] + cycle), lexicon) > lead + period + 4000


@settings(max_examples=15)
@given(lead=st.integers(0, 1000))
def test_numbered_items_that_are_all_alike_are_safe_for_4000_tokens(tokenizer, lead):
    items = tokenizer.encode(LOOPS["days that are all alike"][1])[:4000]
    fresh = tokenizer.encode(prose(2000, lead))
    tokens = array("i", fresh[:lead] + items + fresh[lead:])
    assert find_loop(tokens, Lexicon(tokenizer.decode)) is None


def test_real_counting_loops_are_cut_early(tokenizer):
    rows = (Path(__file__).parents[1] / "fixtures/counting-loops.jsonl").read_bytes().splitlines()
    cuts = [loop_in(tokenizer, "", json.loads(row)["text"])[0] for row in rows]
    assert len(cuts) == 6 and all(cut and cut < 7000 for cut in cuts), cuts


def is_looping_at(limit, tokenizer, prompt, text):
    detector = LoopDetector(Lexicon(tokenizer.decode), tokenizer.encode(prompt))
    return detector.ends_in_loop(array("i", tokenizer.encode(text[: 8 * limit])[:limit]))


@pytest.mark.parametrize("limit", [128, 256, 512, 1000, 4000])
@pytest.mark.parametrize(
    "name", ["one token", "endless zeros", "numbered steps", "numbered list", "steps in one line"]
)
def test_a_loop_is_seen_at_any_limit(tokenizer, name, limit):
    assert is_looping_at(limit, tokenizer, *LOOPS[name])


@pytest.mark.parametrize("limit", [8, 64, 256, 1000, 3000])
@pytest.mark.parametrize(
    "name",
    ["prose", "table", "enumeration", "steps that each compute", "code with a fix", "quotation"],
)
def test_honest_work_at_its_limit_is_no_loop(tokenizer, name, limit):
    assert not is_looping_at(limit, tokenizer, *HONEST[name])


def test_real_work_that_is_cut_short_is_no_loop(tokenizer, public_data):
    files = public_data.glob("traces/*.jsonl")
    rows = [json.loads(line) for file in files for line in file.read_bytes().splitlines()]
    texts = [row["text"] for row in rows if row["ending"] == "finished"]
    for limit in (256, 1024):
        assert not any(is_looping_at(limit, tokenizer, "", text) for text in texts)


def test_real_traces(tokenizer, public_data):
    caught = saved = total = finished = 0
    for path in public_data.glob("traces/*.jsonl"):
        for row in map(json.loads, path.read_bytes().splitlines()):
            cut, length = loop_in(tokenizer, "", row["text"])
            if row["ending"] == "finished":
                finished += 1
                assert cut is None
            elif row["ending"] == "loop":
                caught += cut is not None
                saved += length - (cut or length)
                total += length
    assert finished > 700 and caught >= 11 and saved / total >= 0.55
