"""The pages are tested in headless Chromium, opened as files."""

import shutil
from pathlib import Path

import pytest

from benchmarks.browser import (
    CHROMIUM,
    chromium_tab,
)
from opencompass_fastvllm.reporting.viewer import packing
from opencompass_fastvllm.reporting.viewer.packing import Group
from tests.reporting.test_loop_start import DOUBT, WORK
from tests.reporting.viewer.page import THINKING, page_of, show
from tests.support.commands import fastvllm
from tests.support.pictures import data_url, picture
from tests.support.samples import sample
from tests.test_released import STORED


@pytest.fixture(scope="package")
def chromium():
    if not CHROMIUM:
        pytest.skip("chromium is not installed")
    with chromium_tab() as tab:
        errors = []
        # A script's errors, and whatever the page's security policy refused.
        tab.on("pageerror", lambda error: errors.append(error))
        tab.on("console", lambda message: errors.append(message.text))
        yield tab, errors


@pytest.fixture
def tab(chromium):
    tab, errors = chromium
    errors.clear()
    yield tab
    assert errors == []


@pytest.fixture
def released_report():
    # With no config, nothing is scored, and OpenCompass need not load.
    shutil.copytree(STORED, "stored", ignore=shutil.ignore_patterns("configs"))
    fastvllm("report", "stored/run", "-o", "copy.html")
    shutil.rmtree("stored")
    return Path("copy.html")


@pytest.fixture
def two_datasets(tab, monkeypatch):
    monkeypatch.setattr(packing, "CHUNK_CHARACTERS", 1000)
    unended = dict(answer_start=None, extracted=None)
    first = [
        sample("Solve: one", 0, True, output=THINKING + "It is 1.", answer_start=len(THINKING)),
        sample("Solve: one", 1, False, output="It is 2.", extracted="2", output_tokens=5),
    ]
    looping = dict(output=f"😀{WORK}{DOUBT * 50}", finish_reason="loop", output_tokens=700)
    second = [
        sample("Solve: two", 0, False, finish_reason="length", output_tokens=900, **unended),
        sample("Solve: two", 1, False, **looping, **unended),
    ]
    images = (data_url("red"), picture("blue"), "gone.png")
    pictured = [sample("What colour?", 0, None, images=images, output_tokens=2)]
    show(tab, page_of(Group("maths", [(first,), (second,)]), Group("vision", [(pictured,)])))
