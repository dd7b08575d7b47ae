"""The importing of the user's own code, and the detection of edits to it."""
