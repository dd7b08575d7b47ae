"""Choosing actions and recording steps, for simulators and for a learner that acts for them."""
