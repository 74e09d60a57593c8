"""A judge behind an OpenAI-compatible API.

OpenCompass's own client saves a batch only when all of it is back, and fails it for one row.
"""

import asyncio
import contextlib
import logging
import math
import os
import time
from collections import Counter, deque
from collections.abc import Callable, Mapping
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlsplit

import httpx

from opencompass_fastvllm import credentials
from opencompass_fastvllm.errors import ConfigError, some_of
from opencompass_fastvllm.plugin.judge.replies import CUT, Case, read_verdict
from opencompass_fastvllm.storage.verdicts import Verdict
from opencompass_fastvllm.traces.guessing import guess_format

log = logging.getLogger(__name__)
KEY_VARIABLE = "OC_JUDGE_API_KEY"
OPENAI = "https://api.openai.com/v1"
IN_FLIGHT = 16
TIMEOUT = httpx.Timeout(600, connect=15)
TRIES = 4  # of one request, after a server's error or a lost connection
PAUSES = 8  # in a row for the rate limit, with no reply in between
FAILURES = 32  # cases in a row that used up their tries
FIRST_WAIT, LONGEST_BACKOFF, LONGEST_WAIT = 0.5, 30, 900  # in seconds


def api_base(given: str) -> str:
    """Return the URL under which an API has /chat/completions."""
    try:
        parts = urlsplit(given if "://" in given else f"http://{given}")
        is_url = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_url = False
    if "@" in given or "?" in given:
        raise ConfigError(
            f"The judge's URL must hold no credentials. Put the key in {KEY_VARIABLE}."
        )
    if not is_url:
        raise ConfigError(f"The judge's URL is {given!r}. Give one like http://127.0.0.1:8000/v1.")
    path = parts.path.rstrip("/").removesuffix("/chat/completions")
    return f"{parts.scheme}://{parts.netloc}{path or '/v1'}"


def only_model(url: str) -> str:
    """Return the name of the one model that a server has."""
    fix = "Name the judge's model with --judge."
    try:
        response = httpx.get(f"{url}/models", headers=_headers(url), timeout=TIMEOUT.connect)
        if response.is_error:
            raise ConfigError(f"{url} lists no models ({_problem(response, url)}). {fix}")
        names = [str(model["id"]) for model in response.json()["data"]]
    except httpx.HTTPError as error:
        raise ConfigError(f"{url} does not answer ({error!r}). Check --judge-server.") from None
    except ConfigError:
        raise
    except (ValueError, KeyError, TypeError):
        names = []
    if len(names) != 1:
        raise ConfigError(f"{url} lists {some_of(names, 8) or 'no models'}. {fix}")
    return names[0]


