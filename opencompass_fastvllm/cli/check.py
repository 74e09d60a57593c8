"""`fastvllm check`: tests that this install, on these GPUs, samples from the model."""

import contextlib
import json
import logging
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from opencompass_fastvllm import credentials
from opencompass_fastvllm.checkpoints import hubs
from opencompass_fastvllm.cli.model_flags import model_options, own_flags, split_engine_flags
from opencompass_fastvllm.fidelity.verdict import MOST_OUTSIDE, MOST_Z, kl_limit
from opencompass_fastvllm.reporting.table import as_text
from opencompass_fastvllm.workflows import typos
from opencompass_fastvllm.workflows.evaluation.model import Notify, model_for
from opencompass_fastvllm.workflows.evaluation.request import EvalRequest

if TYPE_CHECKING:
    from opencompass_fastvllm.workflows.check.running import Check

FAILED = 3
# With fewer tokens, a temperature that is off by 0.05 can pass.
ENOUGH_TOKENS = 20_000


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="MODEL [ENGINE FLAGS]")
@model_options
@click.option(
    "--tokens", type=click.IntRange(64, 1_000_000), default=ENOUGH_TOKENS, show_default=True,
    help="About how many tokens each engine generates.",
)  # fmt: skip
@click.option(
    "--context", type=click.IntRange(min=128), default=8192, show_default=True, metavar="TOKENS",
    help="The length of the sequences that are timed.",
)  # fmt: skip
@click.option("--debug", is_flag=True, help="Print the engines' log.")
@click.option("--json", "json_wanted", is_flag=True, help="Print JSON.")
def check(
    words: Sequence[str], tokens: int, context: int, debug: bool, json_wanted: bool, **options: Any
) -> None:
    """Test whether MODEL, with the settings of a real run, samples as plain vLLM does.

    It also times both engines at a long context. Any other flag goes to vLLM's engine. The exit
    code is 0 if the check passes, and 3 if it fails.

    \b
      fastvllm check Qwen/QwQ-32B
      fastvllm check Qwen/QwQ-32B --kv-cache-dtype fp8
    """
    names, engine = split_engine_flags(words)
    typos.refuse_engine_typos(engine, own_flags())
    if len(names) != 1:
        raise click.UsageError("Give one model and no task, as in `fastvllm check Qwen/QwQ-32B`.")
    from opencompass_fastvllm.workflows.check.engines import TASK
    from opencompass_fastvllm.workflows.check.running import run_check

    request = EvalRequest(names[0], [TASK], engine=engine, **options)
    typos.refuse_missing_folder(request.lora)
    with _redirected_output(json_wanted, debug) as notify:
        with hubs.signed_in(engine.get("hf_token")):
            model = model_for(request, notify)
        result = run_check(model, tokens, context, notify)
    click.echo(json.dumps(as_json(result), indent=2) if json_wanted else as_lines(result))
    if result.problems:
        sys.exit(FAILED)


@contextlib.contextmanager
def _redirected_output(json_wanted: bool, debug: bool) -> Iterator[Notify]:
    """Send our own messages to the terminal, and the engines' log to a file."""
    terminal = sys.stderr if json_wanted else sys.stdout

    def notify(message: str) -> None:
        click.echo(f"fastvllm: {message}", file=terminal)

    handler, logger = logging.StreamHandler(terminal), logging.getLogger("opencompass_fastvllm")
    handler.setFormatter(logging.Formatter("fastvllm: %(message)s"))
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    with contextlib.ExitStack() as stack:
        stack.callback(logger.removeHandler, handler)
        log = sys.stderr
        if not debug:
            path = Path(tempfile.mkdtemp(prefix="fastvllm-check-"), "engines.log")
            log = stack.enter_context(path.open("w", encoding="utf-8"))
            notify(f"the engines' log: {path}")
        stack.enter_context(contextlib.redirect_stdout(log))
        stack.enter_context(contextlib.redirect_stderr(log))
        credentials.hide_in_output()
        yield notify


def as_json(result: "Check") -> dict[str, Any]:
    return {
        "ok": not result.problems,
        "verdict": " ".join(_verdict(result)),
        **result.ours.as_dict(),
        "kl_limit": kl_limit(result.plain),
        "context": result.context,
        "gain": round(_gain(result), 2),
        "self_test": result.self_test and asdict(result.self_test),
        "plain": result.plain.as_dict(),
    }


def as_lines(result: "Check") -> str:
    figures = [engine.as_dict() for engine in (result.ours, result.plain)]
    rows = [
        ("tokens generated", "tokens", "{:,}", ""),
        ("draft tokens verified", "draft_tokens", "{:,}", ""),
        ("KL divergence", "kl_divergence", "{:.5f}", f"{kl_limit(result.plain):.5f}"),
        ("mean log-probability error", "logprob_error", "{:.4f}", ""),
        ("likeliest token changed", "top_token_changed", "{:.2%}", ""),
        ("tokens that sampling rules out", "outside", "{:.2%}", f"{MOST_OUTSIDE:.2%}"),
        ("z of the sampled tokens", "z", "{:.1f}", f"±{MOST_Z}"),
        ("z at the edge of top-p", "edge_z", "{:.1f}", f"±{MOST_Z}"),
        ("KV tokens", "kv_tokens", "{:,}", ""),
        (f"sequences timed, of {result.context:,} tokens", "sequences", "{:,}", ""),
        ("tokens per step", "tokens_per_step", "{:.2f}", ""),
        ("tokens per second", "tokens_per_second", "{:,.0f}", ""),
    ]
    cells = (
        [
            title,
            *("NaN" if engine[key] is None else form.format(engine[key]) for engine in figures),
            limit,
        ]
        for title, key, form, limit in rows
    )
    table = as_text(("", "your settings", "plain vLLM", "limit"), cells, left=[""])
    speed = f"Your settings decode {_gain(result):.2f}× as fast as plain vLLM at this context."
    return "\n".join(["", table, "", speed, *_verdict(result)])


def _gain(result: "Check") -> float:
    return result.ours.speed.tokens_per_second / result.plain.speed.tokens_per_second


def _verdict(result: "Check") -> Iterator[str]:
    ours, plain = result.ours.distance, result.plain.distance
    if result.lossy:
        settings = " and ".join(f"{name}={value!r}" for name, value in result.lossy.items())
        yield (
            f"With {settings}, the model moves by a KL divergence of {ours.kl_divergence:.2g} and "
            f"its likeliest token changes at {ours.top_token_changed:.1%} of positions. Rounding "
            f"alone gives {plain.kl_divergence:.2g} and {plain.top_token_changed:.1%}."
        )
    if not result.problems:
        if result.ours.tokens < ENOUGH_TOKENS:
            yield f"With under {ENOUGH_TOKENS:,} tokens, a small fault can go unseen."
        yield "PASSED: with these settings, the engine samples from the model as plain vLLM does."
        return
    yield from result.problems
    if result.lossy:
        fix = f"Scores can move. To test the engine alone, leave out {' and '.join(result.lossy)}."
    elif not result.self_test:
        fix = (
            "None of our kernels was in use, so look at the vLLM install, the driver and the GPUs."
        )
    else:
        fix = (
            "Try --speculative-config None, --no-pack-weights and --no-pack-kv, to find which "
            "part is at fault."
        )
    yield f"FAILED: with these settings, the engine does not sample from the model. {fix}"
