"""The rules for which simulators may join and which steps are valid. They do no I/O."""
