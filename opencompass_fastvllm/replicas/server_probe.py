"""Asks a server which model it serves, with retries for a limited time."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import tenacity

from opencompass_fastvllm.errors import ConfigError, EngineError
from opencompass_fastvllm.replicas import server_api
from opencompass_fastvllm.replicas.server_api import Served
from opencompass_fastvllm.settings.engine import EngineSpec

FIRST_CONTACT_SECONDS = 20.0
FIRST_PAUSE_SECONDS = 0.5
LONGEST_PAUSE_SECONDS = 15.0
ANSWER_TIMEOUT = aiohttp.ClientTimeout(total=60)
NETWORK_ERRORS = (aiohttp.ClientError, asyncio.TimeoutError, OSError)


def backoff_seconds(failures: int) -> float:
    return min(FIRST_PAUSE_SECONDS * 2.0 ** min(failures, 20), LONGEST_PAUSE_SECONDS)


def is_temporary(status: int) -> bool:
    return status in (408, 429) or status >= 500


def open_session() -> aiohttp.ClientSession:
    # A queued request is silent for as long as it waits, so reads have no time limit.
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        headers=server_api.headers(),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=30),
        read_bufsize=1 << 22,  # the first line of a stream repeats the prompt's ids
    )


async def fetch_model(
    session: aiohttp.ClientSession, url: str, spec: EngineSpec, seconds: float
) -> Served:
    retrying = tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception_type(EngineError),
        stop=tenacity.stop_before_delay(seconds),
        wait=lambda attempt: backoff_seconds(attempt.attempt_number - 1),
        reraise=True,
    )
    served: Served = await retrying(_fetch_model_once, session, url, spec)
    return served


async def _fetch_model_once(session: aiohttp.ClientSession, url: str, spec: EngineSpec) -> Served:
    try:
        async with session.get(f"{url}/v1/models", timeout=ANSWER_TIMEOUT) as response:
            if response.status in (401, 403):
                raise ConfigError(
                    f"{url} refused access (HTTP {response.status}). Put its API key in the "
                    f"environment variable {server_api.API_KEY_VARIABLE}."
                )
            if not is_temporary(response.status):
                is_json = response.ok and response.content_type == "application/json"
                return server_api.find_model(await response.json() if is_json else None, spec, url)
            cause = f"HTTP {response.status}"
    except NETWORK_ERRORS as error:
        cause = server_api.redacted(f"{type(error).__name__}: {error}")
    raise EngineError(f"{url} does not answer ({cause}). Check that it is running.")


def served_by(urls: Sequence[str], spec: EngineSpec, seconds: float | None = None) -> Served:
    """Return the model that these servers serve, or raise if they differ."""
    timeout = FIRST_CONTACT_SECONDS if seconds is None else seconds

    async def fetch_all() -> list[Served]:
        async with open_session() as session:
            return [await fetch_model(session, url, spec, timeout) for url in urls]

    with ThreadPoolExecutor(1) as thread:  # the caller's thread may already run an event loop
        answers = thread.submit(asyncio.run, fetch_all()).result()
    for url, answer in zip(urls, answers, strict=True):
        if answer != answers[0]:
            raise ConfigError(
                f"{urls[0]} has {answers[0]}, but {url} has {answer}. Start them all with the same "
                "model and --max-model-len."
            )
    return answers[0]
