"""Torch modules, their optimiser and their named weights. Nothing here knows an algorithm."""
