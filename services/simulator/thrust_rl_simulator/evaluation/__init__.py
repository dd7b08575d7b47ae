"""Episodes that are played to measure a policy or check an environment, and not trained on."""
