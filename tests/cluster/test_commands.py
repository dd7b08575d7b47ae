"""What the commands print, how they end, and what they leave behind."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from support.commands import ANY_PORT, COLD, ENVS, free_address, is_gone, until
from thrust_rl import load_policy

RESULT_KEYS = {"reason", "env_steps", "dropped_steps", "episodes", "updates", "mean_return", "policy_version"}


@pytest.mark.parametrize("simulators", [0, 1])
def test_json_is_alone_on_standard_output_whatever_the_environment_prints(shell, simulators):
    command = shell(
        "train", f"{ENVS}:Chatty", "--steps", "1e3", "--simulators", simulators, "--json", *ANY_PORT
    )
    result = command.json()
    assert result.keys() == RESULT_KEYS | {"seconds", "run_dir", "eval_steps", "evaluation", "best"}
    assert (result["reason"], result["env_steps"], result["episodes"], result["mean_return"]) == (
        "steps",
        1000,
        200,
        5,
    )
    log = Path(result["run_dir"], "logs", "simulator-0.log")
    assert "from C" in (log.read_text() if simulators else command.stderr)
    assert result["run_dir"].startswith(str(shell.cwd.resolve() / "runs" / "Chatty-"))
    evaluation = shell("eval", result["run_dir"], "--episodes", 2, "--json").json()
    assert (evaluation["mean_return"], evaluation["std_return"], evaluation["episodes"]) == (5, 0, 2)


def test_a_seed_repeats_bit_for_bit_between_processes(shell):
    arguments = ("train", "CartPole-v1", "--simulators", 0, "--seed", 5, "--steps", 3000, "--json", *ANY_PORT)
    commands = [shell(*arguments, program=COLD) for _ in range(2)]
    first, second = (load_policy(each.json()["run_dir"]).snapshot for each in commands)
    assert first.version > 5
    assert first.data == second.data


def test_a_slow_and_endless_episode_still_trains_until_the_time_limit(shell):
    arguments = (
        "--env-arg",
        "length=0",
        "--env-arg",
        "delay=0.02",
        "--set",
        "a2c.batch_size=8",
        "--max-time",
        "4s",
    )
    result = shell("train", f"{ENVS}:Counter", *arguments, "--json", *ANY_PORT).json()
    assert (result["reason"], result["episodes"], result["mean_return"]) == ("time", 0, None)
    assert result["seconds"] >= 4
    assert result["updates"] > 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "SIGTERM"])
def test_an_interrupt_saves_leaves_no_process_and_the_same_command_resumes(shell, number):
    arguments = (
        "train",
        f"{ENVS}:WithProgram",
        "--env-arg",
        "pid_file=pids",
        "--simulators",
        2,
        "--run-dir",
        "run",
    )
    run = shell.serve(*arguments)
    run.until(lambda status: status["updates"] and len(status["simulators"]) == 2)
    descendants = run.command.descendants()
    assert len(descendants) == 4
    os.killpg(run.command.process.pid, number)  # as a terminal does
    until(lambda: "saving and stopping" in run.command.stderr, pause=0.001)
    run.command.process.terminate()  # as `timeout` does
    result = run.command.json()
    assert result["reason"] == "interrupted"
    assert "Traceback" not in run.command.stderr
    assert "warning" not in run.command.stderr
    until(lambda: all(map(is_gone, descendants)), "the processes to end", 5)
    assert load_policy(result["run_dir"]).version == result["policy_version"]

    resumed = shell(*arguments, "--steps", result["env_steps"] + 600, "--json", *ANY_PORT).json()
    new = {key: resumed[key] - result[key] for key in ("env_steps", "episodes")}
    assert new["env_steps"] >= 600  # and more if a simulator stalls, since another is then given its credit
    assert new["env_steps"] // 5 - 1 <= new["episodes"] <= new["env_steps"] // 5
    assert resumed["updates"] == (resumed["env_steps"] - resumed["dropped_steps"]) // 256
    assert resumed["policy_version"] > result["policy_version"]


def test_simulators_and_their_programs_do_not_outlive_a_killed_train(shell):
    run = shell.serve("train", f"{ENVS}:WithProgram", "--env-arg", "pid_file=pids", "--simulators", 2)
    run.until(lambda status: len(status["simulators"]) == 2)
    descendants = run.command.descendants()
    run.command.process.kill()
    until(lambda: all(map(is_gone, descendants)), "the processes to end", 30)


def test_a_simulator_may_start_before_its_learner_and_outlive_it(shell):
    address, arguments = free_address(), ("learner", "CartPole-v1", "--run-dir", "run")
    simulator = shell("simulator", "--learner", address)
    until(lambda: "cannot reach a learner" in simulator.stderr)
    learner = shell.serve(*arguments, address=address)
    (before,) = learner.trains_on()["simulators"]
    saved = learner.admin.save("before.ckpt")
    learner.trains_on()
    newest = learner.admin.pause()["policy_version"]
    learner.command.kill()

    learner = shell.serve(*arguments, address=address)
    status = learner.until(lambda status: status["simulators"] and status["updates"] > saved["updates"])
    assert status["policy_version"] > newest
    assert [(each["id"], each["last_error"]) for each in status["simulators"]] == [(before["id"], "")]
    learner.command.process.terminate()
    assert learner.command.json()["reason"] == "interrupted"

    other = shell.serve("learner", "Acrobot-v1", address=address)
    assert [each["env"] for each in other.trains_on()["simulators"]] == ["Acrobot-v1"]


def test_an_entropy_collapse_can_save_and_stop(shell):
    guard = ("--set", "a2c.entropy_guard.threshold=0.7")
    command = shell(
        "train", "CartPole-v1", "--preset", "classic", *guard, "--run-dir", "run", *ANY_PORT
    ).wait(1)
    assert command.stderr.splitlines()[-1].startswith("error: entropy collapse")
    assert load_policy(shell.cwd / "run").version == 3


@pytest.mark.parametrize(
    ("arguments", "code", "reason"),
    [
        (
            ("train", "CartPol-v1", "--simulators", 3),
            2,
            "unknown environment CartPol-v1. Did you mean CartPole-v1?",
        ),
        (("train", "CartPol-v1", "--simulators", 0), 2, "unknown environment"),
        (("learner", "CartPol-v1"), 2, "unknown environment"),
        (("train",), 2, "no environment is named"),
        (("train", "CartPole-v1", "--algo", "sac"), 2, "CartPole-v1 has Discrete(2). Use --algo a2c"),
        (("learner", "CartPole-v1", "--algo", "sac"), 2, "CartPole-v1 has Discrete(2). Use --algo a2c"),
        (("train", "CartPole-v1", "--lr", "0"), 2, "lr cannot be '0'"),
        (("train", "CartPole-v1", "--lr", "nan"), 2, "lr cannot be 'nan'"),
        (("train", "CartPole-v1", "--set", "a2c.gama=1"), 2, "Did you mean a2c.gamma?"),
        (("train", "CartPole-v1", "--config", "none.toml"), 2, "cannot read the config none.toml"),
        (("train", "CartPole-v1", "--device", "cuda:99"), 2, "Use --device cpu"),
        (("train", "Pendulum-v1", "--set", "sac.replay_size=1e13"), 2, "sac.replay_size="),
        (("train", "CartPole-v1", "--step", "5"), 2, "--steps"),
        (("learner", "--listen", "0.0.0.0:0"), 2, "--insecure"),
        (("learner", "--listen", "50051"), 2, "HOST:PORT"),
        (("trian",), 2, "Did you mean train?"),
        (("eval", "nothing.ckpt"), 1, "there is no nothing.ckpt"),
        (("eval", "."), 1, "not a run directory"),
        (("eval", ENVS), 1, "was not written by thrust-rl"),
    ],
    ids=lambda value: " ".join(map(str, value))[:50] if isinstance(value, tuple) else "",
)
def test_bad_input_gets_a_short_error_and_leaves_no_run(shell, arguments, code, reason):
    assert reason in shell(*arguments, variables={"THRUST_RL_LISTEN": "127.0.0.1:0"}).error(code)
    assert not list(shell.cwd.glob("runs/*"))


def test_an_unreachable_learner_is_an_error_with_its_address(shell):
    address = free_address()
    assert f"cannot reach a learner at {address}. Start one" in shell("status", "--learner", address).error(1)
    last_line = (
        shell("simulator", "--learner", address, "--connect-timeout", "0.3s").wait(1).stderr.splitlines()[-1]
    )
    assert last_line.startswith(f"error: cannot reach a learner at {address}")


@pytest.mark.parametrize("simulators", [0, 1])
def test_the_users_own_failure_shows_its_traceback(shell, simulators):
    text = shell("train", f"{ENVS}:Raises", "--simulators", simulators, *ANY_PORT).wait(1).stderr
    assert text.count('raise RuntimeError("the boiler burst")') == 1
    assert "thrust_rl_simulator" not in text
    assert text.splitlines()[-1].startswith("error: ")


@pytest.mark.parametrize("simulators", [0, 1])
def test_an_environment_that_gives_only_nan_ends_the_run_with_the_cause(shell, simulators):
    text = shell("train", f"{ENVS}:NotANumber", "--simulators", simulators, *ANY_PORT).wait(1).stderr
    assert "a reward is NaN" in text.splitlines()[-1]


def test_code_is_imported_only_when_the_user_names_it(shell):
    env = f"{ENVS}:Counter"
    learner = shell.serve("learner", env)
    assert "Pass it as --env" in learner("simulator").error(2)
    learner("simulator", "--env", env)
    learner.trains_on()
    learner("pull", "policy").wait()
    assert f"Pass --env {env}" in shell("eval", "policy").error(2)
    assert "does not fit CartPole-v1" in shell("eval", "policy", "--env", "CartPole-v1").error(2)
    assert shell("eval", "policy", "--env", env, "--env-arg", "length=9", "--json").json()["mean_return"] == 9


def test_a_learners_arguments_are_taken_only_with_permission(shell):
    learner = shell.serve("learner", "CartPole-v1", "--env-arg", "max_episode_steps=3")
    assert "this run is of CartPole-v1" in learner("simulator", "--env", "Acrobot-v1").error(2)
    assert "--accept-env-args" in learner("simulator").error(2)
    learner("simulator", "--accept-env-args")
    assert learner.trains_on()["mean_return"] == 3


def test_each_token_opens_only_its_own_doors(shell):
    (shell.cwd / "token").write_bytes(b"\xef\xbb\xbfsimulate\r\n")
    simulate = {"THRUST_RL_TOKEN_FILE": "token"}
    learner = shell.serve(
        "learner", "CartPole-v1", variables={"THRUST_RL_TOKEN": "simulate", "THRUST_RL_ADMIN_TOKEN": "steer"}
    )
    assert "the token is missing. Set THRUST_RL_TOKEN" in learner("simulator").error(1)
    assert "the token is wrong" in learner("pause", variables={"THRUST_RL_ADMIN_TOKEN": "guess"}).error(1)
    assert "cannot steer" in learner("shutdown", variables=simulate).error(1)
    assert "the token is missing" in learner("pull", "policy").error(1)
    learner("simulator", variables=simulate)
    assert learner.trains_on()["state"] == "training"


def test_a_simulator_and_a_loaded_policy_need_no_torch(shell):
    learner = shell.serve("learner", "CartPole-v1", "--run-dir", "run", "--set", "linger=0")
    simulator = learner("simulator", variables={"PYTHONPROFILEIMPORTTIME": "1"}, program=COLD)
    learner.trains_on()
    learner.admin.shutdown()
    imported = {line.rpartition("|")[2].strip() for line in simulator.wait().stderr.splitlines()}
    assert "gymnasium" in imported
    assert "torch" not in imported
    script = "import sys; sys.modules['torch'] = None\n"
    script += "import thrust_rl; print(thrust_rl.load_policy('run').act([0] * 4))"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=shell.cwd, text=True) in ("0\n", "1\n")


def test_the_supervisor_of_a_simulator_loads_no_numpy_or_grpc(shell):
    learner = shell.serve("learner", "CartPole-v1", "--steps", 100)
    script = "import sys; sys.modules.update(numpy=None, grpc=None); from thrust_rl.cli import main; main()"
    assert learner("simulator", "--json", program=("-c", script)).json() == {"reason": "finished"}


@pytest.mark.gpu
@pytest.mark.parametrize("algo", ["a2c", "ppo", "dqn", "sac"])
def test_a_run_moves_from_the_gpu_to_the_cpu(shell, algo):
    command = ("train", "Pendulum-v1" if algo == "sac" else "CartPole-v1", "--algo", algo, "--run-dir", "run")
    run = shell.serve(*command, "--device", "cuda")
    assert run.trains_on()["device"] == "cuda:0"
    run.command.process.terminate()
    updates = run.command.json()["updates"]
    run = shell.serve(*command, "--device", "cpu")
    assert run.until(lambda status: status["updates"] > updates)["device"] == "cpu"


def test_a_simulator_does_not_bring_its_old_environment_into_a_new_run(shell):
    first = shell.serve("learner", f"{ENVS}:Counter", "--fail-if-interrupted")
    simulator = first("simulator", "--env", f"{ENVS}:Counter", "--reconnect-timeout", "2s")
    first.trains_on()
    simulator.signal_all(signal.SIGSTOP)  # so that its patience outlasts the second learner's start
    first.command.process.terminate()
    assert '"interrupted"' in first.command.wait(1).stdout
    second = shell.serve("learner", f"{ENVS}:StayOrQuit", address=first.address)
    simulator.signal_all(signal.SIGCONT)
    assert "a run of another environment" in simulator.wait(1).stderr.splitlines()[-1]
    assert second.admin.status()["algo"] == ""


def test_a_terminal_gets_a_progress_bar(shell):
    master, terminal = os.openpty()
    command = [sys.executable, "-m", "thrust_rl", "train", "CartPole-v1", "--max-time", "1s", *ANY_PORT]
    variables = {"PATH": os.environ["PATH"], "TERM": "xterm", "LANG": "C.UTF-8"}
    with subprocess.Popen(
        command, stderr=terminal, stdout=subprocess.PIPE, cwd=shell.cwd, env=variables
    ) as process:
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # how the end of a terminal's output is told
            while chunk := os.read(master, 4096):
                shown += chunk
        assert process.stdout.read().startswith(b"Reached the limit on time after")
    assert re.search(r"━.* [\d,]+ steps  [\d,]+/s  training return", shown.decode())


def test_other_arguments_than_the_runs_are_named_and_eval_keeps_those_of_training(shell):
    learner = shell.serve("learner", f"{ENVS}:Counter", "--env-arg", "length=7", "--run-dir", "run")
    learner("simulator", "--env", f"{ENVS}:Counter", "--env-arg", "length=7")
    assert not [line for line in learner.trains_on()["advice"] if "in place of" in line]
    learner("simulator", "--env", f"{ENVS}:Counter")
    learner.until(lambda status: any("length unset in place of 7" in line for line in status["advice"]))
    assert "length unset in place of 7" in learner.command.stderr
    learner.admin.pull(shell.cwd / "policy")
    elsewhere = shutil.copy(ENVS, shell.cwd / "elsewhere.py")
    assert shell("eval", "policy", "--env", f"{elsewhere}:Counter", "--json").json()["mean_return"] == 7


def test_a_time_limit_that_passes_before_any_step_does_not_finish_the_run(shell):
    arguments = (
        "CartPole-v1",
        "--max-time",
        "0.5s",
        "--run-dir",
        "run",
        "--set",
        "linger=0",
        "--json",
        *ANY_PORT,
    )
    command = shell("learner", *arguments, "--set", "build_timeout=0.1")
    empty = command.json()
    assert (empty["reason"], empty["env_steps"]) == ("time", 0)
    assert "no step has come" in command.stderr
    assert shell("train", *arguments, "--set", "build_timeout=10m").json()["env_steps"] > 0
