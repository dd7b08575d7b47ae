"""TLS, and the limits on what a client may bring."""

import shutil

import grpc
import pytest
import zstandard

from support.certificates import make_certificate
from support.client import Client
from support.commands import ENVS
from thrust_rl import Admin, ClientTls, ThrustError
from thrust_rl_core.limits import MAX_MESSAGE_BYTES
from thrust_rl_core.v1 import experience_pb2, spaces_pb2

needs_openssl = pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make certificates")
SERVE_TLS = ("--tls-cert", "learner.crt", "--tls-key", "learner.key")


@pytest.fixture
def tls(shell):
    for name in ("learner", "client", "stranger"):
        make_certificate(shell.cwd, name)

    def tls(ca="learner", client=None, name="learner"):
        pair = [str(shell.cwd / f"{client}.{kind}") if client else None for kind in ("crt", "key")]
        return ClientTls(str(shell.cwd / f"{ca}.crt"), *pair, name)

    return tls


@pytest.fixture(scope="module")
def learner(module_shell):
    return module_shell.serve("learner", "--set", "max_simulators=3")


@needs_openssl
def test_tls_is_a_pair_of_flags_and_checks_the_learner(shell, tls):
    run = shell.serve("train", "CartPole-v1", *SERVE_TLS, tls=tls())
    run.trains_on()
    assert run("status", "--tls-ca", "learner.crt", "--tls-server-name", "learner", "--json").json()[
        "updates"
    ]
    assert "cannot reach" in run("status").error(1)
    for wrong in (tls(ca="stranger"), tls(name="other")):
        with pytest.raises(ThrustError, match="TLS failed"):
            Admin(run.address, tls=wrong).status()


@needs_openssl
def test_mutual_tls_admits_only_signed_clients(shell, tls):
    run = shell.serve(
        "learner", "CartPole-v1", *SERVE_TLS, "--tls-client-ca", "client.crt", tls=tls(client="client")
    )
    for wrong in (tls(), tls(client="stranger")):
        with pytest.raises(ThrustError, match="cannot reach"):
            Admin(run.address, tls=wrong).status()
    trust = ("--tls-ca", "learner.crt", "--tls-server-name", "learner")
    run("simulator", *trust, "--tls-client-cert", "client.crt", "--tls-client-key", "client.key")
    assert run.trains_on()["state"] == "training"


@needs_openssl
def test_wrong_tls_files_are_explained(shell, tls):
    def refusal(*options):
        return shell("learner", "--listen", "127.0.0.1:0", *options).error(2)

    assert "go together" in refusal("--tls-cert", "learner.crt")
    assert "not a PEM certificate and its" in refusal("--tls-cert", "learner.crt", "--tls-key", "client.key")
    assert "cannot read none.crt" in refusal(*SERVE_TLS, "--tls-client-ca", "none.crt")
    assert "holds no PEM certificate" in shell("status", "--tls-ca", "client.key").error(2)


def test_streams_beyond_the_limit_are_refused_and_the_admin_still_gets_in(learner):
    with (
        Client(learner.address, "a") as a,
        Client(learner.address, "b") as b,
        Client(learner.address, "c") as c,
    ):
        assert all(client.ready().welcome for client in (a, b, c))
        with Client(learner.address, "d") as late, pytest.raises(grpc.RpcError, match="max_simulators"):
            late.ready()
        assert len(learner.admin.status()["simulators"]) == 3
    learner.until(lambda status: not status["simulators"])


def test_a_message_beyond_the_limit_ends_its_stream_alone(learner):
    with Client(learner.address, "huge") as client, pytest.raises(grpc.RpcError) as refusal:
        client.ready().deliver(fragment=experience_pb2.Fragment(data=bytes(MAX_MESSAGE_BYTES)))
    assert refusal.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    learner.until(lambda status: not status["simulators"])


def test_a_small_message_that_would_unpack_to_a_huge_one_is_refused(learner):
    columns = [{"name": name, "dtype": spaces_pb2.DTYPE_UINT8, "shape": [200 << 20]} for name in "ab"]
    bomb = experience_pb2.Fragment(columns=columns, data=zstandard.compress(bytes(400 << 20)))
    with Client(learner.address, "bomb") as client:
        client.ready().deliver(fragment=bomb)
    assert "the limit is 268435456" in client.refusals[0].detail
    learner.until(lambda status: not status["simulators"])


def test_spaces_too_large_to_train_are_refused_before_anything_is_built(shell):
    learner = shell.serve("learner")
    for size, reason in ((1 << 30, "1 to 8388608 elements"), (1 << 23, "Lower a2c.hidden")):
        box = {"dtype": spaces_pb2.DTYPE_FLOAT32, "shape": [size], "low": [0], "high": [1]}
        spaces = {"default": spaces_pb2.PolicySpaces(observation={"box": box}, action={"discrete": {"n": 2}})}
        with (
            Client(learner.address, "wide", spaces=spaces) as client,
            pytest.raises(grpc.RpcError, match=reason),
        ):
            client.ready()
    with Client(learner.address, "modest") as client:
        assert client.ready().credit


def test_a_five_megabyte_observation_trains(shell):
    small = ("--set", "a2c.hidden=4", "--set", "a2c.batch_size=4", "--steps", 24, "--listen", "127.0.0.1:0")
    result = shell("train", f"{ENVS}:Wide", *small, "--json").json()
    assert (result["env_steps"], result["updates"], result["mean_return"]) == (24, 6, 5)
