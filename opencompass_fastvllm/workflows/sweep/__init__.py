"""Scores many checkpoints into one table."""
