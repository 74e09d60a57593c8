"""Reads one output: its thinking, its stop strings and its loops."""
