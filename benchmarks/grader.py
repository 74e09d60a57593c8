"""python -m benchmarks.grader SHARED_FOLDER: the grader's agreement with constructed labels."""

import json
import logging
import random
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import click
import math_verify

from opencompass_fastvllm.grading.boxes import boxed_answer, find_boxes
from opencompass_fastvllm.grading.grader import Answer, grade_answer

Grader = Callable[[str, str], bool]
INTEGER = re.compile(r"(?<![\d.,])\d+(?![.,]?\d)")


class Case(NamedTuple):
    text: str
    reference: str


def ours(text: str, reference: str) -> bool:
    return grade_answer(Answer(text), reference, None).correct


def plain_math_verify(text: str, reference: str) -> bool:
    wanted = math_verify.parse(rf"\boxed{{{reference}}}")
    return math_verify.verify(wanted, math_verify.parse(text))


def rows(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def unwrapped(case: Case) -> Case:
    text = case.text
    for box in reversed(find_boxes(text)):
        text = text[: box.start] + box.content + text[box.end :]
    return Case(text, case.reference)


def unlabelled(case: Case) -> Case:
    """Also without the closing "Final Answer", so that the last sentence of prose is read."""
    text = re.split(r"(?im)^(?:\d\. )?[*# ]*(?:final )?answer[*:]*\s*\n", case.text)[0]
    return unwrapped(Case(text, case.reference))


def case_sets(folder: Path) -> dict[str, list[Case]]:
    gsm8k = [
        Case(*re.sub(r"<<.*?>>", "", row["answer"]).split("\n#### "))
        for row in rows(folder / "data/gsm8k/test.jsonl")
    ]
    math = [
        Case(row["solution"], row["answer"])
        for row in rows(folder / "data/math/test_prm800k_500.jsonl")
    ]
    endings = [
        row["text"].partition("</think>")[2]
        for path in sorted(folder.glob("traces/*.jsonl"))
        for row in rows(path)
    ]
    traces = [Case(text, boxed) for text in endings if (boxed := boxed_answer(text))]
    return {
        "GSM8K solutions": gsm8k,
        "MATH-500 solutions": math,
        "MATH-500, box unwrapped": list(map(unwrapped, math)),
        "traces": traces,
        "traces, box unwrapped": list(map(unwrapped, traces)),
        "traces, no box or closing label": list(map(unlabelled, traces)),
    }


def wrong_references(case: Case) -> Iterator[str]:
    """Return wrong references: a near miss, and another number from the working."""
    near = INTEGER.sub(lambda number: str(int(number[0]) + 1), case.reference, count=1)
    if near != case.reference:
        yield near
    own = re.findall(r"\d+", case.reference) + re.findall(
        r"\d+", re.sub(r"[,\\!]", "", case.reference)
    )
    if others := sorted(set(map(int, INTEGER.findall(case.text))) - set(map(int, own))):
        yield str(random.Random(case.text).choice(others))


def measure(grader: Grader, cases: list[Case]) -> str:
    """Return the share of right references accepted, and the count of wrong ones accepted."""
    accepted = sum(grader(*case) for case in cases)
    wrong = [grader(case.text, other) for case in cases for other in wrong_references(case)]
    return f"{accepted / len(cases):.1%} | {sum(wrong)} of {len(wrong)}"


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--tuning", is_flag=True, help="Use the half that the rules were tuned on.")
def main(folder: Path, tuning: bool) -> None:
    """FOLDER holds data/gsm8k, data/math and traces."""
    logging.disable(logging.WARNING)
    print("| set | texts | agreement | false accepts | math-verify's | its false accepts |")
    print("|---|---|---|---|---|---|")
    for name, cases in case_sets(folder).items():
        half = cases[0 if tuning else 1 :: 2]
        figures = " | ".join(measure(grader, half) for grader in (ours, plain_math_verify))
        print(f"| {name} | {len(half)} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
