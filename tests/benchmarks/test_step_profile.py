import json

import pytest

from benchmarks import step_profile
from benchmarks.step_profile import ENDS_A_STEP, STEPS_SKIPPED


def write_window(file, products):
    """A step has a product, a copy that ends 100 µs after it, a 200 µs pause and a last kernel."""
    events, now = [dict(cat="cuda_runtime", name="cudaGraphLaunch", ts=0, dur=10**6), {}], 0
    for product in products:
        events += [
            dict(cat="kernel", name=ENDS_A_STEP, ts=now + product + 300, dur=50),
            dict(cat="kernel", name="product", ts=now, dur=product),
            dict(cat="gpu_memcpy", name="copy", ts=now + product - 400, dur=500),
        ]
        now += product + 350
    file.write_text(json.dumps(dict(traceEvents=events)))


def test_a_step_is_split_with_nothing_counted_twice(tmp_path, monkeypatch):
    monkeypatch.setattr(step_profile, "KERNELS_LISTED", 2)
    disturbed = [90_000] * (STEPS_SKIPPED + 1)
    write_window(tmp_path / "000.trace.json", [*disturbed, 1000, 1000])
    write_window(tmp_path / "001.trace.json", [*disturbed, 4000])
    assert step_profile.summary(tmp_path) == {
        "product": 2.0,
        "copy": 0.1,
        "other kernels": 0.05,
        "idle": 0.2,
    }


def test_a_run_too_short_to_profile_is_refused(tmp_path):
    write_window(tmp_path / "000.trace.json", [1000] * STEPS_SKIPPED)
    with pytest.raises(SystemExit, match="needs a run of over"):
        step_profile.summary(tmp_path)
