import time

import grpc
import pytest
import yaml

from support.certificates import make_certificate
from support.commands import free_address, until
from support.compose import PREFIX, inspect, run
from thrust_rl import Admin, ClientTls, ThrustError, load_policy
from thrust_rl_core.v1.admin_pb2 import StatusRequest
from thrust_rl_core.v1.admin_pb2_grpc import AdminStub

SLOW = "slow_cartpole.py:SlowCartPole"


def lives(containers):
    return {each["Id"]: (each["State"]["StartedAt"], each["RestartCount"]) for each in containers}


def address_of(container):
    (network,) = inspect(container)["NetworkSettings"]["Networks"].values()
    return network["IPAddress"]


def test_up_learns_cartpole_and_scales_in_mid_run(project):
    project("up", "--build", "-d")
    assert project.until(lambda status: (status["mean_return"] or 0) > 200)["env"] == "CartPole-v1"
    until(
        lambda: [each["State"]["Health"]["Status"] for each in project.containers()] == ["healthy"] * 2,
        pause=1,
    )
    learner = project.containers("learner")
    assert [each["HostIp"] for each in learner[0]["NetworkSettings"]["Ports"]["50051/tcp"]] == ["127.0.0.1"]
    for count in (1, 6, 2):
        project("up", "-d", "--scale", f"simulator={count}")
        assert project.until_all_simulators_step(count)["generation"] == 1
    assert lives(project.containers("learner")) == lives(learner)
    assert {run("docker", "exec", each["Id"], "id", "-u") for each in project.containers()} == {"10001\n"}
    with (
        grpc.insecure_channel(project.address) as stranger,
        pytest.raises(grpc.RpcError, match="token is missing"),
    ):
        AdminStub(stranger).GetStatus(StatusRequest())
    assert not run("docker", "exec", project.containers("simulator")[0]["Id"], "ls", "/tokens/admin")


@pytest.mark.parametrize("place", ["host", "admin service"])
def test_every_control_works_and_a_shutdown_ends_every_container_for_good(project, shell, place):
    def control(*arguments):
        if place == "host":
            return shell(*arguments, "--learner", project.address, "--json").json()
        return project.admin_service(*arguments)

    project.configure(THRUST_RL_ENV=SLOW)
    project("up", "-d", "--scale", "simulator=2")
    project.until_all_simulators_step(2)
    before = lives(project.containers())
    control("set-lr", "2e-4")
    control("pause")
    saved = control("save", "kept.ckpt")
    status = control("status")
    assert (status["state"], status["learning_rate"], status["updates"]) == ("paused", 2e-4, saved["updates"])
    file = "/runs/policy" if place == "admin service" else "policy"
    assert control("pull", file)["policy_version"] == saved["policy_version"]
    control("resume")
    project.until(lambda status: status["updates"] > saved["updates"])
    assert control("load", "kept.ckpt")["updates"] == saved["updates"]
    last = control("shutdown")

    until(lambda: all(each["State"]["Status"] == "exited" for each in project.containers()), pause=1)
    assert [each["State"]["ExitCode"] for each in project.containers()] == [0, 0, 0]
    assert lives(project.containers()) == before
    if place == "admin service":
        assert project.admin_service("eval", status["run_dir"])["policy_version"] == last["policy_version"]
    else:
        run(
            "docker", "cp", f"{project.containers('learner')[0]['Id']}:{status['run_dir']}", shell.cwd / "out"
        )
        assert load_policy(shell.cwd / "out").version == last["policy_version"]


def test_a_run_that_reaches_its_limit_stays_finished(project):
    project.configure(THRUST_RL_STEPS="2e4")
    for _ in range(2):
        project("up", "--scale", "simulator=2")  # returns when every container has exited
        ends = [
            (each["State"]["Status"], each["State"]["ExitCode"], each["RestartCount"])
            for each in project.containers()
        ]
        assert ends == [("exited", 0, 0)] * 3
    assert "this run is finished (steps)" in project("logs", "learner")


def test_a_wrong_setting_is_shown_and_stops_every_container(project):
    project.configure(THRUST_RL_LR="fast")
    project("up", "-d")
    until(lambda: [each["State"]["Status"] for each in project.containers()] == ["exited"] * 2, pause=1)
    assert [each["State"]["ExitCode"] for each in project.containers()] == [2, 2]
    assert "error: lr cannot be 'fast'" in project("logs", "learner")


