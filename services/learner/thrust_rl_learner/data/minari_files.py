"""Datasets in Minari's format, read and written through the Minari library."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import minari
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

from thrust_rl_core.config.loading import flattened
from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.errors import FormatError, ThrustError, UsageError, printable
from thrust_rl_core.files import remove_partial_files, replacing
from thrust_rl_core.fragment import Fragment
from thrust_rl_core.spaces.from_gymnasium import spaces_from
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_core.user_code.digest import was_edited
from thrust_rl_learner.data.dataset import Dataset, make_episode, reading

_DIGESTS = "thrust_rl_digests"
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
            leaves = [leaf.of(episode["observations"]) for leaf in spaces.observation.leaves]
            columns = {ours: episode[theirs] for ours, theirs in _COLUMNS.items()}
            if len(columns["reward"]):
                yield make_episode(spaces, leaves, columns, dict(flattened(episode["infos"] or {})))


class MinariWriter:
    """Adds episodes to a dataset, which it creates, or continues if its policy and environment are ours."""

    def __init__(
        self, out: Path, env: Any, environment: EnvironmentSpec, policy: str, digests: Mapping[str, str]
    ) -> None:
        self._out, self._folder = out, out / "data"
        origin = {"algorithm_name": policy, _ENVIRONMENT: vars(environment)}
        exists = (self._folder / "metadata.json").exists()
        with self._writing():
            self._storage = self._open(env, origin) if exists else self._create(env, origin)
            for what, digest in self._storage.metadata.get(_DIGESTS, {}).items():
                if was_edited(digest, digests.get(what, "")):
                    raise UsageError(
                        f"the {printable(what)} has changed since {out} was begun", "Use another --out."
                    )
            self._replace_metadata({_DIGESTS: digests})
            # Minari empties its metadata before it writes them anew, so a kill could lose them.
            self._storage.update_metadata = self._replace_metadata
            self._storage.update_episodes([])  # which counts an episode that a kill left out of the totals
            self._replace_metadata({"total_steps": sum(int(each["total_steps"]) for each in self.recorded())})

    def recorded(self) -> list[dict[str, Any]]:
        """Return the `seed`, `total_steps` and `total_reward` of each episode so far."""
        episodes = range(self._storage.total_episodes)
        totals = self._storage.apply(lambda episode: float(episode["rewards"].sum()), episodes)
        facts = self._storage.get_episode_metadata(episodes)
        return [each | {"total_reward": total} for each, total in zip(facts, totals, strict=True)]

    def add(self, episode: Mapping[str, Any]) -> None:
        """Append an episode, given as the fields of Minari's `EpisodeBuffer`."""
        with self._writing():
            self._storage.update_episodes([EpisodeBuffer(**episode)])

    def _create(self, env: Any, origin: dict[str, Any]) -> MinariStorage:
        out, spec = self._out, env.spec
        if out.exists() and (not out.is_dir() or any(out.iterdir())):
            raise UsageError(f"{out} holds something other than a dataset", "Use another --out.")
        out.mkdir(parents=True, exist_ok=True)
        storage = MinariStorage.new(
            self._folder, env.observation_space, env.action_space, spec, jpeg_encoding=False
        )
        name = re.sub(r"[^\w-]+", "-", out.name, flags=re.ASCII)
        name += "" if re.search(r"-v\d+$", name) else "-v0"
        storage.update_metadata(origin | {"dataset_id": name, "minari_version": minari.__version__})
        return storage

    def _open(self, env: Any, origin: dict[str, Any]) -> MinariStorage:
        try:
            with reading():
                storage = _storage(self._folder)
        except FormatError as error:
            raise UsageError(f"cannot add to {self._out}: {error}", "Use another --out.") from error
        theirs, ours = (spaces_from(each.observation_space, each.action_space) for each in (storage, env))
        if theirs.difference(ours) or any(storage.metadata.get(key) != each for key, each in origin.items()):
            policy = printable(str(storage.metadata.get("algorithm_name")), 100)
            raise UsageError(
                f"{self._out} holds episodes of another policy ({policy}) or environment",
                "Use another --out.",
            )
        remove_partial_files(self._folder)
        return storage

    def _replace_metadata(self, changes: Mapping[str, Any]) -> None:
        with replacing(self._folder / "metadata.json") as file:
            file.write_text(json.dumps(MinariStorage.read_raw_metadata(self._folder) | dict(changes)))

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ThrustError(
                f"cannot write {self._out}: {error}", "Check the disk, or use another --out."
            ) from error
