"""The files in which a run keeps its steps."""
