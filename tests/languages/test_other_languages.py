"""Clients that know only the .proto files. These need cargo, grpcurl and gRPC's C++ library."""

import json
import os
import subprocess
from pathlib import Path

import thrust_rl
from support.commands import DEADLINE, EXAMPLES


def test_the_rust_client_trains_a_policy_that_balances_gymnasiums_cartpole(shell):
    target = Path(os.environ.get("CARGO_TARGET_DIR", EXAMPLES / "rust_client/target"))
    subprocess.run(["cargo", "build", "--quiet"], cwd=EXAMPLES / "rust_client", check=True)
    tokens = {"THRUST_RL_TOKEN": "simulate", "THRUST_RL_ADMIN_TOKEN": "steer"}
    arguments = ("--target-return", 300, "--return-window", 20, "--steps", "1e6", "--run-dir", "run")
    learner = shell.serve("learner", *arguments, variables=tokens)
    command = [target / "debug/thrust-rl-client", learner.address]
    done = subprocess.run(command, env=tokens, capture_output=True, text=True, timeout=DEADLINE, check=False)
    assert (done.returncode, done.stdout, done.stderr) == (0, "The run is finished: target\n", "")
    learner.command.wait()
    assert shell("eval", "run", "--env", "CartPole-v1", "--json").json()["mean_return"] > 150


def test_the_cpp_client_trains_a_policy_that_it_never_holds(shell):
    subprocess.run(["make", "--silent"], cwd=EXAMPLES / "cpp_client", check=True)
    tokens = {"THRUST_RL_TOKEN": "simulate", "THRUST_RL_ADMIN_TOKEN": "steer"}
    arguments = ("--target-return", -4, "--steps", "2e5", "--run-dir", "run")  # random steps earn about -11
    learner = shell.serve("learner", *arguments, variables=tokens)

    def run(variables):
        command = [EXAMPLES / "cpp_client/build/client", learner.address]
        return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=DEADLINE)

    assert "token is missing" in run({}).stderr
    done = run(tokens)
    assert (done.returncode, done.stdout, done.stderr) == (0, "The run is finished: target\n", "")
    learner.command.wait()
    policy = thrust_rl.load_policy(shell.cwd / "run")
    assert [policy.act([position]) for position in (-0.8, -0.3, 0.3, 0.8)] == [1, 1, 0, 0]


def test_grpcurl_drives_the_admin_service_through_reflection(shell):
    tokens = {"THRUST_RL_TOKEN": "simulate", "THRUST_RL_ADMIN_TOKEN": "steer"}
    learner = shell.serve("train", "CartPole-v1", "--run-dir", "run", variables=tokens)

    def call(method, message, token="steer"):
        options = ["-plaintext", "-H", f"authorization: Bearer {token}", "-d", json.dumps(message)]
        command = ["grpcurl", *options, learner.address, f"thrust_rl.v1.Admin/{method}"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=DEADLINE, check=False)
        return done.stderr if done.returncode else json.loads(done.stdout)

    learner.trains_on()
    assert "PermissionDenied" in call("Control", {"pause": {}}, token="simulate")
    assert "InvalidArgument" in call("Control", {"set_learning_rate": {"rate": -1}})
    call("Control", {"set_learning_rate": {"rate": 1e-4}})
    call("Control", {"pause": {}})
    saved = call("Control", {"save_checkpoint": {"path": "kept"}})
    status = call("GetStatus", {})
    assert (status["state"], status["learning_rate"], status["updates"]) == ("paused", 1e-4, saved["updates"])
    call("Control", {"resume": {}})
    learner.trains_on()
    assert call("Control", {"load_checkpoint": {"path": "kept"}})["generation"] == "2"
    call("Control", {"shutdown": {}})
    assert learner.command.json()["reason"] == "shutdown"
