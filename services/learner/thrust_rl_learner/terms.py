"""The terms on which a simulator is welcomed."""

from thrust_rl_core.config import Config
from thrust_rl_core.v1.learner_pb2 import WINDOW_MODE_CONTINUOUS, WINDOW_MODE_EPISODES, Join, Welcome, Window
from thrust_rl_learner.view import Generation

# More copies make each vector step cheaper, but shorten segments and delay the first finished episodes.
TOTAL_COPIES = 64
FEWEST_COPIES, MOST_COPIES = 8, 32
TOTAL_COPIES_FOR_EPISODES = 4  # all of their episodes may end at once, and no lag limit applies


def choose_copies(config: Config, algo: str, join: Join, fleet_size: int | None) -> int:
    """Decide how many copies a simulator steps. `fleet_size` is known only to `train`."""
    if join.copies or config.envs:
        return join.copies or config.envs or 1
    if algo != "a2c":
        return 1  # SAC's learner is slower than any one copy that is cheap
    if config.a2c.total_envs:
        return max(1, config.a2c.total_envs // (fleet_size or 1))
    if not join.copies_are_cheap:
        return 1
    if config.window.mode == "episodes":
        return max(1, TOTAL_COPIES_FOR_EPISODES // (fleet_size or TOTAL_COPIES_FOR_EPISODES))
    return min(MOST_COPIES, max(FEWEST_COPIES, TOTAL_COPIES // fleet_size)) if fleet_size else FEWEST_COPIES


def welcome(config: Config, run_id: str, generation: Generation, seed: int, copies: int) -> Welcome:
    return Welcome(
        run_id=run_id,
        generation=generation.number,
        seed=seed,
        window=Window(
            mode=WINDOW_MODE_EPISODES if config.window.mode == "episodes" else WINDOW_MODE_CONTINUOUS
        ),
        copies=copies,
        lock_step=generation.flow.lock_step,
    )
