"""Grades one answer against one reference."""
