"""Finds, checks and fingerprints a model's files."""
