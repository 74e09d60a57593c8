"""A live run's telemetry, and what it shows on the terminal."""
