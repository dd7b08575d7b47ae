"""The dashboard, the bottleneck, and what a run leaves for other tools."""

import json
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import closing
from importlib.metadata import version
from itertools import pairwise

import pytest
from prometheus_client.parser import text_string_to_metric_families
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from support.commands import EXAMPLES, free_address, until
from support.relay import Relay
from support.terminal import Terminal
from thrust_rl_core import run_files

SLOW = f"{EXAMPLES.parent}/envs/slow_cartpole.py:SlowCartPole"


def test_the_dashboard_fits_80_columns_and_outlives_a_restart(shell):
    command = ("train", SLOW, "--simulators", 2, "--run-dir", "run", "--set", "checkpoint.interval=0.5")
    learner = shell.serve(*command)
    with closing(Terminal("watch", "--learner", learner.address, "--interval", "0.2s")) as terminal:
        piped = learner("watch", "--interval", "0.2s")
        ids = [each["id"] for each in learner.until(lambda s: len(s["simulators"]) == 2)["simulators"]]
        terminal.shows("training", "█", "entropy", "value loss", "lag", "compression", "-bound", *ids)
        until(lambda: "simulators=2" in piped.stdout and any((shell.cwd / "run").glob("checkpoints/*.ckpt")))
        learner.command.kill()
        terminal.shows("no learner for", "█")
        until(lambda: "away" in piped.stderr)

        learner = shell.serve(*command, address=learner.address)
        ids = [each["id"] for each in learner.until(lambda s: len(s["simulators"]) == 2)["simulators"]]
        terminal.shows("training", *ids)
        until(lambda: learner.admin.status(with_curve=True)["curve"])
        learner.admin.shutdown()
        terminal.shows("The run is finished (shutdown)")
        assert terminal.process.wait(60) == 0
    *lines, last = piped.wait().stdout.splitlines()
    assert last.startswith("The run is finished (shutdown)")
    assert all(line.startswith("state=") and line.isascii() and line.isprintable() for line in lines)


def test_watch_ends_quietly_when_its_reader_does(shell):
    learner = shell.serve("learner")
    command = [sys.executable, "-m", "thrust_rl", "watch", "--learner", learner.address, "--interval", "0.1s"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline().startswith(b"state=waiting")
        process.stdout.close()
        assert process.stderr.read() == b""


def test_watch_says_so_when_there_is_no_learner(shell):
    assert "learner" in shell("watch", "--learner", free_address()).error(1)
    assert "no time" in shell("watch", "--interval", "soon").error(2)


@pytest.mark.parametrize(
    ("env", "settings", "delay", "verdict"),
    [
        (SLOW, [], 0, "simulator-bound: more simulators will help"),
        ("Pendulum-v1", ["--set", "sac.warmup_steps=10"], 0, "learner-bound: more simulators will not help"),
        ("CartPole-v1", [], 0.15, "network-bound: both sides wait for messages, so raise a2c.batch_size"),
    ],
    ids=["slow environment", "slow learner", "slow link"],
)
def test_status_names_the_bottleneck_and_keeps_to_it(shell, env, settings, delay, verdict):
    learner = shell.serve("learner", env, *settings)
    with closing(Relay(learner.address, delay)) as relay:
        shell("simulator", "--learner", relay.address, "--env", env)
        statuses = [learner.until(lambda status: status["seconds"] > 4.5)]
        learner.until(
            lambda status: statuses.append(status) or status["seconds"] > statuses[0]["seconds"] + 1
        )
        assert all(each["verdict"].startswith(verdict) for each in statuses), statuses[-1]
        assert verdict in learner("status").wait().stdout
    assert 0 <= statuses[-1]["policy_lag"] <= (8 if statuses[-1]["algo"] == "a2c" else 300)
    assert statuses[-1]["bytes_per_second"] > 0 < statuses[-1]["compression"]


def test_metrics_and_tensorboard_events_are_one_line_through_a_load_a_crash_and_a_stop(shell):
    run, command = shell.cwd / "run", ("train", "CartPole-v1", "--run-dir", "run")

    def gains_rows(learner):
        steps = learner.until(lambda status: status["state"] == "training")["env_steps"]
        until(
            lambda: (
                sum(
                    row["env_steps"] > steps and row["generation"] == learner.admin.status()["generation"]
                    for row in run_files.read_metrics(run)
                )
                >= 3
            )
        )
        return learner

    learner = gains_rows(shell.serve(*command))
    learner.admin.save("kept")
    gains_rows(learner).admin.load("kept")
    gains_rows(learner).admin.save("later")
    gains_rows(learner).command.kill()
    gains_rows(learner := shell.serve(*command)).command.process.send_signal(signal.SIGTERM)
    learner.command.wait()
    gains_rows(learner := shell.serve(*command)).admin.shutdown()
    result = learner.command.json()

    rows = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    assert ({row["generation"] for row in rows}, rows[-1]["env_steps"]) == ({1, 2, 3, 4}, result["env_steps"])
    assert all(a[key] <= b[key] for a, b in pairwise(rows) for key in ("env_steps", "updates"))
    assert {json.loads(line)["generation"] for line in (run / "rolled-back.jsonl").open()} == {1, 2}
    events = EventAccumulator(str(run / "tensorboard")).Reload()
    for tag in ("return/mean_return", "training/entropy"):
        expected = [row for row in rows if row.get(name := tag.partition("/")[2]) is not None]
        assert [each.step for each in events.Scalars(tag)] == [row["env_steps"] for row in expected]
        assert [each.value for each in events.Scalars(tag)] == pytest.approx([row[name] for row in expected])
    (software,) = json.loads((run / "versions.json").read_text())
    assert all(software["packages"][name] == version(name) for name in ("gymnasium", "thrust-rl"))


def test_prometheus_is_served_on_request_and_needs_the_admin_token(shell):
    address, tokens = free_address(), {"THRUST_RL_TOKEN": "simulate", "THRUST_RL_ADMIN_TOKEN": "steer"}
    learner = shell.serve("train", "CartPole-v1", "--prometheus", address, variables=tokens)

    def scrape(token):
        request = urllib.request.Request(
            f"http://{address}/metrics", headers={"Authorization": f"Bearer {token}"}
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as reply:
            families = text_string_to_metric_families(reply.read().decode())
            return {
                (each.name, *each.labels.values()): each.value
                for family in families
                for each in family.samples
            }

    learner.trains_on()
    updates, samples = learner.admin.pause()["updates"], scrape("steer")
    assert (samples["thrust_rl_updates_total",], samples["thrust_rl_simulators",]) == (updates, 1)
    assert (samples["thrust_rl_state", "paused"], samples["thrust_rl_state", "training"]) == (1, 0)
    assert samples["thrust_rl_entropy", "default"] == learner.admin.status()["stats"][0]["entropy"]
    learner.admin.save("early")
    learner.admin.resume()
    learner.trains_on()
    updates = learner.admin.pause()["updates"]
    scrape("steer")
    assert learner.admin.load("early")["updates"] < updates == scrape("steer")["thrust_rl_updates_total",]
    with pytest.raises(urllib.error.HTTPError, match="401"):
        scrape("simulate")
    second = ("learner", "--listen", "127.0.0.1:0", "--prometheus")
    assert "cannot serve metrics" in shell(*second, address).error(1)
    assert "--insecure" in shell(*second, "0.0.0.0:0").error(2)
