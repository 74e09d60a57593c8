"""Analyses one output as it is generated: its thinking, stop strings and loops."""
