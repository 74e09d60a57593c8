"""Tracks this process's pools and closes them, because OpenCompass never closes a model."""

import threading
import weakref
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from opencompass_fastvllm import credentials
from opencompass_fastvllm.digests import digest_json
from opencompass_fastvllm.inference.hosts import Local, Servers, host_for
from opencompass_fastvllm.inference.warnings import warn_of_fp8_cache
from opencompass_fastvllm.pool.pool import Pool
from opencompass_fastvllm.settings.engine import EngineSpec
from opencompass_fastvllm.settings.layout import Layout
from opencompass_fastvllm.settings.values import jsonable

# vLLM reserves no memory for a prompt's logits, which take 0.6 MB a token on Qwen.
SCORING_KWARGS = {"long_prefill_token_threshold": 512}


class LazyPool:
    """A pool that opens on demand, and closes when no model refers to it or Python exits."""

    def __init__(self, spec: EngineSpec, layout: Layout, servers: Sequence[str]) -> None:
        self.spec = spec
        self._host = host_for(spec, layout, servers)
        self.identity = self._host.identity
        self.served = str(self._host.served) if isinstance(self._host, Servers) else None
        self.tuner = self._host.tuner
        self._pool: Pool | None = None
        self._opening = threading.RLock()

    @property
    def opened(self) -> Pool:
        with self._opening:
            if self._pool is None and not self.served:
                warn_of_fp8_cache(self.spec, isinstance(self._host, Local))
            if self._pool is None or self._pool.closed:
                self._pool = Pool(self._host.slots(self.spec))
                weakref.finalize(self, self._pool.close)
            return self._pool

    def expect_work(self) -> None:
        if self._pool is None or self._pool.closed:
            self.tuner.forget()
            if isinstance(self._host, Local):
                self._host.launch_ahead()

    def describe(self) -> tuple[dict[str, Any], dict[str, str]]:
        """Return the engines' settings, and the reason why each unused speed-up is off."""
        kwargs = credentials.masked({**self.spec.kwargs, **self.tuner.chosen})
        kwargs.pop("hf_token", None)
        engine = jsonable({"path": self.spec.path, "lora_path": self.spec.lora_path, **kwargs})
        return engine, dict(self.tuner.left_off)

    def prepare_for_scoring(self) -> None:
        with self._opening:
            if not SCORING_KWARGS.keys() <= self.spec.kwargs.keys():
                self.spec = replace(self.spec, kwargs={**SCORING_KWARGS, **self.spec.kwargs})
                self.close(only_if_idle=True)

    def close(self, only_if_idle: bool = False) -> None:
        with self._opening:
            if self._pool and (self._pool.idle or not only_if_idle):
                self._pool.close()


_alive: "weakref.WeakValueDictionary[str, LazyPool]" = weakref.WeakValueDictionary()


def pool_for(spec: EngineSpec, layout: Layout, servers: Sequence[str]) -> LazyPool:
    """Return a pool, shared with any model that loads the same weights with the same settings."""
    fresh = LazyPool(spec, layout, servers)
    loading = [spec.path, spec.lora_path, jsonable(spec.kwargs), asdict(layout), servers]
    return _alive.setdefault(digest_json([*loading, fresh.identity]), fresh)


def release_idle(keep: LazyPool | None = None) -> None:
    for pool in list(_alive.values()):
        if pool is not keep:
            pool.close(only_if_idle=True)


def close_all() -> None:
    for pool in list(_alive.values()):
        pool.close()
