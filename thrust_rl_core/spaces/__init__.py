"""Observations, actions and the other columns of experience, as arrays."""
