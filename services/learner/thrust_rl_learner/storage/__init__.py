"""The run directory: its record, checkpoints, best policy and metrics."""
