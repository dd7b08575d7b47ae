"""Plots, videos and the progress bar."""
