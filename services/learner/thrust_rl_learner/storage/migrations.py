"""Turns what earlier releases stored into today's layout, so that no reader need know another."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from thrust_rl_core.archive import Header, Tensors
from thrust_rl_core.config.loading import merged
from thrust_rl_learner.buffers.step_store import NO_ROW

Settings = dict[str, Any]

# What a run did, if its settings lack one of these.
_SETTINGS_WHEN_ABSENT = {
    "observations": {"scale": False, "encoder": "none"},
    "sac": {"scale_rewards": False, "variant": "classic"},
}
_REMOVED_SETTINGS = ("compile_after", "bfloat16")
_KEEPERS_STEPS = re.compile("^([^/]+)/keeper/(replay|queue)/")
_TALLY_WHEN_ABSENT = {"eval_steps": 0, "lengths": [], "rewards": {}, "info": {}, "final_info": {}}
_COUNTS_WHEN_ABSENT = {"rate_is_fixed": False, "backlog": 0, "steps_before_change": 0}
# Each of these is by a key that tells whose values they are: a replay algorithm's, or A2C's and PPO's.
_VALUES_WHEN_ABSENT: dict[str, dict[str, Any]] = {
    "steps_paid": {"pretrained": 0, "warms_up_at_random": True},
    "return_scale_weight": {
        "least_scale": 0.01,
        "critic_only_steps": 0,
        "random": np.random.default_rng(0).bit_generator.state,
    },
}


def upgraded_settings(stored: Mapping[str, Any]) -> Settings:
    """Return the settings of a run or a study under today's names, with the meaning that they had."""
    settings = {name: value for name, value in stored.items() if name not in _REMOVED_SETTINGS}
    if isinstance(algo := settings.get("algo"), str):
        settings["algo"] = re.sub(r"^thrust_rl_learner\.algorithms\.\w+:", "thrust_rl.algorithms:", algo)
    return merged(_SETTINGS_WHEN_ABSENT, settings)


def as_first_named(given: Settings) -> Settings:
    """Return given settings as the first release had them, since their digest names a run's folder."""
    module, _, name = (given.get("algo") or "").partition(":")
    if module == "thrust_rl.algorithms":
        given = given | {"algo": f"thrust_rl_learner.algorithms.{name.lower()}:{name}"}
    if "scale_rewards" in (sac := given.get("sac", {})) and sac["variant"] == "classic":
        given = given | {"sac": {key: value for key, value in sac.items() if key != "variant"}}
    return given


def upgraded_checkpoint(header: Header, tensors: Tensors) -> tuple[Header, Tensors]:
    """Fill in what a checkpoint of format 1 may lack, and give a population's steps to its first member."""
    if header["format"] > 1:
        return header, tensors
    tally = _TALLY_WHEN_ABSENT | {"sequences": {}} | header["tally"]
    policies = {
        name: saved
        | {"counts": _COUNTS_WHEN_ABSENT | saved.get("counts", tally), "values": _values(saved["values"])}
        for name, saved in header["policies"].items()
    }
    header = {"code_digests": [], "run_id": ""} | header | {"tally": tally, "policies": policies}
    tensors = {_KEEPERS_STEPS.sub(r"\1/member-0/\2/", name): each for name, each in tensors.items()}
    for prefix in [name.removesuffix("reward") for name in tensors if name.endswith("/replay/reward")]:
        if f"{prefix}next_observation/0" in tensors:  # without links, each step is a trajectory of its own
            lacking = {"next": NO_ROW, "policy_version": 0, "truncated": False, "log_prob": np.float32(0)}
            count = len(tensors[f"{prefix}reward"])
            tensors = {prefix + name: np.full(count, value) for name, value in lacking.items()} | tensors
    return header, tensors


def _values(saved: Any) -> Any:
    """Fill in the values of each built-in algorithm, which may be inside a population's or a user's."""
    if isinstance(saved, list):
        return [_values(each) for each in saved]
    if not isinstance(saved, dict):
        return saved
    absent = next((each for key, each in _VALUES_WHEN_ABSENT.items() if key in saved), {})
    return absent | {name: _values(each) for name, each in saved.items()}
