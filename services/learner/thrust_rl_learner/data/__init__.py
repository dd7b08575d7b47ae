"""Steps from before a run: Minari datasets, `.npz` files and earlier runs."""
