"""The algorithms. `base` and `choice` are free of torch, so the server can start before it is loaded."""
