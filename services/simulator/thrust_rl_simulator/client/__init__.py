"""The simulator's side of the protocol."""
