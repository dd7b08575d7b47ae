import os
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

import thrust_rl
from support.commands import Shell
from thrust_rl_learner.runtime.process import tuned_process

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# The developer's own settings must not reach the commands under test.
for name in [name for name in os.environ if name.startswith("THRUST_RL_") and name != "THRUST_RL_BASE_IMAGE"]:
    del os.environ[name]
# Hundreds of processes are started, and each would compile the product anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Threads that spin while they wait would take the cores from other tests.
os.environ |= {"OMP_WAIT_POLICY": "PASSIVE", "OPENBLAS_THREAD_TIMEOUT": "4"}


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a GPU")


@pytest.fixture(scope="session", autouse=True)
def own_key(tmp_path_factory):
    """Keep the key that signs runs out of the developer's home."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture
def shell(tmp_path):
    with Shell(tmp_path) as shell:
        yield shell


@pytest.fixture(scope="module")
def module_shell(tmp_path_factory):
    with Shell(tmp_path_factory.mktemp("module")) as shell:
        yield shell


@pytest.fixture
def wired(tmp_path):
    from support.wired import Wired

    def make(**settings):
        learner = Wired(tmp_path, **settings)
        stack.callback(learner.writer.close)
        return learner

    with ExitStack() as stack, tuned_process():
        yield make


@pytest.fixture
def train(tmp_path):
    def train(env=None, **settings):
        fixed = {"seed": 0, "run_dir": tmp_path / "run", "listen": "127.0.0.1:0", "progress": False}
        return thrust_rl.train(env, **fixed | settings)

    return train
