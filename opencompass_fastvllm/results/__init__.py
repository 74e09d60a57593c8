"""Loads a run or a file as results, and computes metrics from them."""
