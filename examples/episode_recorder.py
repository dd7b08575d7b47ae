"""PPO that also writes each episode to the run directory, as episodes/<policy>-000000.npz and so on.

thrust-rl train CartPole-v1 --algo examples/episode_recorder.py:Recorder --set window.mode=episodes
"""

from collections import defaultdict

import numpy as np

from thrust_rl import UsageError
from thrust_rl.algorithms import PPO, Fragment, Setup
from thrust_rl_core.files import replacing
from thrust_rl_core.fragment import stitch


class Recorder(PPO):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        if setup.config.window.mode != "episodes":
            raise UsageError("the recorder needs whole episodes. Use --set window.mode=episodes.")
        self.folder, self.prefix = setup.run_dir / "episodes", setup.policy_id
        self.writes = setup.group.leads  # in a group, every learner receives every episode
        self.count = 1 + max(
            (int(file.stem[-6:]) for file in self.folder.glob(f"{self.prefix}-*.npz")), default=-1
        )
        self.parts: defaultdict[tuple[str, int, str], list[Fragment]] = defaultdict(list)

    def receive(self, fragment: Fragment, sender: str) -> None:
        super().receive(fragment, sender)
        for part in fragment.split() if self.writes else ():
            segment = part.segments[0]
            # A very large episode comes in several parts.
            parts = self.parts[sender, segment.copy, segment.agent_id]
            parts[:] = [*parts, part] if segment.first_step else [part]
            if part.ends_episode:
                self.write(stitch(parts))
                parts.clear()

    def write(self, episode: Fragment) -> None:
        arrays = episode.columns | {
            f"observation_{index}": leaf for index, leaf in enumerate(episode.observations)
        }
        self.folder.mkdir(exist_ok=True)
        with (
            replacing(self.folder / f"{self.prefix}-{self.count:06d}.npz") as partial,
            partial.open("wb") as file,
        ):
            np.savez_compressed(file, **arrays)
        self.count += 1
