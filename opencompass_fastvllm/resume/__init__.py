"""Compares what a run folder holds with what a config asks for, and keeps what still counts."""
