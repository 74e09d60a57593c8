"""python -m benchmarks.loop_detector TRACES_FOLDER: the detector's accuracy and speed."""

import json
import time
from array import array
from collections import Counter
from pathlib import Path

import click

from opencompass_fastvllm.checkpoints.tokenizer import load_tokenizer
from opencompass_fastvllm.traces.lexicon import Lexicon
from opencompass_fastvllm.traces.loops import LoopDetector, find_loop


def tokens_per_second(traces: list[array], lexicon: Lexicon) -> float:
    """Check every block, even after a loop has begun, where the checks cost most."""
    started = time.process_time()
    for tokens in traces:
        detector = LoopDetector(lexicon)
        while detector.next_check <= len(tokens):
            detector.check(tokens)
    return sum(map(len, traces)) / (time.process_time() - started)


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--tokenizer", "name", default="HuggingFaceTB/SmolLM2-135M-Instruct")
def main(folder: Path, name: str) -> None:
    """FOLDER holds JSON Lines files whose rows have `text` and `ending`."""
    tokenizer = load_tokenizer(name)
    lexicon = Lexicon(tokenizer.decode)
    by_ending: dict[str, list[array]] = {}
    for path in sorted(folder.glob("*.jsonl")):
        for row in map(json.loads, path.read_bytes().splitlines()):
            tokens = array("i", tokenizer.encode(row["text"]))
            by_ending.setdefault(row["ending"], []).append(tokens)
    for ending, traces in by_ending.items():
        counts = Counter()
        for tokens in traces:
            if cut := find_loop(tokens, lexicon):
                counts.update(cut=1, saved=len(tokens) - cut)
        click.echo(
            f"{ending}: {counts['cut']} of {len(traces)} cut, "
            f"{counts['saved'] / sum(map(len, traces)):.1%} of tokens saved, "
            f"{tokens_per_second(traces, lexicon):,.0f} tokens/s"
        )


if __name__ == "__main__":
    main()
