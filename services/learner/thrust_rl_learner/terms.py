"""The terms on which a simulator is welcomed."""

from thrust_rl_core.config import Config
from thrust_rl_core.v1.learner_pb2 import (
    WINDOW_MODE_CONTINUOUS,
    WINDOW_MODE_EPISODES,
    Join,
    Role,
    Welcome,
    Window,
)
from thrust_rl_learner.view import Generation

# More copies make each vector step cheaper, but shorten segments and delay the first finished episodes.
# For each algorithm: the copies of a whole fleet, and the fewest and the most for one simulator.
COPIES = {"a2c": (64, 8, 32), "ppo": (8, 4, 8)}
TOTAL_COPIES_FOR_EPISODES = 4  # all of their episodes may end at once, and no lag limit applies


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


def welcome(config: Config, run_id: str, generation: Generation, seed: int, copies: int) -> Welcome:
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
        roles=[Role(pattern=pattern, policy_id=policy) for pattern, policy in generation.cast.roles],
        info_keys=config.info_keys,
        past_opponent_share=config.self_play.past_share * config.self_play.enabled,
    )
