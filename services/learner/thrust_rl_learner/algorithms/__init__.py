"""The algorithms. They leave the arithmetic to an engine, and load torch only if that needs it."""
