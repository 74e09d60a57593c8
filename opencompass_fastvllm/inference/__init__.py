"""Runs one model: starts its replicas, and turns prompts into outputs."""
