"""Engines for MLPs on one CPU, with gradients by hand in NumPy.

Torch takes seconds to load, and on small networks spends more on dispatch than on arithmetic.
Tests hold these to the results of `autograd`, which is the definition.
"""
