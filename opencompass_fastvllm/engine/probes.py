"""Requests that examine an engine: for its self-test, and for `fastvllm check`."""

import itertools
import math
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opencompass_fastvllm.engine.driver import Engine
from opencompass_fastvllm.fidelity.outputs import CheckedOutput, DecodingSpeed
from opencompass_fastvllm.replicas.protocol import Request

REQUEST_PREFIX = "probe-"
# Kernels compile in the first steps, so this many run even after the deadline.
MIN_STEPS = 24
_numbers = itertools.count()


def generate(
    engine: Engine, requests: Sequence[Request], top: int, at_once: int, deadline: float = math.inf
) -> list[CheckedOutput]:
    """Decode with many draft tokens, and return the `top` likeliest tokens at each position."""
    waiting, running, steps = list(requests), set[str](), 0
    asked: dict[str, Request] = {}
    latest: dict[str, Any] = {}
    with engine.assuming_cheap_drafts():
        while (waiting or running) and (steps < MIN_STEPS or time.monotonic() < deadline):
            while waiting and len(running) < at_once:
                request = waiting.pop(0)
                name = _add(engine, request.tokens, {**request.sampling, "logprobs": top})
                asked[name] = request
                running.add(name)
            results = engine.llm_engine.step()
            steps += bool(results)
            latest |= {result.request_id: result.outputs[0] for result in results}
            running -= {result.request_id for result in results if result.finished}
        engine.llm_engine.abort_request(list(running))
    return [
        _output(list(request.tokens), latest[name].token_ids, latest[name].logprobs, top)
        for name, request in asked.items()
        if name in latest
    ]


def read(
    engine: Engine, outputs: Sequence[CheckedOutput], deadline: float = math.inf
) -> list[CheckedOutput]:
    """Return the log-probabilities of the same tokens, computed by prefill."""
    found = []
    for output in outputs:  # one at a time: vLLM reserves no memory for a prompt's logits
        tokens, top = output.tokens.tolist(), output.top_tokens.shape[1]
        _add(engine, output.prompt + tokens, {"max_tokens": 1, "prompt_logprobs": top})
        results = []
        while engine.busy:
            results += engine.llm_engine.step()
        positions = list(results[-1].prompt_logprobs)[-len(tokens) :]
        found.append(_output(output.prompt, tokens, positions, top))
        if time.monotonic() > deadline:
            break
    return found


def draft_tokens(engine: Engine) -> int:
    """Return how many of our drafter's tokens have been verified."""
    return engine.measure().draft_tokens if engine.extended else 0


def decoding_speed(engine: Engine, requests: Sequence[Request]) -> DecodingSpeed:
    """Time the decoding, from the end of the last prefill until the first output ends."""
    names = [_add(engine, request.tokens, request.sampling) for request in requests]
    lengths: dict[str, int] = {}
    progress: list[tuple[float, int]] = []
    has_ended = False
    while not (has_ended and len(progress) > 1) and engine.busy:
        results = engine.llm_engine.step()
        lengths |= {result.request_id: len(result.outputs[0].token_ids) for result in results}
        has_ended |= any(result.finished for result in results)
        if results and len(lengths) == len(names):
            progress.append((time.perf_counter(), sum(lengths.values())))
    engine.llm_engine.abort_request(names)
    (began, before), (ended, after) = progress[0], progress[-1]
    steps = (len(progress) - 1) * len(names)
    return DecodingSpeed((after - before) / (ended - began), (after - before) / steps, len(names))


def _add(engine: Engine, tokens: Sequence[int], sampling: Mapping[str, Any]) -> str:
    name = f"{REQUEST_PREFIX}{next(_numbers)}"
    engine.submit(name, engine.prepare(Request(0, tokens, sampling)), sampling)
    return name


def _output(prompt: list[int], tokens: Sequence[int], positions: Any, top: int) -> CheckedOutput:
    """Build an output from vLLM's log-probabilities of each token and of the `top` likeliest."""
    logprobs, likeliest = [], []
    for token, position in zip(tokens, positions, strict=True):
        logprobs.append(position[token].logprob)
        listed = sorted(((entry.logprob, other) for other, entry in position.items()), reverse=True)
        likeliest.append(listed[:top])
    table = np.array(likeliest)
    return CheckedOutput(
        prompt, np.array(tokens), np.array(logprobs), table[..., 1].astype(int), table[..., 0]
    )
