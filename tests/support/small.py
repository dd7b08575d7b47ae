"""Each algorithm, small enough to update in a moment."""

import linecache

from support.data import make_algorithm, make_fragment, make_spaces
from thrust_rl_core import run_files
from thrust_rl_core.config import Config
from thrust_rl_learner.algorithms.registry import AlgorithmFactory
from thrust_rl_learner.runtime.group import Group
from thrust_rl_learner.storage.migrations import upgraded_settings
from thrust_rl_learner.storage.run import Run
from thrust_rl_learner.storage.run_writer import RunWriter
from thrust_rl_learner.training.training_state import TrainingState
from thrust_rl_simulator.evaluation.goal_reward import GoalReward
from thrust_rl_simulator.settings import Settings

SPACES = make_spaces("box")
ON_POLICY, REPLAY = ("a2c", "ppo"), ("sac", "xqc", "dqn")
SETTINGS = {
    "a2c": {"batch_size": 16},
    "ppo": {"batch_size": 16, "minibatch_size": 8},
} | {name: {"batch_size": 8, "warmup_steps": 14, "replay_size": 40} for name in REPLAY}


def spaces_for(name):
    return make_spaces("multi") if name == "dqn" else SPACES


def build(name, **settings):
    return make_algorithm(name, spaces_for(name), **{"hidden": [8, 8]} | SETTINGS[name] | settings)


def train(algorithm, seeds, spaces=SPACES):
    for seed in seeds:
        algorithm.receive(make_fragment(spaces, seed=seed), "one")
        while not algorithm.steps_wanted():
            assert algorithm.update()
    return algorithm


TINY_DQN = {"algo": "dqn", "dqn": {"hidden": [16], "value_bins": 8, "batch_size": 16, "warmup_steps": 50}}


def replay_of(run, checkpoint=None, policy="default"):
    """Return the arrays of the replay that a run would resume with, less any steps after its checkpoint."""
    config = Config.model_validate(upgraded_settings(run_files.read_json(run / run_files.CONFIG)))
    held = Run(run.resolve(), config, run_files.read_record(run))
    writer, reward = RunWriter(held, Group()), None
    if config.hindsight.enabled:
        reward = GoalReward(Settings.of(config), lambda: held.record.env_changes)
    _, saved = writer.to_load(checkpoint or held.record.resume_from[0])
    state = TrainingState.restore(held, AlgorithmFactory(config, 0, compute_reward=reward), 0, saved)
    return state.policies[policy].algorithm.kept_experience().replay.store.freeze().copy()


def run_cell(source):
    """Run source as a notebook does, which keeps it in `linecache`. Return the names that it defines."""
    name = f"<cell {hash(source)}>"
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    exec(compile(source, name, "exec"), namespace := {"__name__": "__main__"})
    return namespace
