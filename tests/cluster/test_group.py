"""Several learners, started by the real torchrun."""

import os

import numpy as np
import psutil
import pytest

from support.commands import SUPPORT, Served, free_address, free_ports, until
from support.in_group import CASES
from thrust_rl import ThrustError, load_policy


def torchrun(shell, *arguments, restarts=0):
    host, port = free_address().split(":")
    program = ("-m", "torch.distributed.run", "--nproc-per-node", "2", "--max-restarts", str(restarts))
    path = os.pathsep.join(filter(None, (str(SUPPORT.parent), os.environ.get("PYTHONPATH"))))
    variables = {
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": path,
        "THRUST_RL_DEVICE": "cpu",
    }
    return shell(
        *arguments, program=(*program, "--master-addr", host, "--master-port", port), variables=variables
    )


def test_two_learners_have_the_gradient_of_one_on_the_joined_batch_and_identical_weights(shell):
    torchrun(shell, SUPPORT / "in_group.py", "rank").wait()
    first, second = (np.load(shell.cwd / f"rank-{rank}.npz") for rank in (0, 1))
    assert (
        first["lone failure"] == second["lone failure"] == "learner 1 failed where another did not: no room"
    )
    for case in CASES:
        assert first[f"{case} weights"].tobytes() == second[f"{case} weights"].tobytes(), case
        if case != "xqc":  # each of its learners normalises over its own share of the batch
            together, alone = first[f"{case} gradients"], first[f"{case} gradients alone"]
            np.testing.assert_allclose(together, alone, rtol=1e-3, atol=1e-4, err_msg=case)
        assert np.abs(first[f"{case} gradients"]).max() > 0.1


def test_a_group_trains_answers_through_any_learner_and_restarts_from_its_checkpoint(shell):
    addresses = [f"127.0.0.1:{port}" for port in free_ports(2)]
    arguments = (
        "learner",
        "CartPole-v1",
        "--listen",
        addresses[0],
        "--run-dir",
        "run",
        "--set",
        "linger=0",
        "--json",
    )
    group = torchrun(shell, "-m", "thrust_rl", *arguments, "--set", "evaluation.interval=1", restarts=1)
    leader, other = (Served(shell, group, address, None, None) for address in addresses)

    # The leader has no simulator, and holds nobody up.
    alone = other("simulator")
    status = leader.until(
        lambda status: status["updates"] > 20 and status["simulators"] and status["evaluation"]
    )
    assert ([each["learner"] for each in status["simulators"]], status["learners"]) == ([1], 2)
    alone.kill()
    simulators = shell("simulator", "--learner", ",".join(addresses), "--processes", 2)
    other.until(
        lambda status: sorted(each["learner"] for each in status["simulators"] if each["env_steps"]) == [0, 1]
    )
    other.until(lambda status: status["mean_return"] > 100)

    other.admin.set_learning_rate(5e-4)
    other.admin.pause()
    saved = other.admin.save("kept")
    assert (leader.admin.status()["state"], leader.admin.status()["learning_rate"]) == ("paused", 5e-4)
    for version in range(saved["policy_version"] - 30, saved["policy_version"] + 1):
        files = [
            each.admin.pull(shell.cwd / name, version)["path"] for name, each in (("a", leader), ("b", other))
        ]
        assert load_policy(files[0]).snapshot.data == load_policy(files[1]).snapshot.data
    with pytest.raises(ThrustError, match="no checkpoint lost"):
        other.admin.load("lost")
    other.admin.resume()
    leader.trains_on()
    assert other.admin.load("kept")["generation"] == 2
    before = leader.trains_on(10)

    ranks = {each.environ().get("RANK"): each for each in psutil.Process(group.process.pid).children()}
    ranks["1"].kill()
    after = other.until(lambda status: status["generation"] == 3 and status["device"])
    assert (after["run_id"], after["learning_rate"]) == (before["run_id"], 5e-4)
    assert after["policy_version"] > before["policy_version"]
    until(
        lambda: leader.until(
            lambda status: len(status["simulators"]) == 2 and status["updates"] > saved["updates"]
        )
    )

    last = other.admin.shutdown()
    assert group.json()["policy_version"] == last["policy_version"] == load_policy(last["path"]).version
    simulators.wait()
