"""python -m benchmarks.viewer TRACES_FOLDER: how long the sample viewer takes to open."""

import json
import random
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import click

from benchmarks.browser import chromium_tab, open_file, wait_for_reader, wait_until
from opencompass_fastvllm.digests import digest_json
from opencompass_fastvllm.reporting.viewer.document import render
from opencompass_fastvllm.reporting.viewer.packing import Group, pack
from opencompass_fastvllm.results.samples import ScoredSample

# Questions, repeats, and tokens per sample.
CASES = {"2,000 long traces": (250, 8, 30_000), "100,000 short ones": (100_000, 1, 300)}
TRIES = 5
PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


def questions(rows: list[dict], count: int, repeats: int, tokens: int) -> Iterator[tuple]:
    """Make samples from random stretches of real outputs, since loops compress too well."""
    finished = [row for row in rows if row["ending"] == "finished"]
    draw = random.Random(0)
    draw.shuffle(finished)
    text = "\n\n".join(row["text"] for row in finished)
    size = tokens * len(text) // sum(int(row["qwen_tokens"]) for row in finished)

    def stretch(characters: int) -> str:
        start = draw.randrange(len(text) - characters)
        return text[start : start + characters]

    for question in range(count):
        prompt = stretch(300)
        shared = dict(dataset="data", row=question, question=digest_json(question), prompt=prompt)
        samples = [
            ScoredSample(
                **shared, repeat=repeat, images=(), output=stretch(size), answer_start=size - 200,
                extracted=str(draw.randrange(1000)), gold="1", correct=draw.random() < 0.7,
                finish_reason="stop", output_tokens=tokens + draw.randrange(-50, 50),
            )
            for repeat in range(repeats)
        ]  # fmt: skip
        yield (samples,)


def seconds_in_browser(page: Path) -> tuple[float, float, float]:
    """Time how long until the first sample is painted, until the last is, and a full search."""
    with chromium_tab() as tab:
        time.sleep(3)  # Keeps the browser's own start-up out of the page's time.
        started = time.monotonic()
        open_file(tab, page, "#sample")
        wait_for_reader(tab)
        tab.evaluate(PAINTED)
        first = time.monotonic() - started
        tab.keyboard.press("End")
        wait_for_reader(tab)
        tab.evaluate(PAINTED)
        last = time.monotonic() - started
        tab.keyboard.press("/")
        tab.keyboard.insert_text("in no output at all")
        wait_until(tab, "document.querySelector('#reader').innerText === 'No sample matches.'")
        return first, last, time.monotonic() - started - last


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(folder: Path) -> None:
    """FOLDER holds JSON Lines files whose rows have `text`, `ending` and `qwen_tokens`."""
    files = sorted(folder.glob("*.jsonl"))
    rows = [json.loads(line) for file in files for line in file.read_bytes().splitlines()]
    for name, shape in CASES.items():
        with tempfile.TemporaryDirectory() as scratch:
            page, group = Path(scratch, "page.html"), Group("data", list(questions(rows, *shape)))
            started = time.monotonic()
            page.write_text(render("viewer/base.html", pack([group])), encoding="utf-8")
            making = time.monotonic() - started
            tries = [seconds_in_browser(page) for _ in range(TRIES)]
            click.echo(f"{name}: {page.stat().st_size / 1e6:.0f} MB, made in {making:.0f} s")
        for what, *seconds in zip(("first sample", "last sample", "search"), *tries, strict=True):
            click.echo(f"  {what}: median {median(seconds):.1f} s, at most {max(seconds):.1f} s")


if __name__ == "__main__":
    main()