def test_stop_saves_and_up_continues_and_another_environment_starts_another_run(project):
    project("up", "-d")
    project.until(lambda status: status["updates"] > 200)
    project.admin.pause()
    first = project.admin.status()
    project("stop")
    assert [each["State"]["ExitCode"] for each in project.containers()] == [0, 0]
    project("up", "-d", "learner")
    resumed = project.until(lambda status: status["device"] and status["queued_steps"] < 256)
    assert (resumed["run_id"], resumed["env_steps"] >= first["env_steps"]) == (first["run_id"], True)
    # With no simulator, it has trained on just the steps that were queued at the stop.
    usable = resumed["env_steps"] - resumed["dropped_steps"]
    assert (resumed["updates"], resumed["queued_steps"]) == divmod(usable, 256)
    project("up", "-d")
    assert project.until_all_simulators_step(1)["env_steps"] > first["env_steps"]

    (project.directory / "envs/mine.py").write_text(
        "import gymnasium\ndef make(): return gymnasium.make('Acrobot-v1')"
    )
    project.configure(THRUST_RL_ENV="mine.py:make")
    project("up", "-d")
    other = project.until(lambda status: status["run_id"] != first["run_id"] and status["updates"])
    assert (other["env"], other["generation"]) == ("mine.py:make", 1)
    assert (
        project.admin_service("eval", first["run_dir"], "--episodes", 1)["policy_version"] > first["updates"]
    )


def test_a_crashed_learner_comes_back_and_is_found_even_at_another_address(project, base_image, capsys):
    project.configure(THRUST_RL_ENV=SLOW, THRUST_RL_CONFIG="run.toml")
    (project.directory / "envs/run.toml").write_text("a2c.batch_size = 32")
    project("up", "-d", "--scale", "simulator=2")
    project.until(lambda status: status["updates"] and len(status["simulators"]) == 2)
    saved, simulators = project.admin.save("kept.ckpt"), lives(project.containers("simulator"))
    learner, network = project.containers("learner")[0]["Id"], f"{project.name}_default"

    def found_again(generation):
        back = project.until(lambda status: status["generation"] == generation and status["device"])
        start = time.monotonic()
        project.until_all_simulators_step(2, seconds=15)
        with capsys.disabled():
            print(f" [steps {time.monotonic() - start:.1f} s after the learner resumed]", end="")
        assert back["updates"] >= saved["updates"]
        assert back["policy_version"] > saved["policy_version"]
        assert lives(project.containers("simulator")) == simulators

    restarter = "$(cat /proc/1/task/1/children | tr -d ' ')"
    for generation in (2, 3, 4):  # more crashes than Docker would restart
        run("docker", "exec", learner, "sh", "-c", f"kill -9 $(cat /proc/{restarter}/task/*/children)")
        found_again(generation)
    run("docker", "exec", learner, "sh", "-c", f"kill -9 {restarter}")
    found_again(5)
    assert inspect(learner)["RestartCount"] == 1

    # Now as when a host dies: no connection is closed, and the old address goes to somebody else.
    old_address = address_of(learner)
    run("docker", "network", "disconnect", network, learner)
    run("docker", "kill", learner)
    squatter = run("docker", "run", "-d", "--rm", "--network", network, base_image, "sleep", 300).strip()
    try:
        run("docker", "network", "connect", "--alias", "learner", network, learner)
        run("docker", "start", learner)
        assert address_of(learner) != old_address
        found_again(6)
    finally:
        run("docker", "rm", "-f", squatter)


def test_a_simulator_that_is_cut_off_is_dropped_and_carries_on_when_reconnected(project):
    project.configure(THRUST_RL_ENV=SLOW)
    project("up", "-d", "--scale", "simulator=2")
    ids = {row["id"] for row in project.until_all_simulators_step(2)["simulators"]}
    before, network = lives(project.containers()), f"{project.name}_default"
    victim = project.containers("simulator")[0]["Id"]
    run("docker", "network", "disconnect", network, victim)
    alone = project.until(lambda status: len(status["simulators"]) == 1)
    project.until(lambda status: status["env_steps"] > alone["env_steps"])
    run("docker", "network", "connect", network, victim)
    status = project.until_all_simulators_step(2)
    assert ({row["id"] for row in status["simulators"]}, status["refused_steps"]) == (ids, 0)
    assert lives(project.containers()) == before


