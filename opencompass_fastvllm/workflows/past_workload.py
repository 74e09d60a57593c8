"""Turn a finished run's output lengths into a workload for the planner."""

from dataclasses import replace

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.planning.workloads import USUAL_OUTPUT_LIMIT, Part
from opencompass_fastvllm.storage.report import Report


def workload_of_report(report: Report) -> list[Part]:
    parts = []
    for name, entry in report.datasets.items():
        done, lengths = entry.done, entry.output_tokens
        if done and lengths.max:
            prompt = entry.prompt_tokens / done
            part = Part(name, entry.samples, prompt, [*lengths.quantiles[:-1], lengths.max])
            parts.append(
                replace(part, output_limit=entry.settings.get("max_tokens") or USUAL_OUTPUT_LIMIT)
            )
    if not parts:
        raise ConfigError("That report has no finished samples yet. Use --workload or --samples.")
    return parts
