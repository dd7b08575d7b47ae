"""The training thread: its loop, its commands and the live state of the run."""
