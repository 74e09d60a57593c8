"""Whole jobs, as functions that return results."""
