"""Many checkpoints, one table."""
