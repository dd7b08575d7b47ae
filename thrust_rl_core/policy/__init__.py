"""Policy snapshots, and the code that runs or exports them."""
