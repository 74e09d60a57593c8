"""How many of a weak model's runaway outputs the loop detector cuts.

python -m benchmarks.runaways generate DATA FILE
python -m benchmarks.runaways count FILE
"""

import json
import re
from array import array
from collections import Counter
from itertools import pairwise
from pathlib import Path

import click

from opencompass_fastvllm.checkpoints.tokenizer import load_tokenizer
from opencompass_fastvllm.traces.lexicon import Lexicon
from opencompass_fastvllm.traces.loops import find_loop

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
INSTRUCTIONS = (
    "Let's think step by step",
    "Please reason step by step, and put your final answer within \\boxed{}.",
)
# Each file in OpenCompass's data folder, its column of questions, and the rows that are asked.
# The detector's rules were adjusted on the rows before these.
QUESTIONS = (
    ("gsm8k/test.jsonl", "question", slice(800, None)),
    ("math/test_prm800k_500.jsonl", "problem", slice(200, None)),
)
LONGEST_QUESTION = 600  # in characters
TAIL_TOKENS = 2000


@click.group()
def main() -> None:
    pass


@main.command()
@click.argument("data", type=Path)
@click.argument("file", type=Path)
@click.option("--max-tokens", default=8000)
def generate(data: Path, file: Path, max_tokens: int) -> None:
    """Answer questions from OpenCompass's DATA folder on plain vLLM, which cuts no loop."""
    from vllm import LLM, SamplingParams

    questions = [
        json.loads(line)[column][:LONGEST_QUESTION]
        for name, column, rows in QUESTIONS
        for line in (data / name).read_bytes().splitlines()[rows]
    ]
    chats = [
        [dict(role="user", content=f"{question}\n{INSTRUCTIONS[number % 2]}")]
        for number, question in enumerate(questions)
    ]
    sampling = dict(temperature=0.6, top_p=0.95, max_tokens=max_tokens, detokenize=False)
    seeded = [SamplingParams(**sampling, seed=number) for number in range(len(chats))]
    rows = [
        dict(prompt=result.prompt_token_ids, ids=list(own.token_ids), reason=own.finish_reason)
        for result in LLM(MODEL).chat(chats, seeded)
        for own in result.outputs
    ]
    file.write_text(json.dumps(rows))


def is_counting(tail: str) -> bool:
    """Tell whether an output's end has labels such as "Step 21:" that count up past 20."""
    labels = [int(label) for label in re.findall(r"(?m)(?:Step |^)(\d+)[:.] ", tail)]
    return sum(second == first + 1 for first, second in pairwise(labels)) >= 5 and max(labels) > 20


@main.command()
@click.argument("file", type=Path)
def count(file: Path) -> None:
    """Print how many outputs of each kind the detector cuts."""
    tokenizer = load_tokenizer(MODEL)
    lexicon, outputs, cuts = Lexicon(tokenizer.decode), Counter(), Counter()
    for row in json.loads(file.read_bytes()):
        kind = "finished"
        if row["reason"] == "length":
            counts = is_counting(tokenizer.decode(row["ids"][-TAIL_TOKENS:]))
            kind = "counting runaways" if counts else "other runaways"
        outputs[kind] += 1
        cuts[kind] += bool(find_loop(array("i", row["ids"]), lexicon, row["prompt"]))
    for kind, total in sorted(outputs.items()):
        click.echo(f"{kind}: {cuts[kind]} of {total} cut ({cuts[kind] / total:.0%})")


if __name__ == "__main__":
    main()
