import os
import time

import pytest
from triton.runtime.errors import OutOfResources

from opencompass_fastvllm.engine import timing, tuning_cache


@pytest.fixture
def start(tmp_path):
    """One engine's start, which would measure these times. Gives the quickest candidate."""
    file = tmp_path / "timings.json"

    def engine(**measured):
        tuning_cache._before_this_start.cache_clear()
        times = tuning_cache.least_times(file, lambda: measured)
        return min(times, key=times.get)

    engine.file = file
    return engine


def test_one_noisy_timing_does_not_decide_for_ever(start):
    assert start(good=9, bad=2) == "bad"
    assert start(good=1, bad=2) == "good"
    assert start(good=9, bad=2) == "good"
    assert start() == "good"  # which is not timed at all


def test_even_three_noisy_timings_last_only_a_week(start):
    assert [start(good=9, bad=2) for _ in range(3)] + [start(good=1, bad=2)] == ["bad"] * 4
    long_ago = time.time() - 8 * tuning_cache.DAY_SECONDS
    os.utime(start.file, (long_ago, long_ago))
    assert start(good=1, bad=2) == "good"


def test_an_engine_that_times_twice_counts_as_one_start(start):
    for _ in range(5):
        tuning_cache.add_timings(start.file, dict(good=9, bad=2))
    assert start(good=1, bad=2) == "good"


def test_a_damaged_file_is_timed_again(start):
    start.file.write_bytes(bytes(20))
    assert start(good=1, bad=2) == "good"


def test_candidates_take_turns_and_one_that_does_not_fit_is_left_out(monkeypatch):
    def too_large():
        raise OutOfResources(2, 1, "shared memory")

    monkeypatch.setattr(timing, "do_bench", lambda run, **_: run())
    clock = iter([9.0, 9.0, 1.0, 2.0])  # a burst of noise, and then quiet
    found = timing.time_each(dict(a=clock.__next__, large=too_large, b=clock.__next__))
    assert found == dict(a=1, b=2)
