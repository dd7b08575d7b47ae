"""The torch modules that `autograd` trains, and their optimiser. `initial` is free of torch."""
