"""The `fastvllm` command. Each subcommand imports its heavy libraries only when it runs."""

from typing import Any

import click

from opencompass_fastvllm import credentials
from opencompass_fastvllm.cli.audit import audit
from opencompass_fastvllm.cli.check import check
from opencompass_fastvllm.cli.compare import compare
from opencompass_fastvllm.cli.eval import evaluate, tasks
from opencompass_fastvllm.cli.plan import plan
from opencompass_fastvllm.cli.report import report
from opencompass_fastvllm.cli.run import run
from opencompass_fastvllm.cli.score import score
from opencompass_fastvllm.cli.status import status
from opencompass_fastvllm.cli.sweep import sweep
from opencompass_fastvllm.errors import FastVLLMError, GateFailed


class GateExit(click.ClickException):
    exit_code = 3  # an error exits with 1, and wrong usage with 2


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        credentials.hide_in_output()
        try:
            return super().invoke(ctx)
        except FastVLLMError as error:
            failure = GateExit if isinstance(error, GateFailed) else click.ClickException
            raise failure(str(error)) from error


@click.group(
    cls=Commands,
    commands=[audit, check, compare, evaluate, plan, report, run, score, status, sweep, tasks],
)
@click.version_option(package_name="opencompass-fastvllm")
def main() -> None:
    """Tools for evaluating reasoning models with OpenCompass on vLLM."""
