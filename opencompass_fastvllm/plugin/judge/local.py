"""A judge that runs on this machine, in the same pool and with the same journal as any model."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from opencompass.utils import build_model_from_cfg

from opencompass_fastvllm.inference.dataset_run import DatasetRun
from opencompass_fastvllm.plugin import watchdog
from opencompass_fastvllm.plugin.inferencers import watch
from opencompass_fastvllm.plugin.judge.replies import CUT, Case, read_verdict
from opencompass_fastvllm.plugin.placement import situation_of
from opencompass_fastvllm.replicas.devices import visible_gpus
from opencompass_fastvllm.settings.layout import Layout
from opencompass_fastvllm.settings.values import plain
from opencompass_fastvllm.storage.verdicts import Verdict
from opencompass_fastvllm.traces.outcome import Outcome

# A greedy judge would only repeat a reply that could not be read.
RETRY_TEMPERATURE = 0.6


class LocalJudge:
    def __init__(self, config: Mapping[str, Any], results: Path) -> None:
        self._config, self._results = plain(config), results
        if each := self._config.get("run_cfg", {}).get("num_gpus"):
            self._config["_layout"] = asdict(Layout(max(1, len(visible_gpus()) // each), each))

    def ask(self, cases: Mapping[str, Case], keep: Callable[[str, Verdict], None]) -> None:
        model = build_model_from_cfg(self._config)
        placement = situation_of(self._results).placement
        retry = {"temperature": model.generation_kwargs.get("temperature") or RETRY_TEMPERATURE}
        with (
            DatasetRun(placement, watch(model.chat_model, placement)) as run,
            watchdog.unwinding_on_sigterm(),
        ):
            for is_retry, sampling in ((False, {}), (True, retry)):
                if batch := {
                    k: case for k, case in cases.items() if bool(case.failures) == is_retry
                }:
                    # The journal saves each reply as it comes, and finds it again by this name.
                    names = (f"{key}-{case.failures}" for key, case in batch.items())
                    replies = model.for_rows(run, names).generate(
                        [case.messages for case in batch.values()],
                        self._config.get("max_out_len"),
                        **sampling,
                    )
                    for key, reply in zip(batch, replies, strict=True):
                        keep(key, _verdict_of(reply.outcome))


def _verdict_of(outcome: Outcome) -> Verdict:
    if outcome.problem:
        return Verdict(None, error=f"the judge could not read it ({outcome.problem})")
    if outcome.answer_start is None:
        return Verdict(None, error=CUT)
    reply = outcome.text[outcome.answer_start or 0 :]
    return read_verdict(reply) if outcome.ending == "stop" else Verdict(None, reply, CUT)
