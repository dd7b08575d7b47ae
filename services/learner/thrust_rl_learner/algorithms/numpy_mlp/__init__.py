"""A2C, PPO and SAC for MLPs on one CPU, with gradients derived by hand in NumPy.

Torch takes seconds to load, and on small networks spends more on dispatch than on arithmetic. The torch
code is the reference, and tests check this code against it. It is frozen: new settings go to torch.
"""
