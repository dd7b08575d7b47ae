"""Logging to experiment trackers. Only a run that sets `track` loads this."""
