"""Datasets in Minari's format, read and written through the Minari library."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import partial, reduce
from operator import getitem
from pathlib import Path
from typing import Any

import gymnasium as gym
import minari
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.errors import FormatError, ThrustError, UsageError, printable
from thrust_rl_core.files import remove_partial_files, replacing
from thrust_rl_core.fragment import Fragment
from thrust_rl_core.spaces.from_gymnasium import spaces_from
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_learner.data.dataset import Dataset, make_episode, reading

_ENVIRONMENT = "thrust_rl_environment"  # a key of the metadata, since ours need not be a registered one
_COLUMNS = {
    "action": "actions",
    "reward": "rewards",
    "terminated": "terminations",
    "truncated": "truncations",
}


def open_minari(name: str, folder: Path) -> Dataset:
    """Open the folder that holds a dataset's `metadata.json`."""
    with reading():
        storage = _storage(folder)
        metadata, spaces = storage.metadata, spaces_from(storage.observation_space, storage.action_space)
        environment = EnvironmentSpec(str(json.loads(metadata.get("env_spec") or "{}").get("id", "")))
        if _ENVIRONMENT in metadata:
            environment = EnvironmentSpec.checked(**metadata[_ENVIRONMENT])
        return Dataset(name, int(storage.total_steps), partial(_episodes, storage), spaces, environment)


def _storage(folder: Path) -> MinariStorage:
    # Without these, Minari would import and build whatever environment the file names.
    if not {"observation_space", "action_space"} <= MinariStorage.read_raw_metadata(folder).keys():
        raise FormatError("its metadata.json does not state its spaces")
    return MinariStorage.read(folder)


def _episodes(storage: MinariStorage, spaces: Spaces) -> Iterator[Fragment]:
    with reading():
        for episode in storage.get_episodes(range(storage.total_episodes)):
            leaves = [
                reduce(getitem, leaf.path, episode["observations"]) for leaf in spaces.observation.leaves
            ]
            columns = {ours: episode[theirs] for ours, theirs in _COLUMNS.items()}
            if len(columns["reward"]):
                yield make_episode(spaces, leaves, columns, dict(_flattened(episode["infos"] or {})))


def _flattened(infos: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in infos.items():
        yield from (
            _flattened(value, f"{prefix}{key}.") if isinstance(value, Mapping) else [(prefix + key, value)]
        )


class MinariWriter:
    """Adds episodes to a dataset, which it creates, or continues if its policy and environment are ours."""

    def __init__(self, out: Path, env: Any, environment: EnvironmentSpec, policy: str) -> None:
        self._out, folder = out, out / "data"
        ours = {"algorithm_name": policy, _ENVIRONMENT: vars(environment)}
        if (folder / "metadata.json").exists():
            self._storage = self._continued(
                folder, ours, spaces_from(env.observation_space, env.action_space)
            )
            return
        if out.exists() and not (out.is_dir() and not any(out.iterdir())):
            raise UsageError(f"{out} holds something other than a dataset", "Use another --out.")
        spec = getattr(env, "spec", None)
        is_stated = isinstance(spec, gym.envs.registration.EnvSpec) and isinstance(spec.entry_point, str)
        name = re.sub(r"[^\w-]+", "-", out.name, flags=re.ASCII)
        facts = {
            "dataset_id": name if re.search(r"-v\d+$", name) else f"{name}-v0",
            "minari_version": minari.__version__,
        }
        try:
            out.mkdir(parents=True, exist_ok=True)
            spaces = env.observation_space, env.action_space
            self._storage = MinariStorage.new(
                folder, *spaces, spec if is_stated else None, jpeg_encoding=False
            )
            self._storage.update_metadata(ours | facts)
        except OSError as error:
            raise ThrustError(f"cannot write {out}: {error.strerror}", "Use another --out.") from error

    def recorded(self) -> list[dict[str, Any]]:
        """Return the `seed`, `total_steps` and `rewards_sum` of each episode so far."""
        count = self._storage.total_episodes
        episodes = range(count)
        facts = self._storage.get_episode_metadata(episodes) if count else ()
        sums = self._storage.apply(lambda episode: float(episode["rewards"].sum()), episodes) if count else ()
        return [each | {"rewards_sum": total} for each, total in zip(facts, sums, strict=True)]

    def add(self, episode: Mapping[str, Any]) -> None:
        """Append an episode, given as the fields of Minari's `EpisodeBuffer`."""
        # Minari empties its metadata before it writes them anew, and a kill in between would lose them.
        self._storage.update_metadata = self._replace_metadata
        try:
            self._storage.update_episodes([EpisodeBuffer(**episode)])
        except OSError as error:
            raise ThrustError(f"cannot write {self._out}: {error}", "Check the disk.") from error

    def _replace_metadata(self, changes: Mapping[str, Any]) -> None:
        folder = self._storage.data_path
        with replacing(folder / "metadata.json") as file:
            file.write_text(json.dumps(MinariStorage.read_raw_metadata(folder) | dict(changes)))

    def _continued(self, folder: Path, ours: Mapping[str, Any], spaces: Spaces) -> MinariStorage:
        try:
            with reading():
                storage = _storage(folder)
        except FormatError as error:
            raise UsageError(f"cannot add to {self._out}: {error}", "Use another --out.") from error
        remove_partial_files(folder)
        theirs = storage.metadata
        other_spaces = spaces_from(storage.observation_space, storage.action_space).difference(spaces)
        if other_spaces or any(theirs.get(key) != value for key, value in ours.items()):
            policy = printable(str(theirs.get("algorithm_name")), 100)
            raise UsageError(
                f"{self._out} holds episodes of another policy ({policy}) or environment",
                "Use another --out.",
            )
        return storage
