"""Population-based training. Only a run that sets `population` loads this."""
