"""Transfers over a throttled link, each of which takes longer than a ping may wait."""

import signal

from support.commands import SUPPORT, until
from support.relay import Relay
from thrust_rl import Admin, load_policy

LOGGED = f"{SUPPORT / 'slow.py'}:Logged"
LARGE_POLICY = ("--set", "a2c.hidden=500,500")  # 1 MB


def test_large_snapshots_cross_a_shared_link_and_status_names_it(shell):
    learner = shell.serve("learner", *LARGE_POLICY)
    with Relay(learner.address, bits_per_second=1.5e6) as link:
        simulator = shell("simulator", "--learner", link.address, "--env", LOGGED, "--processes", 2)
        learner.until(lambda status: "slow link" in status["verdict"] and status["bottleneck"] == "network")
        with Admin(link.address) as admin:
            admin.pull(shell.cwd / "pulled.policy")
        status = learner.until(lambda status: status["updates"] >= 6)
        assert link.bytes["down"] < 8e6, "a snapshot serves for several updates"
        assert "lost" not in learner.command.stderr
        assert simulator.stderr.count("joined") == 2
    assert load_policy(shell.cwd / "pulled.policy").snapshot.actor.weights["layers.1.bias"].shape == (500,)
    assert (status["dropped_steps"], len(status["simulators"])) == (0, 2)


def test_a_large_delivery_crosses_a_slow_link_and_status_names_it(shell):
    """The one step has two observations of 0.6 MB that do not compress."""
    learner = shell.serve("learner", "--set", "a2c.hidden=1", "--set", "observations.scale=false")
    with Relay(learner.address, bits_per_second=512e3, slow_ways=["up"]) as link:
        arguments = ("--env", LOGGED, "--env-arg", "width=150000")
        simulator = shell("simulator", "--learner", link.address, *arguments)
        learner.until(lambda status: "slow link" in status["verdict"])
        learner.until(lambda status: status["env_steps"])
        assert link.bytes["up"] > 8 * 512e3 / 8
        assert "lost" not in learner.command.stderr + simulator.stderr


def test_a_peer_that_freezes_during_a_transfer_is_noticed_by_the_other(shell):
    """One of two pairs has its learner frozen, and the other its simulator."""
    first, second = (shell.serve("learner", *LARGE_POLICY) for _ in range(2))
    with Relay(first.address, bits_per_second=1e5) as one, Relay(second.address, bits_per_second=1e5) as two:
        waiting, frozen = (
            shell("simulator", "--learner", each.address, "--env", LOGGED) for each in (one, two)
        )
        until(lambda: min(one.bytes["down"], two.bytes["down"]) > 20_000)
        first.command.signal_all(signal.SIGSTOP)
        frozen.signal_all(signal.SIGSTOP)
        assert not second.until(lambda status: status["lost_simulators"])["simulators"]
        until(lambda: "lost the learner" in waiting.stderr)
        assert one.bytes["down"] < 1e6, "the transfer was still going on"
