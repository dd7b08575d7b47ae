"""The data that a run names, with its rewards recomputed where the run asks for that."""

import math
import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from thrust_rl_core import run_files
from thrust_rl_core.config import Config
from thrust_rl_core.errors import ThrustError, UsageError, printable
from thrust_rl_core.fragment import Fragment
from thrust_rl_core.spaces.columns import INFO, checked_reward
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_core.user_code import importing
from thrust_rl_learner.buffers.experience import PriorEpisode
from thrust_rl_learner.data.dataset import Dataset
from thrust_rl_learner.data.earlier_run import open_run
from thrust_rl_learner.data.npz import open_npz


def open_dataset(name: str, policy: str | None = None) -> Dataset:
    """Open an `.npz`, a run directory, or a Minari dataset by its folder or by its id on this host."""
    path = Path(name).expanduser()
    by_id = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets"), name).expanduser()
    try:
        folders = (path / "data", path, by_id / "data")
        minari = next((each for each in folders if (each / "metadata.json").is_file()), None)
        if path.is_file():
            dataset = open_npz(name, path)
        elif (path / run_files.RECORD).is_file():
            dataset = open_run(name, path, policy)
        elif minari:
            dataset = _open_minari(name, minari)
        else:
            problem = "it holds no data" if path.exists() else "there is no such file or folder"
            raise UsageError(
                problem, "Name a folder from `record`, a Minari dataset, an .npz or a run directory."
            )
        if dataset.steps < 1:
            raise UsageError("it has no steps", "Leave it out.")
    except (ThrustError, OSError) as error:
        problem, remedy = getattr(error, "problem", str(error)), getattr(error, "remedy", "")
        raise UsageError(
            f"cannot use {name}: {printable(problem)}", remedy or "Mend it, or leave it out."
        ) from error
    return dataset


def _open_minari(name: str, folder: Path) -> Dataset:
    try:
        from thrust_rl_learner.data.minari_files import open_minari
    except ModuleNotFoundError as error:
        remedy = "Install it: pip install 'thrust-rl[data]'"
        raise UsageError("Minari's datasets need an extra", remedy) from error
    return open_minari(name, folder)


class PriorData:
    """The datasets of the setting `data`, as one policy's algorithm takes them."""

    def __init__(self, config: Config, policy: str | None = None) -> None:
        if config.reward and not config.data:
            raise UsageError(
                "the setting reward recomputes the rewards of --data, and there is none",
                "Give --data. The rewards of new steps are the environment's own.",
            )
        self._config = config
        self._reward = importing.find(config.reward) if config.reward else None
        self._datasets = [open_dataset(name, policy) for name in config.data]
        self.steps = sum(dataset.steps for dataset in self._datasets)
        for dataset in self._datasets:
            if not (dataset.has_rewards or self._reward):
                raise UsageError(f"{dataset.name} has no rewards", "Add them, or compute them with --reward.")

    def episodes(self, spaces: Spaces, info_keys: Collection[str] = ()) -> Iterator[PriorEpisode]:
        for dataset in self._datasets:
            for episode in dataset.episodes(spaces):
                rewarded = self._with_new_rewards(episode, spaces).without_info(info_keys)
                rewarded = rewarded.with_clipped_rewards(self._config.clip_rewards)
                # Whoever acted under other rewards is no example to follow.
                was_rescored = self._reward and dataset.has_rewards
                yield PriorEpisode(rewarded, dataset.is_demonstration and not was_rescored)

    def _with_new_rewards(self, episode: Fragment, spaces: Spaces) -> Fragment:
        if self._reward is None:
            return episode
        name, actions = str(self._config.reward), spaces.action.for_environment(episode.columns["action"])
        observations = [spaces.observation.join(leaves) for leaves in zip(*episode.observations, strict=True)]
        with importing.user_code(name):
            rewards = [
                self._reward(now, spaces.action.member(actions, step), then, _info(episode, step))
                for step, (now, then) in enumerate(pairwise(observations))
            ]
            return episode.with_rewards([checked_reward(each, name) for each in rewards])


def _info(episode: Fragment, step: int) -> dict[str, Any]:
    """Rebuild a step's `info`. The key `a.b` is there both as it is written, and as `b` inside `a`."""
    info: dict[str, Any] = {}
    for name, column in episode.columns.items():
        if name.startswith(INFO) and not math.isnan(value := float(column[step])):
            key, inner = name.removeprefix(INFO), info
            info[key] = value
            *outer, last = key.split(".")
            with suppress(TypeError, AttributeError):  # `a` may be a number as well
                for part in outer:
                    inner = inner.setdefault(part, {})
                inner[last] = value
    return info
