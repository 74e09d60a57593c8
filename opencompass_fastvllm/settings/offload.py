"""Our argument that keeps a preempted sample's KV in host memory. See docs/speed.md.

A user's own `kv_transfer_config` may name a lossy store, so it turns KV packing off and decides
whether a run resumes. This one copies bytes, so it does neither.
"""

from collections.abc import Mapping
from typing import Any

OFFLOAD_KV = "offload_kv_gib"
# Earlier versions ignore `store_trigger` without a word, and offload prompts alone.
OFFLOADING_VLLM = "0.36.0"
CONNECTOR_KWARGS = ("kv_offloading_size", "kv_transfer_config")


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
