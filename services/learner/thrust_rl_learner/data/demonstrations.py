"""The episodes that a clone is fitted to and tested on, and its error on them."""

import logging
from collections.abc import Sequence

import numpy as np

from thrust_rl_core.fragment import Fragment
from thrust_rl_core.policy.inference import Policy
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_learner.data.dataset import Dataset
from thrust_rl_learner.runtime.ram import ram_limit

logger = logging.getLogger(__name__)

HELD_OUT_SHARE = 0.1
STEPS_AT_ONCE = 256


def split_episodes(
    datasets: Sequence[Dataset], spaces: Spaces, seed: int
) -> tuple[list[Fragment], list[Fragment]]:
    """Return the episodes to train on and those held out. Data that is too large for memory is sampled."""
    steps = sum(dataset.steps for dataset in datasets)
    step_bytes = spaces.observation.byte_size + 8 * spaces.action.size + spaces.action.mask_width + 64
    share = ram_limit() / 8 / (steps * step_bytes)
    episodes, kept, seen = [], 0, 0
    for episode in (episode for dataset in datasets for episode in dataset.episodes(spaces)):
        if kept <= share * seen:
            episodes.append(episode.without_info())
            kept += len(episode)
        seen += len(episode)
    if kept < seen:
        logger.warning("using a sample of %s of the %s steps, as memory allows.", f"{kept:,}", f"{seen:,}")
    shuffled = [episodes[index] for index in np.random.default_rng(seed).permutation(len(episodes))]
    held_out = min(len(episodes) - 1, max(1, round(HELD_OUT_SHARE * len(episodes))))
    return shuffled[held_out:], shuffled[:held_out]


def action_error(policy: Policy, episodes: Sequence[Fragment]) -> float | None:
    """Return the share of wrong choices, or for a Box the root mean square error, scaled to [-1, 1]."""
    space, errors = policy.spaces.action, []
    for episode in episodes:
        for start in range(0, len(episode), STEPS_AT_ONCE):
            part = episode.steps(start, min(start + STEPS_AT_ONCE, len(episode)))
            observations = [leaf[:-1] for leaf in part.observations]
            chosen, _ = policy.decide(observations, "greedy", part.columns.get("action_mask"))
            ours, theirs = (space.to_unit(space.clipped(each)) for each in (chosen, part.columns["action"]))
            is_wrong = (ours != theirs)[:, : space.reals.start].any(1)
            errors.append(np.square(ours - theirs).mean(1) if space.continuous else is_wrong)
    if not errors:
        return None
    mean = float(np.concatenate(errors).mean())
    return mean**0.5 if space.continuous else mean
