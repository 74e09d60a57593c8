from itertools import product
from pathlib import Path

import pytest

from benchmarks.browser import (
    open_file,
    wait_for_reader,
)
from opencompass_fastvllm.reporting.viewer import comparison_page
from opencompass_fastvllm.reporting.viewer.packing import Group
from opencompass_fastvllm.results.samples import DatasetResult
from tests.reporting.viewer.page import (
    address_of,
    answers,
    count,
    go_to,
    page_of,
    press,
    search,
    show,
    texts,
)
from tests.support.samples import sample

pytestmark = pytest.mark.xdist_group("browser")


def run_page(models, questions, datasets, rows_per_dataset):
    """Make a page of merged datasets, in which each output spells out its sample's identity."""

    def repeats(model, question):
        return [
            sample(
                question, repeat, True, dataset=dataset, output=f"{model} {dataset} {question} {n}"
            )
            for repeat, (dataset, n) in enumerate(product(datasets, range(rows_per_dataset)))
        ]

    name = datasets[0] if len(datasets) == 1 else "run*"
    return page_of(
        *(
            Group(name, [(repeats(model, question),) for question in questions], model=model)
            for model in models
        )
    )


def test_an_address_opens_the_same_sample_after_the_run_has_grown(tab):
    show(tab, run_page(["m"], ["q", "q-2"], ["run1"], 2))
    press(tab, "j", "l")
    address = address_of(tab)
    show(tab, run_page(["other", "m"], ["new", "q", "q-2"], ["run0", "run1"], 3), address)
    assert answers(tab) == ["m run1 q-2 1"]
    assert address_of(tab) == address == "#sample?model=m&dataset=run1&question=q-2&repeat=1"


def test_an_address_opens_its_sample_though_filters_hide_it(tab, two_datasets):
    press(tab, "l")
    address = address_of(tab)
    tab.select_option("#group", "1")
    tab.click(".chip[value=finished]")
    search(tab, "colour", "1 question · 1 sample")
    assert address_of(tab) != address
    go_to(tab, address)
    assert answers(tab) == ["It is 2."]
    assert texts(tab, "#count, .chip[aria-pressed=true]") == ["3 questions · 5 samples"]
    assert tab.input_value("#search") == tab.input_value("#group") == ""


def test_the_address_still_names_the_sample_after_a_visit_to_the_summary(tab, released_report):
    open_file(tab, released_report, "#sample")
    wait_for_reader(tab)
    press(tab, "j")
    shown = texts(tab, "#reader")
    assert "model=budgeted&dataset=finished" in address_of(tab)
    go_to(tab, tab.get_attribute("#to-summary", "href"))
    assert address_of(tab) == "#overview"
    go_to(tab, tab.get_attribute("#to-samples", "href"))
    open_file(tab, released_report, address_of(tab))
    assert texts(tab, "#reader") == shown


def test_an_address_opens_the_same_sample_on_both_sides_of_a_comparison(tab):
    def result(side, grades):
        samples = [
            sample("q", repeat, grade == "1", output=f"{side} {repeat}")
            for repeat, grade in enumerate(grades)
        ]
        return DatasetResult("data", samples, None)

    a, b = result("A", "001"), result("B", "110")
    show(tab, comparison_page("old", "new", [(a, b)]))
    press(tab, *"lllll")
    assert answers(tab) == ["A 2", "B 2"]
    address = address_of(tab)
    open_file(tab, Path("page.html"), address)
    assert answers(tab) == ["A 2", "B 2"]
    go_to(tab, address[: address.rindex("&model")])
    assert "names no sample" in texts(tab, "#reader")[0]
    show(tab, comparison_page("new", "old", [(b, a)]), address)
    assert answers(tab) == ["B 2", "A 2"]


def test_an_address_that_names_no_sample_says_so_and_opens_none(tab):
    known = "#sample?model=m&dataset=run0&question=q&repeat=1"
    changes = [
        ("=m", "=n"),
        ("run0", "run1"),
        ("=q", "=%"),
        ("=1", "=2"),
        ("=1", "="),
        ("&repeat=1", ""),
    ]
    show(tab, run_page(["m"], ["q"], ["run0"], 2), "#sample=1")
    assert address_of(tab) == "#sample=1"
    assert "names no sample" in texts(tab, "#reader")[0]
    for old, new in changes:
        go_to(tab, known)
        assert answers(tab) == ["m run0 q 1"]
        go_to(tab, known.replace(old, new))
        assert "names no sample" in texts(tab, "#reader")[0]
        assert not count(tab, ".row.chosen, .cell[aria-selected=true]")
    press(tab, "j")
    assert answers(tab) == ["m run0 q 0"]
    show(tab, run_page(["m", "m"], ["q"], ["run0"], 2), known)
    assert "names no sample" in texts(tab, "#reader")[0]


# An unfinished dataset has prompts only if it borrows them from a finished repeat.
@pytest.mark.parametrize(("prompt", "unfinished"), [("", set()), ("q", {"data"})])
def test_an_address_in_an_unfinished_dataset_opens_no_other_repeat(tab, prompt, unfinished):
    def page_with(rows, prompt, unfinished):
        samples = [
            sample("q", repeat, None, prompt=prompt, row=row, output=f"row {row}")
            for repeat, row in enumerate(rows)
        ]
        return page_of(Group("data", [(samples,)], unfinished=frozenset(unfinished)))

    show(tab, page_with([12], prompt, unfinished))
    address = address_of(tab)
    show(tab, page_with([0, 12], prompt, unfinished), address)
    assert answers(tab) == ["row 12"]
    show(tab, page_with([0, 6, 12], "q", set()), address)
    assert "names no sample" in texts(tab, "#reader")[0]
