"""What to ask: the built-in benchmarks, and users' question files."""
