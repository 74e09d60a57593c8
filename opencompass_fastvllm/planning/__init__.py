"""Estimates of memory and time, from a model's config and a GPU's data sheet."""
