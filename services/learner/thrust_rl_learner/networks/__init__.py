"""The networks that the algorithms train, and their optimiser."""
