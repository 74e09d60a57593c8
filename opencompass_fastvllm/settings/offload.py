"""Our argument that keeps a preempted sample's KV in host memory. See docs/speed.md.

A user's own `kv_transfer_config` may name a lossy store, so it turns KV packing off and decides
whether a run resumes. This one copies bytes, so it does neither.
"""

import shutil
from collections.abc import Mapping
from typing import Any

from opencompass_fastvllm.errors import ConfigError

OFFLOAD_KV = "offload_kv_gib"
# Earlier versions ignore `store_trigger` without a word, and offload prompts alone.
OFFLOADING_VLLM = "0.36.0"
CONNECTOR_KWARGS = ("kv_offloading_size", "kv_transfer_config")


def check_room_to_offload(kwargs: Mapping[str, Any], replicas: int) -> None:
    """Refuse more than this machine's /dev/shm holds, which vLLM does only after loading weights.

    The whole size counts, since our own engines may already hold their part of it.
    """
    gib = kwargs.get(OFFLOAD_KV)
    if gib and gib * replicas > (size := shutil.disk_usage("/dev/shm").total / 2**30):
        raise ConfigError(
            f"model_kwargs {OFFLOAD_KV}={gib} is for each replica, so this run needs "
            f"{gib * replicas} GiB of /dev/shm, which holds {size:.2f} GiB. Lower or remove it, or "
            "enlarge /dev/shm (in Docker, with --shm-size)."
        )


def with_connector(kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Return the engine's arguments, with ours replaced by the connector that vLLM knows."""
    arguments = dict(kwargs)
    if gib := arguments.pop(OFFLOAD_KV, None):
        arguments["kv_transfer_config"] = {
            "kv_connector": "OffloadingConnector",
            "kv_role": "kv_both",
            "kv_connector_extra_config": {
                "cpu_bytes_to_use": gib << 30,
                "store_trigger": "on_preemption",
            },
        }
    return arguments
