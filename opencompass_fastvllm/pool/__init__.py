"""Schedules samples across vLLM replicas, and recovers them when a replica crashes."""