def test_a_public_learner_needs_tokens_and_serves_mutual_tls(project):
    public, tls = free_address(), project.directory / "envs/tls"
    project.overrides = ["deploy/compose.public.yml"]
    with pytest.raises(AssertionError, match="before the learner is made public"):
        project("config")
    for name in ("learner", "client"):
        make_certificate(tls, name)
    example = dict(
        line[1:].split("=", 1) for line in (project.directory / ".env.example").open() if "_TLS_" in line
    )
    project.configure(THRUST_RL_TOKEN="simulate", THRUST_RL_ADMIN_TOKEN="steer", THRUST_RL_PUBLIC_PORT=public)
    project.configure(THRUST_RL_ENV=SLOW, **{key: value.strip() for key, value in example.items()})
    project("up", "-d")
    files = ClientTls(*(str(tls / name) for name in ("learner.crt", "client.crt", "client.key")), "learner")
    project.admin = Admin(public, token="steer", tls=files)
    project.until_all_simulators_step(1)
    assert project.admin_service("status")["state"] == "training"
    with pytest.raises(ThrustError, match="token is missing"):
        Admin(public, tls=files).status()
    with pytest.raises(ThrustError, match="cannot reach"):
        Admin(public, token="steer").status()


def test_the_simulator_image_is_small_and_has_no_torch(compose, base_image, capsys):
    image = f"{PREFIX}-simulator"
    added = inspect(image)["Size"] - inspect(base_image)["Size"]
    with capsys.disabled():
        print(f" [adds {added / 1e6:.0f} MB]", end="")
    assert added < 300e6
    packages = run("docker", "run", "--rm", "--entrypoint", "pip", image, "list").split()
    assert "gymnasium" in packages
    assert "torch" not in packages


def test_extra_packages_reach_the_simulator_image(project):
    project.configure(THRUST_RL_PACKAGES="cowsay>=5 hatchling", THRUST_RL_IMAGE_PREFIX=project.name)
    project("build", "simulator")
    try:
        packages = run(
            "docker", "run", "--rm", "--entrypoint", "pip", f"{project.name}-simulator", "list"
        ).split()
    finally:
        run("docker", "rmi", "--no-prune", f"{project.name}-simulator")
    assert {"cowsay", "hatchling"} <= set(packages)


def test_the_gpu_override_reserves_a_gpu_for_the_learner_alone(project):
    project.overrides = ["deploy/compose.gpu.yml"]
    services = yaml.safe_load(project("config"))["services"]
    assert services["learner"]["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
    assert services["learner"]["environment"]["THRUST_RL_DEVICE"] == "cuda"
    assert "deploy" not in services["simulator"]


def test_the_group_override_spreads_the_simulators_over_two_learners(project):
    project.overrides = ["deploy/compose.group.yml"]
    project("up", "-d", "--scale", "simulator=2")
    status = project.until_all_simulators_step(2)
    assert (status["learners"], sorted(each["learner"] for each in status["simulators"])) == (2, [0, 1])
    project.until(lambda status: (status["mean_return"] or 0) > 50)
    project.admin.shutdown()
    until(lambda: all(each["State"]["Status"] == "exited" for each in project.containers()), pause=1)
    assert [each["State"]["ExitCode"] for each in project.containers()] == [0, 0, 0]


def test_a_dot_env_file_reads_the_same_however_it_was_saved(project):
    text, rendered = "THRUST_RL_STEPS=1e6\nTHRUST_RL_CONFIG=é.toml\n", set()
    for data in (text.encode(), text.replace("\n", "\r\n").encode("utf-8-sig")):
        (project.directory / ".env").write_bytes(data)
        rendered.add(project("config"))
    (config,) = rendered
    variables = yaml.safe_load(config)["services"]["learner"]["environment"]
    assert (float(variables["THRUST_RL_STEPS"]), variables["THRUST_RL_CONFIG"]) == (1e6, "é.toml")
