"""The terms on which a simulator is welcomed."""

import re

from thrust_rl_core import DEFAULT_POLICY, PROTOCOL_VERSION
from thrust_rl_core.config import Config
from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.errors import FormatError, UsageError
from thrust_rl_core.limits import MAX_AGENTS, MAX_COPIES
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_core.v1.learner_pb2 import (
    WINDOW_MODE_CONTINUOUS,
    WINDOW_MODE_EPISODES,
    Join,
    Role,
    Welcome,
    Window,
)
from thrust_rl_learner.admission.policy_specs import Agents
from thrust_rl_learner.messages.view import Generation

MAX_NAME = 200

# More copies make each vector step cheaper, but shorten segments and delay the first finished episodes.
# For each algorithm: the copies of a whole fleet, and the fewest and the most for one simulator.
COPIES = {"a2c": (64, 8, 32), "ppo": (8, 4, 8)}
TOTAL_COPIES_FOR_EPISODES = 4  # all of their episodes may end at once, and no lag limit applies


def read_join(join: Join) -> tuple[Agents, EnvironmentSpec]:
    if join.protocol_version != PROTOCOL_VERSION:
        raise UsageError(
            f"it speaks protocol {join.protocol_version}, and this learner {PROTOCOL_VERSION}. "
            "Install the same thrust-rl on both."
        )
    if not re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", join.simulator_id):
        raise FormatError("a simulator's id is 1 to 64 letters, digits, dots, dashes and underscores")
    if join.copies > MAX_COPIES:
        raise UsageError(f"it has {join.copies} copies, and the limit is {MAX_COPIES}. Lower --envs.")
    if join.agents:
        if len(join.agents) > MAX_AGENTS or not all(0 < len(name) <= MAX_NAME for name in join.agents):
            raise UsageError(f"it may have {MAX_AGENTS} agents, with names of 1 to {MAX_NAME} characters.")
        agents = {name: Spaces(spaces) for name, spaces in join.agents.items()}
    elif list(join.spaces) in ([DEFAULT_POLICY], [""]):
        agents = {"": Spaces(next(iter(join.spaces.values())))}
    else:
        raise UsageError(f'a Join gives the spaces of one policy, "{DEFAULT_POLICY}", or else its agents.')
    return agents, EnvironmentSpec.from_message(join.environment)


def choose_copies(config: Config, algo: str, join: Join, fleet_size: int | None) -> int:
    """Decide how many copies a simulator steps. `fleet_size` is known only to `train`."""
    if join.copies or config.envs:
        return join.copies or config.envs or 1
    if algo not in COPIES:
        return 1  # SAC's learner is slower than any one copy that is cheap
    if wanted := getattr(config, algo).total_envs:
        return max(1, int(wanted) // (fleet_size or 1))
    if not join.copies_are_cheap:
        return 1
    if config.window.holds_steps:
        return max(1, TOTAL_COPIES_FOR_EPISODES // (fleet_size or TOTAL_COPIES_FOR_EPISODES))
    total, fewest, most = COPIES[algo]
    return min(most, max(fewest, total // fleet_size)) if fleet_size else fewest


def make_welcome(config: Config, run_id: str, generation: Generation, seed: int, copies: int) -> Welcome:
    window = config.window
    return Welcome(
        run_id=run_id,
        generation=generation.number,
        seed=seed,
        window=Window(
            mode=WINDOW_MODE_EPISODES if window.mode == "episodes" else WINDOW_MODE_CONTINUOUS,
            length=window.length,
            interval=window.interval or window.length,
        ),
        copies=copies,
        lock_step=generation.flow.lock_step,
        roles=[Role(pattern=pattern, policy_id=policy) for pattern, policy in generation.policy_specs.roles],
        info_keys=config.info_keys,
        past_opponent_share=config.self_play.past_share * config.self_play.enabled,
    )
