"""The simulator: steps environments with a NumPy policy, and streams the steps to a learner."""
