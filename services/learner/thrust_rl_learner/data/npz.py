"""Tables of steps in NumPy's `.npz` files, under the keys that D4RL and most scripts use."""

import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from thrust_rl_core.arrays import Array
from thrust_rl_core.errors import FormatError, UsageError
from thrust_rl_core.fragment import Fragment
from thrust_rl_core.spaces.leaves import Leaf, nested
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_learner.data.dataset import Dataset, consecutive, make_episode, reading
from thrust_rl_learner.runtime.ram import ram_limit

KEYS = {
    "observations": ("observations", "observation", "obs"),
    "next_observations": ("next_observations", "next_observation", "next_obs"),
    "action": ("actions", "action", "acts"),
    "reward": ("rewards", "reward", "rews"),
    "terminated": ("terminals", "terminations", "terminated", "terminal"),
    "truncated": ("timeouts", "truncations", "truncated"),
    "done": ("dones", "done"),
    "start": ("episode_starts",),
    "infos": ("infos", "info"),
}
_OUR_KEY = {theirs: ours for ours, names in KEYS.items() for theirs in names}


def open_npz(name: str, path: Path) -> Dataset:
    with reading(), zipfile.ZipFile(path) as file:
        size = sum(member.file_size for member in file.infolist())
    if size > ram_limit() // 4:
        raise UsageError(
            f"it unpacks to {size / 1e9:,.1f} GB, which is over a quarter of the memory",
            "Split it into several files, and give each.",
        )
    arrays = _load(path, "action", "reward")
    steps = _count_actions(arrays)
    return Dataset(name, steps, lambda spaces: _episodes(path, spaces), has_rewards="reward" in arrays)


def _load(path: Path, *wanted: str) -> dict[str, Array]:
    """Read arrays under our own keys. The parts of a Dict or a Tuple are named like `observations/goal`."""
    arrays = {}
    with reading(), np.load(path, allow_pickle=False) as file:
        for key in file.files:
            first, slash, rest = key.partition("/")
            if (ours := _OUR_KEY.get(first)) not in wanted:
                continue
            try:
                arrays[f"{ours}{slash}{rest}"] = np.atleast_1d(file[key])
            except ValueError as error:
                if "allow_pickle" not in str(error):
                    raise
                if ours != "infos":
                    raise FormatError(f"its {key} are Python objects, which could run code") from error
    return arrays


def _required(arrays: Mapping[str, Array], key: str) -> Array:
    if key not in arrays:
        first, slash, rest = key.partition("/")
        raise FormatError(f"it has no array named {KEYS[first][0]}{slash}{rest}")
    return arrays[key]


def _count_actions(arrays: Mapping[str, Array]) -> int:
    return len(_required(arrays, next((key for key in arrays if key.startswith("action/")), "action")))


def _suffix(leaf: Leaf) -> str:
    return "".join(f"/{key}" for key in leaf.path)


def _episodes(path: Path, spaces: Spaces) -> Iterator[Fragment]:
    arrays = _load(path, *KEYS)
    count = _count_actions(arrays)
    for key, values in arrays.items():
        if len(values) != count and not key.startswith(("observations", "infos")):
            raise FormatError(f"it has {count} actions, but {len(values)} rows of {key}")
    columns = _columns(arrays, count)
    ends = columns["terminated"] | columns["truncated"]
    infos = {key.removeprefix("infos/"): each for key, each in arrays.items() if key.startswith("infos/")}
    actions = [(leaf.path, _required(arrays, f"action{_suffix(leaf)}")) for leaf in spaces.action.leaves]
    paths = [_suffix(leaf) for leaf in spaces.observation.leaves]
    observations = [_required(arrays, f"observations{path}") for path in paths]
    for rows, leaves in _with_final_observations(arrays, paths, observations, ends):
        if len(leaves[0]) == rows.stop - rows.start:  # the last step's outcome was not saved
            if columns["terminated"][rows][-1]:  # but it does not matter
                leaves = [np.concatenate([leaf, leaf[-1:]]) for leaf in leaves]
            else:
                rows = slice(rows.start, rows.stop - 1)
        if rows.stop > rows.start:
            own = {name: column[rows] for name, column in columns.items()}
            own["action"] = nested([(path, values[rows]) for path, values in actions])
            yield make_episode(spaces, leaves, own, {key: each[rows] for key, each in infos.items()})


def _columns(arrays: Mapping[str, Array], count: int) -> dict[str, Array]:
    def flags(key: str) -> Array:
        values = arrays.get(key, np.zeros(count, bool))
        if values.size != count or not np.isin(values, (0, 1)).all():
            raise FormatError(f"its {KEYS[key][0]} are not one 0 or 1 for each step")
        return values.astype(bool).ravel()

    terminated = flags("terminated") if "terminated" in arrays else flags("done") & ~flags("truncated")
    ends = flags("truncated") | flags("done") | np.append(flags("start")[1:], False)
    rewards = arrays.get("reward", np.zeros(count))
    return {"reward": rewards, "terminated": terminated, "truncated": ends & ~terminated}


def _with_final_observations(
    arrays: Mapping[str, Array], paths: list[str], observations: list[Array], ends: Array
) -> Iterator[tuple[slice, list[Array]]]:
    """Yield each episode's rows and its observations, with the final one if the file has it."""
    episodes = list(consecutive([], [], ends))
    extra = len(observations[0]) - len(ends)
    if extra not in (0, 1, len(episodes)) or any(len(leaf) != len(observations[0]) for leaf in observations):
        raise FormatError(f"it has {len(ends)} actions, but {len(observations[0])} observations")
    if not extra and any(key.startswith("next_observations") for key in arrays):
        following = [_required(arrays, f"next_observations{path}") for path in paths]
        if any(now.size != then.size for now, then in zip(observations, following, strict=True)):
            raise FormatError("its observations and next_observations differ in size")
        following = [then.reshape(now.shape) for now, then in zip(observations, following, strict=True)]
        pairs = list(zip(observations, following, strict=True))
        for rows in consecutive(observations, following, ends):
            yield rows, [np.concatenate([now[rows], then[rows][-1:]]) for now, then in pairs]
        return
    for index, rows in enumerate(episodes):
        before = index if extra == len(episodes) else 0
        has_final = extra == len(episodes) or (extra and rows is episodes[-1])
        yield rows, [leaf[rows.start + before : rows.stop + before + has_final] for leaf in observations]
