"""Builds requests for `vllm serve`, and parses its responses."""

import os
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.replicas.protocol import Request
from opencompass_fastvllm.settings.engine import EngineSpec

API_KEY_VARIABLE = "VLLM_API_KEY"
# A server takes omitted options from the model's generation_config.json. Unmodified OpenCompass
# does not, so we always send these.
NEUTRAL_SAMPLING = {
    "frequency_penalty": 0.0, "min_p": 0.0, "presence_penalty": 0.0, "repetition_penalty": 1.0,
    "top_k": 0, "top_p": 1.0,
}  # fmt: skip


@dataclass(frozen=True)
class Served:
    name: str
    path: str
    context_length: int


class Load(NamedTuple):
    engines: int
    running: int
    waiting: int


def base_url(given: str) -> str:
    parts = urlsplit(given if "://" in given else f"http://{given}")
    if parts.username or parts.password or parts.query:
        raise ConfigError(
            f"A server's URL must hold no credentials. Put the key in {API_KEY_VARIABLE}."
        )
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ConfigError(f"servers has {given!r}. Give URLs such as 'http://127.0.0.1:8000'.")
    return f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/').removesuffix('/v1')}"


def headers() -> dict[str, str]:
    key = os.environ.get(API_KEY_VARIABLE, "").strip()
    return {"Authorization": f"Bearer {key}"} if key else {}


def redacted(text: str) -> str:
    """Remove the API key from an error message, since gateways often quote a key they refuse."""
    key = os.environ.get(API_KEY_VARIABLE, "").strip()
    return (text.replace(key, "[key]") if key else text)[:600]


def find_model(listing: Any, spec: EngineSpec, url: str) -> Served:
    try:
        models = {model["id"]: model for model in listing["data"]}
    except (KeyError, TypeError):
        raise ConfigError(f"{url} is not a vLLM server: it lists no models.") from None
    name = spec.kwargs.get("served_model_name")
    wanted = PurePosixPath(spec.lora_path or name or spec.path)
    for model in models.values():
        if wanted in (PurePosixPath(model["id"]), PurePosixPath(model.get("root") or model["id"])):
            base = models.get(model.get("parent"), model)
            if not base.get("max_model_len"):
                raise ConfigError(f"{url} is not a vLLM server: it gives no max_model_len.")
            roots = dict.fromkeys(str(entry.get("root")) for entry in (base, model))
            return Served(model["id"], " + ".join(roots), base["max_model_len"])
    offered = ", ".join(f"{model['id']!r} (from {model.get('root')})" for model in models.values())
    raise ConfigError(
        f"{url} serves {offered}, but not {str(wanted)!r}. If one of those is this model, name "
        "it with model_kwargs=dict(served_model_name=...)."
    )


def read_load(metrics: str) -> Load | None:
    names = ("vllm:num_requests_running", "vllm:num_requests_waiting")
    wanted = "".join(line for line in metrics.splitlines(True) if line.startswith(names))
    found = [
        metric for family in text_string_to_metric_families(wanted) for metric in family.samples
    ]
    running, waiting = ([metric.value for metric in found if metric.name == name] for name in names)
    return Load(len(running), int(sum(running)), int(sum(waiting))) if running else None


def route_and_body(request: Request, model: str, spec: EngineSpec) -> tuple[str, dict[str, Any]]:
    """Return the route and JSON body for a request. This blocks while it reads images.

    A request with images goes to the chat route, the only one that accepts them.
    """
    body = {"model": model, **NEUTRAL_SAMPLING, **request.sampling}
    if request.scored:
        return "/v1/completions", {**body, "prompt": list(request.tokens), "prompt_logprobs": 0}
    body |= {"stream": True, "return_token_ids": True}
    if request.media is None:
        return "/v1/completions", {**body, "prompt": list(request.tokens)}

    images = iter(request.media.images)

    def converted(block: Mapping[str, str]) -> Mapping[str, Any]:
        if block["type"] != "image":
            return block
        # A server caches an image even if it then refuses the request. Its engine never gets
        # that image, and fails every later request for it. A new id avoids the cache.
        url = next(images).data_url()
        return {"type": "image_url", "image_url": {"url": url}, "uuid": uuid.uuid4().hex}

    body["messages"] = [
        {**message, "content": list(map(converted, message["content"]))}
        if isinstance(message["content"], list)
        else message
        for message in request.media.messages
    ]
    body["chat_template_kwargs"] = request.media.template_kwargs
    body["mm_processor_kwargs"] = spec.kwargs.get("mm_processor_kwargs")
    return "/v1/chat/completions", body


def total_logprob(request: Request, answer: Any) -> float:
    count = request.scored or 0
    places = answer["choices"][0]["prompt_logprobs"][-count:]
    pairs = zip(request.tokens[-count:], places, strict=True)
    return float(sum(place[str(token)]["logprob"] for token, place in pairs))
