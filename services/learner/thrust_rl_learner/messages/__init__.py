"""All that passes between the network thread and the training thread."""
