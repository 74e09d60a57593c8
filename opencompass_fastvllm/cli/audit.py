"""`fastvllm audit`: what the loop detector would have done to saved outputs."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from opencompass_fastvllm.cli.model_flags import trust_option
from opencompass_fastvllm.workflows.audit import audit_file


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--tokenizer", required=True, metavar="NAME", help="The model's folder or hub name.")
@click.option("--end-marker", help="What ends thinking.  [default: as the outputs show]")
@trust_option
@click.option("--json", "as_json", is_flag=True, help="Print every row as JSON.")
def audit(
    file: Path, tokenizer: str, end_marker: str | None, trust_remote_code: bool, as_json: bool
) -> None:
    """Show which saved outputs loop, and what a thinking budget would cut short.

    FILE is an OpenCompass predictions file, such as RUN_DIR/predictions/MODEL/DATASET.json,
    or JSON Lines with a "text" in each line. No GPU is needed.
    """
    if end_marker == "":
        raise click.BadParameter("it cannot be empty", param_hint="--end-marker")
    result = audit_file(file, tokenizer, end_marker, trust_remote_code)
    click.echo(json.dumps(result, indent=2) if as_json else "\n".join(describe(result)))


def describe(result: dict[str, Any]) -> Iterator[str]:
    rows, saved = result["rows"], result["tokens_saved"]
    yield f"{len(rows):,} outputs, {result['tokens']:,} tokens."
    if rate := result["tokens_per_step"]:
        yield f"With speculative decoding, a step would give {rate:.2f} tokens."
    if result["loops"]:
        share = f"{saved / result['tokens']:.0%} of all"
        yield f"\n{result['loops']:,} loop. Cutting them saves {saved:,} tokens ({share})."
        yield f"{'row':>10} {'tokens':>10} {'cut at':>10}"
        for row in rows:
            if row["loop_at"] is not None:
                yield f"{row['row']:>10} {row['tokens']:>10,} {row['loop_at']:>10,}"
    else:
        yield "\nNone loops."
    yield f"\n{'budget':>10} {'outputs it would cut':>24}"
    for budget, touched in result["budgets"].items():
        yield f"{int(budget):>10,} {touched:>24,}"
    if unclosed := sum(not row["thinking_closed"] for row in rows):
        yield f"\n{unclosed:,} have no end marker, and are counted as thinking throughout."
