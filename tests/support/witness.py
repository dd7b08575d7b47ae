"""Notes which copy of thrust-rl a process has loaded, in the file `loaded` of its working directory.

As a program, it runs a module or a script: `witness.py thrust_rl simulator ...`. As an environment,
`witness.py:cartpole` does the same for the processes that build it.
"""

import atexit
import json
import os
import runpy
import sys
from pathlib import Path


def note(role):
    files = {name: each.__file__ for name, each in list(sys.modules.items()) if name.startswith("thrust_rl")}
    with Path("loaded").open("a") as file:
        file.write(json.dumps({"role": role, "pid": os.getpid(), "files": files}) + "\n")


def cartpole():
    import gymnasium

    note("environment")
    return gymnasium.make("CartPole-v1")


def pendulum():
    import gymnasium

    note("environment")
    return gymnasium.make("Pendulum-v1")


if __name__ == "__main__":
    atexit.register(note, "command")
    del sys.argv[0]
    run = runpy.run_path if sys.argv[0].endswith(".py") else runpy.run_module
    run(sys.argv[0], run_name="__main__")
