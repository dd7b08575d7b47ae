"""Changes of the task in mid-run, and what they mean for steps and scores."""
