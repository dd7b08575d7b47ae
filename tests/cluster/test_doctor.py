"""`doctor` says what a host can do, and what stands in the way."""

import json

from support.certificates import make_certificate
from support.commands import free_address, until

WITHOUT_TORCH = ("-c", "import sys; sys.modules['torch'] = None; from thrust_rl.cli import main; main()")
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def findings(command, code):
    report = json.loads(command.wait(code).stdout)
    assert report["ok"] == (code == 0)
    return {each["name"]: f"{each['verdict']}: {each['text']}" for each in report["checks"]}


def test_what_was_asked_for_and_is_lacking_is_a_problem(shell):
    learner = shell.serve("learner")
    arguments = ("--device", "cuda", "--listen", learner.address, "--learner", free_address(), "--json")
    found = findings(shell("doctor", *arguments, variables=NO_GPU), 1)
    assert found["training"].startswith("ok: it can run a learner")
    assert found["gpu"].startswith("problem: cannot train on cuda")
    assert found["port"].startswith(f"problem: {learner.address} is already in use")
    assert found["learner"].startswith("problem: nothing listens")


def test_each_step_of_a_connection_is_told_apart(shell):
    make_certificate(shell.cwd, "learner")
    make_certificate(shell.cwd, "other")
    tokens = {"THRUST_RL_TOKEN": "simulate", "THRUST_RL_ADMIN_TOKEN": "steer"}
    plain, secure = shell.serve("learner"), free_address()
    tls = ("--tls-cert", "learner.crt", "--tls-key", "learner.key")
    served = shell("learner", "--listen", secure, *tls, variables=tokens)
    until(lambda: "listening" in served.stderr)

    def examine(address, code, *more, variables=tokens):
        addresses = ("--learner", address)
        command = shell("doctor", *addresses, *more, "--json", variables=variables, program=WITHOUT_TORCH)
        return findings(command, code)

    trust = ("--tls-ca", "learner.crt", "--tls-server-name")
    assert "with a certificate that lasts until" in examine(secure, 0, *trust, "learner")["learner"]
    assert "Hostname mismatch" in examine(secure, 1, *trust, "other")["learner"]
    assert "self-signed" in examine(secure, 1, "--tls-ca", "other.crt")["learner"]
    assert "token is missing" in examine(secure, 1, *trust, "learner", variables={})["learner"]
    assert "does not speak TLS" in examine(plain.address, 1, *trust, "learner")["learner"]
    assert "is unknown here" in examine("a..b:1", 1)["learner"]
    found = examine(plain.address.replace("127.0.0.1", "127.1"), 0)  # a name that only the system resolves
    assert found["learner"].startswith("ok: 127.1:")
    assert found["training"].startswith("note: without torch")
