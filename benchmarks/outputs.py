"""The outputs that the models replay: made-up text of recorded lengths, or real traces."""

import json
import random
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import click
from tokenizers import Tokenizer

from opencompass_fastvllm.checkpoints.tokenizer import load_tokenizer

NEAR_QWEN = "HuggingFaceTB/SmolLM3-3B"
# Enough different words that made-up text never repeats a phrase.
WORDS = [f" w{number}" for number in range(64)]

Output = list[str]  # the text of each token


def recorded_lengths(*names: str) -> list[int]:
    recorded = json.loads(Path(__file__).with_name("output_lengths.json").read_bytes())
    return [length for name in names for length in recorded[name]]


def jittered(lengths: list[int], cap: int, seed: int) -> list[int]:
    """Another repeat's lengths: each is scaled by a log-normal factor with sigma 0.3."""
    draw = random.Random(seed)
    return [min(cap, round(length * draw.lognormvariate(0, 0.3))) for length in lengths]


def made_up_outputs(lengths: list[int], divisor: int) -> list[Output]:
    words = random.Random(0)
    return [words.choices(WORDS, k=max(1, length // divisor)) for length in lengths]


@dataclass(frozen=True)
class Traces:
    folder: Path | None
    tokenizer: str

    def read(self, name: str) -> list[tuple[Output, bool]]:
        """Each output, and whether it ended by itself."""
        path = Path(self.folder or "", f"{name}.jsonl")
        if not (self.folder and path.exists()):
            raise click.UsageError(f"This workload replays {path.name}. Give --traces FOLDER.")
        tokenizer = load_tokenizer(self.tokenizer)

        @cache
        def piece(token: int) -> str:
            text = tokenizer.decode([token], skip_special_tokens=False)
            return f"<{token}>" if "\ufffd" in text else text  # part of a character

        rows = map(json.loads, path.read_bytes().splitlines())
        return [
            (list(map(piece, tokenizer.encode(row["text"]))), row["ending"] == "finished")
            for row in rows
        ]

    def real_tokenizer(self) -> Tokenizer:
        """Return the folder's tokenizer, or else the nearest to Qwen's that can be downloaded."""
        own = Path(self.folder or "", "tokenizer.json")
        return (
            Tokenizer.from_file(str(own)) if own.exists() else Tokenizer.from_pretrained(NEAR_QWEN)
        )

    def longest_of_qwq(self, count: int) -> list[list[int]]:
        """The token ids of QwQ's longest finished outputs, in their files' order."""
        files = sorted(self.folder.glob("qwq_*.jsonl")) if self.folder else []
        if not files:
            raise click.UsageError("This workload replays qwq_*.jsonl. Give --traces FOLDER.")
        rows = (json.loads(line) for file in files for line in file.read_bytes().splitlines())
        texts = [row["text"] for row in rows if row["ending"] == "finished"]
        outputs = [
            encoding.ids
            for encoding in self.real_tokenizer().encode_batch(texts, add_special_tokens=False)
        ]
        shortest = sorted(map(len, outputs))[-count]
        return [output for output in outputs if len(output) >= shortest][:count]
