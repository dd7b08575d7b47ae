"""The starting, watching and restarting of simulator processes."""