class ServedJudge:
    """Asks many questions at once, and slows down when the server says so."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self._model, self._url = config["path"], api_base(config["openai_api_base"])
        self._most = config.get("max_workers", IN_FLIGHT)
        self._allowed = float(self._most)  # halved by a rate limit, and grown by each reply
        self._paused_until = 0.0
        self._pauses = self._failures = 0
        self._takes_temperature, self.has_replied = True, False
        self._given_up = ""  # why nothing more is sent
        self._tries: Counter[str] = Counter()

    def ask(self, cases: Mapping[str, Case], keep: Callable[[str, Verdict], None]) -> None:
        asyncio.run(self._ask_all(cases, keep))

    async def _ask_all(
        self, cases: Mapping[str, Case], keep: Callable[[str, Verdict], None]
    ) -> None:
        waiting = deque(cases)
        sent: dict[asyncio.Task[Verdict | None], str] = {}
        limits = httpx.Limits(max_connections=None)
        headers = _headers(self._url)
        async with httpx.AsyncClient(headers=headers, timeout=TIMEOUT, limits=limits) as client:
            while sent or (waiting and not self._given_up):
                pause = 0 if self._given_up else max(0, self._paused_until - time.monotonic())
                while waiting and len(sent) < int(self._allowed) and not (pause or self._given_up):
                    key = waiting.popleft()
                    sent[asyncio.create_task(self._try(client, key, cases[key]))] = key
                if not sent:
                    await asyncio.sleep(pause)
                    continue
                done, _ = await asyncio.wait(
                    sent, timeout=pause or None, return_when=asyncio.FIRST_COMPLETED
                )
                for task in done:
                    key = sent.pop(task)
                    if verdict := task.result():
                        keep(key, verdict)
                    elif self._tries[key]:  # first, so that a server that is down soon shows
                        waiting.appendleft(key)
                    else:
                        waiting.append(key)
        for key in waiting:
            keep(key, Verdict(None, error=self._given_up))

    async def _try(self, client: httpx.AsyncClient, key: str, case: Case) -> Verdict | None:
        """Send one request. Return None if it is to be sent again."""
        if self._paused_until > time.monotonic():  # the pause began after this was scheduled
            return None
        # A greedy judge would only repeat a reply that could not be read.
        sampling = {"temperature": 0} if self._takes_temperature and not case.failures else {}
        body = {"model": self._model, "messages": case.messages, **sampling}
        try:
            response = await client.post(f"{self._url}/chat/completions", json=body)
        except httpx.HTTPError as error:
            return await self._after_failure(key, f"the judge did not answer ({error!r})")
        status = response.status_code
        if response.is_success and (verdict := _verdict_in(response)):
            self._pauses, self._failures, self.has_replied = 0, 0, True
            self._allowed = min(self._most, self._allowed + 1 / self._allowed)
            return verdict
        problem = f"the judge's server answered {_problem(response, self._url)}"
        if status == httpx.codes.TOO_MANY_REQUESTS:
            self._slow_down(_retry_after(response), problem)
        elif status == httpx.codes.BAD_REQUEST and sampling and "temperature" in response.text:
            self._takes_temperature = False  # as with OpenAI's reasoning models
        elif status in (httpx.codes.UNAUTHORIZED, httpx.codes.PAYMENT_REQUIRED):
            self._given_up = problem
        elif response.is_client_error and status != httpx.codes.REQUEST_TIMEOUT:
            return Verdict(None, error=problem)
        else:
            self._pause(_retry_after(response), problem)
            return await self._after_failure(key, problem)
        return None

    async def _after_failure(self, key: str, problem: str) -> Verdict | None:
        self._tries[key] += 1
        if self._tries[key] < TRIES:
            await asyncio.sleep(FIRST_WAIT * 2 ** self._tries[key])
            return None
        self._failures += 1
        if self._failures >= FAILURES:
            self._given_up = problem
        return Verdict(None, error=problem)

    def _slow_down(self, asked: float, problem: str) -> None:
        if self._paused_until <= time.monotonic():  # requests that were sent together count once
            asked = max(asked, min(LONGEST_BACKOFF, FIRST_WAIT * 2**self._pauses))
            self._pauses += 1
            self._allowed = max(1, self._allowed / 2)
        if self._pauses > PAUSES:
            self._given_up = problem
        self._pause(asked, problem)

    def _pause(self, seconds: float, problem: str) -> None:
        if seconds > LONGEST_WAIT:
            self._given_up = f"{problem}, and asked for a wait of {seconds:.0f} s"
        elif seconds >= LONGEST_BACKOFF and self._paused_until <= time.monotonic():
            log.warning("Waiting %.0f s, since %s.", seconds, problem)
        self._paused_until = max(self._paused_until, time.monotonic() + seconds)


def _verdict_in(response: httpx.Response) -> Verdict | None:
    """Return None if the body is no chat completion, as when a gateway wraps an error in a 200."""
    try:
        choice = response.json()["choices"][0]
        text = credentials.scrubbed(choice["message"].get("content") or "")
        fmt = guess_format([text])
    except (ValueError, LookupError, TypeError, AttributeError):
        return None
    start = fmt.find_answer(text, fmt.closes(text) and not fmt.plain_words)
    if start is None or choice.get("finish_reason") == "length":
        return Verdict(None, error=CUT)
    return read_verdict(text[start:])


def _retry_after(response: httpx.Response) -> float:
    """Return the seconds that the header asks for, as a number or as a date."""
    value = response.headers.get("Retry-After", "")
    with contextlib.suppress(ValueError):
        return float(value) if math.isfinite(float(value)) else 0
    with contextlib.suppress(ValueError):
        return parsedate_to_datetime(value).timestamp() - time.time()
    return 0


def _key(url: str) -> str:
    # OpenAI's key goes only where OpenAI's own client would send it.
    is_openais = urlsplit(url).netloc == urlsplit(os.environ.get("OPENAI_BASE_URL", OPENAI)).netloc
    key = os.environ.get(KEY_VARIABLE) or (is_openais and os.environ.get("OPENAI_API_KEY")) or ""
    credentials.remember({"api_key": key})
    return key.strip()


def _headers(url: str) -> dict[str, str]:
    if not ((key := _key(url)).isascii() and key.isprintable()):
        raise ConfigError(f"The judge's key has a character that no key has. Set {KEY_VARIABLE}.")
    return {"Authorization": f"Bearer {key}"} if key else {}


def _problem(response: httpx.Response, url: str) -> str:
    if response.status_code == httpx.codes.UNAUTHORIZED:  # its text often quotes part of the key
        return f"401, so it needs {'another' if _key(url) else 'a'} key in {KEY_VARIABLE}"
    text = response.text.replace(key, credentials.MASK) if (key := _key(url)) else response.text
    return f"{response.status_code} {' '.join(text.split()):.200}".strip()
