"""The learning algorithms. Higher layers use `base`, `specs` and `registry`, which load no torch."""
