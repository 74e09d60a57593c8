"""Opens a page in the browser, works it and reads it."""

from pathlib import Path

from benchmarks.browser import (
    open_file,
    wait_for_reader,
    wait_until,
)
from opencompass_fastvllm.reporting.viewer.document import render
from opencompass_fastvllm.reporting.viewer.packing import Group, pack
from tests.reporting.test_loop_start import WORK
from tests.support.samples import sample

MARKUP = '</script></pre><!-- <img src="x"><u>under</u> &amp; {{ 1 }}'
THINKING = f"😀 {WORK}The needle (a+b) is here.\n</think>"


def show(tab, page, address=""):
    Path("page.html").write_text(page, encoding="utf-8")
    open_file(tab, Path("page.html"), address)
    wait_for_reader(tab)


def press(tab, *keys):
    for key in keys:
        tab.keyboard.press(key)


def page_of(*groups):
    return render("viewer/base.html", pack(groups))


def texts(tab, selector):
    wait_for_reader(tab)
    return tab.locator(selector).all_text_contents()


def count(tab, selector):
    return len(texts(tab, selector))


def search(tab, query, expected):
    press(tab, "/")
    tab.keyboard.insert_text(query)
    wait_until(tab, f"document.querySelector('#count').textContent === {expected!r}")
    press(tab, "Enter")


def address_of(tab):
    # The page writes its address after this pause, and timers of one length fire in order.
    return tab.evaluate(
        "new Promise((done) => setTimeout(() => done(location.hash), ADDRESS_PAUSE))"
    )


def go_to(tab, address):
    """Change the address of the open page, as pasting a link into its tab does."""
    tab.evaluate(
        """(address) => new Promise((done) => {
            addEventListener("hashchange", () => done(), {once: true});
            location.hash = address;
        })""",
        address,
    )


def answers(tab):
    return texts(tab, ".answer .text")


def is_in_view(tab, selector):
    """Tell whether there are such elements, and nothing covers or clips their corners."""
    wait_for_reader(tab)
    return tab.locator(selector).evaluate_all(
        """(nodes) => nodes.length > 0 && nodes.every((node) => {
            const { left, top, right, bottom } = node.getBoundingClientRect();
            const corners = [[left + 3, top + 3], [right - 3, bottom - 3]];
            return corners.every((corner) => node.contains(document.elementFromPoint(...corner)));
        })"""
    )


def one_output(tab, output, **fields):
    show(tab, page_of(Group("data", [([sample("q", 0, True, output=output, **fields)],)])))
