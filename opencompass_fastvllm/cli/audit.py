"""`fastvllm audit`: what the guard would have done to outputs that already exist."""

import json
from array import array
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import click

from opencompass_fastvllm.cli.saved_outputs import SavedOutput, read_outputs
from opencompass_fastvllm.core.formats import Format, with_markers
from opencompass_fastvllm.core.guessing import guess_format
from opencompass_fastvllm.core.lexicon import Lexicon
from opencompass_fastvllm.core.loops import find_loop
from opencompass_fastvllm.tokenizer import Tokenizer, load_tokenizer

BUDGETS = (4096, 8192, 16384)


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--tokenizer", required=True, metavar="NAME", help="The model's folder or hub name.")
@click.option("--end-marker", help="What ends thinking.  [default: as the outputs show]")
@click.option("--json", "as_json", is_flag=True, help="Print every row as JSON.")
def audit(file: Path, tokenizer: str, end_marker: str | None, as_json: bool) -> None:
    """Show which saved outputs loop, and what a thinking budget would touch.

    FILE is an OpenCompass predictions file, such as RUN_DIR/predictions/MODEL/DATASET.json,
    or JSON Lines with a "text" in each line. No GPU is needed.
    """
    if end_marker == "":
        raise click.BadParameter("it cannot be empty", param_hint="--end-marker")
    saved = list(read_outputs(file))
    way = (
        with_markers(None, end_marker)
        if end_marker
        else guess_format([row.output.text for row in saved])
    )
    rows = list(audit_rows(saved, load_tokenizer(tokenizer), way))
    result = {
        "tokens": sum(row["tokens"] for row in rows),
        "loops": sum(row["loop_at"] is not None for row in rows),
        "tokens_saved": sum(row["tokens"] - (row["loop_at"] or row["tokens"]) for row in rows),
        "budgets": {
            str(budget): sum(row["thinking_tokens"] > budget for row in rows) for budget in BUDGETS
        },
        "rows": rows,
    }
    click.echo(json.dumps(result, indent=2) if as_json else "\n".join(describe(result)))


def audit_rows(
    saved: Iterable[SavedOutput], tokenizer: Tokenizer, way: Format
) -> Iterator[dict[str, Any]]:
    lexicon = Lexicon(tokenizer.decode)
    for output, prompt, *_ in saved:
        tokens = array("i", tokenizer.encode(output.text))
        # The opening marker is often in the prompt, so text that never closes is all thinking.
        thought, closed, _ = output.text.partition(way.end)
        if isinstance(output.answer_start, int) and not (closed and output.answer_start):
            thought, closed = output.text[: output.answer_start], way.end
        yield {
            "row": output.row,
            "tokens": len(tokens),
            "thinking_tokens": len(tokenizer.encode(thought) if closed else tokens),
            "thinking_closed": bool(closed),
            "loop_at": find_loop(tokens, lexicon, tokenizer.encode(prompt)),
        }


def describe(result: dict[str, Any]) -> Iterator[str]:
    rows, saved = result["rows"], result["tokens_saved"]
    yield f"{len(rows):,} outputs, {result['tokens']:,} tokens."
    if result["loops"]:
        share = f"{saved / result['tokens']:.0%} of all"
        yield f"\n{result['loops']:,} loop. Cutting them saves {saved:,} tokens ({share})."
        yield f"{'row':>10} {'tokens':>10} {'cut at':>10}"
        for row in rows:
            if row["loop_at"] is not None:
                yield f"{row['row']:>10} {row['tokens']:>10,} {row['loop_at']:>10,}"
    else:
        yield "\nNone loops."
    yield f"\n{'budget':>10} {'outputs it would touch':>24}"
    for budget, touched in result["budgets"].items():
        yield f"{int(budget):>10,} {touched:>24,}"
    if unclosed := sum(not row["thinking_closed"] for row in rows):
        yield f"\n{unclosed:,} have no end marker, and are counted as thinking throughout."
