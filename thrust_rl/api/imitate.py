"""Cloning recorded behaviour into a snapshot."""

from pathlib import Path
from typing import Any

import numpy as np

from thrust_rl.api.messages import Json, Source
from thrust_rl.api.settings import configured
from thrust_rl.api.sources import pool_for
from thrust_rl.display.progress import counting
from thrust_rl_core import DEFAULT_POLICY, archive
from thrust_rl_core.config import Config
from thrust_rl_core.errors import FormatError, UsageError
from thrust_rl_core.files import write_for_user
from thrust_rl_core.fragment import concatenate
from thrust_rl_core.policy.inference import Policy
from thrust_rl_core.policy.snapshot import Snapshot
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_learner.algorithms.base import Setup
from thrust_rl_learner.data.dataset import Dataset
from thrust_rl_learner.data.demonstrations import action_error, split_episodes
from thrust_rl_learner.data.prior import open_dataset
from thrust_rl_learner.runtime.devices import choose_device
from thrust_rl_learner.runtime.group import Group
from thrust_rl_learner.runtime.process import set_torch_threads, tuned_process
from thrust_rl_simulator.evaluation.tasks import agent_spaces

UPDATES = 4000


def imitate(
    data: Any,
    out: Source,
    *,
    updates: int = UPDATES,
    progress: bool = True,
    config: Source | None = None,
    **settings: Any,
) -> Json:
    """Return what `thrust-rl imitate --json` prints for a path, or a list. `settings` are config keys."""
    with configured({"data": data, **settings}, config) as loaded:
        return run_imitation(loaded, out, updates, progress)


def run_imitation(config: Config, out: Source, updates: int, progress: bool) -> Json:
    if updates < 1 or not config.data:
        raise UsageError("updates must be at least 1, and there must be data.")
    if config.memory.reach:
        raise UsageError(
            "imitate makes policies without memory", "Leave it out, or train with --data instead."
        )
    _check_target(Path(out).expanduser())
    seed, datasets = config.seed or 0, [open_dataset(name, DEFAULT_POLICY) for name in config.data]
    spaces = _spaces(datasets, config)
    trained_on, held_out = split_episodes(datasets, spaces, seed)
    from thrust_rl_learner.algorithms.cloning import Cloning  # only now, since torch takes seconds to load

    device = choose_device(config.device)
    setup = Setup(config, spaces, np.random.SeedSequence(seed), device, DEFAULT_POLICY, Path(), Group())
    with tuned_process(), counting("updates", updates, progress) as advance:
        set_torch_threads(config.threads)
        cloning = Cloning(setup, steps := concatenate(trained_on))
        for done in range(updates):
            cloning.update(done / updates)
            advance()
    recorded_in = (each.environment for each in datasets if each.environment.name)
    environment = config.environment or next(recorded_in, datasets[0].environment)
    masked = "action_mask" in steps.columns
    policy = Policy(Snapshot(0, cloning.actor(), spaces.to_json(), vars(environment), masked=masked))
    return {
        "path": str(write_for_user(out, policy.snapshot.data)),
        "episodes": len(trained_on),
        "steps": len(steps),
        "held_out_episodes": len(held_out),
        "metric": "root_mean_square" if spaces.action.continuous else "wrong_actions",
        "training_error": action_error(policy, trained_on),
        "held_out_error": action_error(policy, held_out),
    }


def _check_target(path: Path) -> None:
    """Refuse to write over anything but an earlier snapshot, such as the data itself."""
    try:
        is_free = not path.exists() or archive.peek(path)[0].get("kind") == "snapshot"
    except (FormatError, OSError):
        is_free = path.is_file() and not path.stat().st_size
    if not is_free:
        raise UsageError(f"{path} is something other than a policy", "Use another --out.")


def _spaces(datasets: list[Dataset], config: Config) -> Spaces:
    if stated := next((dataset.spaces for dataset in datasets if dataset.spaces), None):
        return stated
    if config.environment is None:
        raise UsageError(f"{datasets[0].name} does not state its spaces", "Name its environment with --env.")
    with pool_for(config, config.environment, ()) as pool:
        agents = pool.call(agent_spaces)
    if "" not in agents:
        raise UsageError("imitate needs an environment with one agent", "Give the spaces of one with --env.")
    return agents[""]
