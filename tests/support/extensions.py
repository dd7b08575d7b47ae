"""Algorithms and hooks as users write them."""

import json
from pathlib import Path

import numpy as np

from thrust_rl import Hook


def listener():
    from thrust_rl.algorithms import A2C  # a simulator that loads the hook must not load torch

    class Listener(A2C):
        """Writes down the windows that it receives."""

        wants_overlap = True

        def __init__(self, setup, fail=""):
            super().__init__(setup)
            self.file, self.fail = setup.run_dir / "heard", fail

        def receive(self, fragment, sender):
            with self.file.open("a") as file:
                print(json.dumps([sender, [segment[1:5] for segment in fragment.segments]]), file=file)
            super().receive(fragment.without_overlap(), sender)

        def update(self):
            if self.fail == "raises":
                raise KeyError("the gear slipped")
            if self.fail == "nan":
                losses = super().update()
                self.model_state.weights["actor.layers.0.bias"][:] = np.nan
                return losses
            return super().update()

    return Listener


def __getattr__(name):
    if name == "Listener":
        return listener()
    raise AttributeError(name)


class NotesRewards(Hook):
    """Writes the sum of each fragment's rewards to the file `rewards`, and keeps nothing back."""

    def keep_back(self, fragment):
        with Path("rewards").open("a") as file:
            print(fragment.columns["reward"].sum(), file=file)
        return False


class KeepsOddEpisodes(Hook):
    def __init__(self, file="kept"):
        self.file = Path(file).resolve()

    def keep_back(self, fragment):
        return fragment.segments[0].episode % 2 == 1

    def close(self):
        self.file.write_text(json.dumps([fragment.segments[0].episode for fragment in self.kept.take()]))
