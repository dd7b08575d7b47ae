"""Killing a learner while it writes a checkpoint."""

import random
import re
import time

import psutil

from support.commands import until
from support.small import replay_of
from thrust_rl_core import run_files
from thrust_rl_learner.storage.checkpoints import Checkpoint

# With a warm-up that never ends, the learner does little else than keep steps and save.
ALWAYS_SAVING = (
    *("train", "Pendulum-v1", "--run-dir", "run", "--listen", "127.0.0.1:0", "--envs", 16),
    *("--set", "sac.warmup_steps=1e6", "--set", "sac.slack_steps=4096", "--set", "checkpoint.interval=1ms"),
    *("--set", "evaluation.episodes=0"),
)


def kill_during_saves(shell, kills, seed):
    """Kill a learner this many times while it has a partly written file. Each time, the run must be whole."""
    chance, run, steps = random.Random(seed), shell.cwd / "run", 0

    def newest():
        return (run / "run.json").exists() and run_files.read_record(run).resume_from[:1]

    def partial_files():
        return [*run.glob(".thrust-rl-partial-*"), *run.glob("checkpoints/.thrust-rl-partial-*")]

    def frozen_in_a_save(process):
        """Freeze the learner, and leave it so if it is in the middle of a save."""
        process.suspend()
        until(lambda: process.status() == psutil.STATUS_STOPPED, "the freeze", pause=0.001)
        time.sleep(0.01)  # for a system call of another thread to end
        return partial_files() or process.resume()

    for _ in range(kills):
        before, command = newest(), shell(*ALWAYS_SAVING)
        until(lambda before=before: newest() and newest() != before, "a new checkpoint")
        time.sleep(chance.uniform(0, 0.1))
        process = psutil.Process(command.process.pid)
        until(lambda process=process: frozen_in_a_save(process), "a save", pause=chance.uniform(0, 0.004))
        command.process.kill()
        command.kill()
        assert partial_files()
        assert "warning" not in command.stderr
        resumed_at = re.search(r"at step ([\d,]+)", command.stderr)
        assert not before or int(resumed_at[1].replace(",", "")) >= steps
        checkpoint = Checkpoint.read(run / newest()[0])
        assert checkpoint.counters["env_steps"] >= steps
        steps = checkpoint.counters["env_steps"]
        assert len(replay_of(run)["reward"]) == min(steps, 10**6)
