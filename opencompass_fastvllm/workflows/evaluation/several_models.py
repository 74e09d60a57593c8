"""Divides an evaluation of several models into one request for each, with a name of its own."""

import copy
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import httpx

from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.replicas import server_api
from opencompass_fastvllm.settings.engine import EngineSpec
from opencompass_fastvllm.workflows.evaluation.datasets import safe_name
from opencompass_fastvllm.workflows.evaluation.model import absolute
from opencompass_fastvllm.workflows.evaluation.request import EvalRequest

SERVER_SECONDS = 30


def one_request_each(request: EvalRequest) -> dict[str, EvalRequest]:
    """Return each model's request by its abbr."""
    requests = {}
    for abbr, model in zip(_distinct_abbrs(request.models), request.models, strict=True):
        # `replace` would check the request again, and read an @ in a prompt's file as a file too.
        requests[abbr] = copy.copy(request)
        servers = _servers_of(model, request.server)
        vars(requests[abbr]).update(model=model, more_models=[], server=servers)
    return requests


def _distinct_abbrs(names: Sequence[str]) -> list[str]:
    """Name each model after its folder, and after as many parents as tell it from the others."""
    paths = [Path(os.path.abspath(absolute(name))).parts for name in names]  # noqa: PTH100
    depths = [1] * len(paths)
    while True:
        abbrs = [
            safe_name("_".join(parts[-depth:]).lower())
            for parts, depth in zip(paths, depths, strict=True)
        ]
        uses = Counter(abbrs)
        if not (clashing := [place for place, abbr in enumerate(abbrs) if uses[abbr] > 1]):
            return abbrs
        if all(depths[place] >= len(paths[place]) for place in clashing):
            listed = " and ".join(names[place] for place in clashing)
            raise ConfigError(f"The models {listed} have the same name. Drop or rename one.")
        for place in clashing:
            depths[place] += 1


def _servers_of(model: str, servers: Sequence[str]) -> list[str]:
    """Return those of the servers that have this model."""
    own, refusals = [], []
    for server in servers:
        url = server_api.base_url(server)
        try:
            response = httpx.get(
                f"{url}/v1/models", headers=server_api.headers(), timeout=SERVER_SECONDS
            )
            listing = response.raise_for_status().json()
        except (httpx.HTTPError, ValueError) as error:
            raise ConfigError(
                f"{url} lists no models ({server_api.redacted(str(error))}). Check --server, and "
                f"{server_api.API_KEY_VARIABLE} if it needs a key."
            ) from None
        try:
            server_api.find_model(listing, EngineSpec(absolute(model), {}), url)
            own.append(server)
        except ConfigError as error:
            refusals.append(str(error).partition(" If one of those")[0])
    if servers and not own:
        raise ConfigError(" ".join([*refusals, "Give a --server for each model."]))
    return own
