"""What a user gets from a fresh clone. These install from the package index, and take several minutes."""

import json
import os
import re
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CLEAN = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
# Blocks that need containers, keys or other machines have tests of their own, in tests/containers.
ELSEWHERE = re.compile(
    r"docker|kubectl|gpu-host|openssl| \.env\b|THRUST_RL_ENV=|^make (run|test)", re.MULTILINE
)
BLOCKS = {
    f"{page.name} {index}": (language, text)
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    for index, (language, text) in enumerate(
        re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.DOTALL)
    )
    if not ELSEWHERE.search(text)
}


def run(*command, cwd, variables=CLEAN):
    variables = variables | {"XDG_STATE_HOME": os.environ["XDG_STATE_HOME"]}  # where learners leave tokens
    done = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    run("git", "clone", "--quiet", ROOT, clone := tmp_path_factory.mktemp("clone"), cwd=ROOT)
    return clone


def install(folder, *requirements):
    venv.create(folder, symlinks=True, with_pip=True)
    run(folder / "bin/pip", "install", "--quiet", "--no-compile", *requirements, cwd=folder)
    return folder / "bin"


@pytest.fixture(scope="module")
def wheel(clone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", clone, cwd=folder)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def from_wheel(wheel, tmp_path_factory):
    return install(tmp_path_factory.mktemp("from-wheel"), wheel)


def assert_trains(tools, folder):
    assert re.fullmatch(r"thrust-rl \d+\.\d+\.\d+\n", run(tools / "thrust-rl", "--version", cwd=folder))
    command = ("train", "CartPole-v1", "--target-return", "475", "--steps", "1e6", "--json")
    assert json.loads(run(tools / "thrust-rl", *command, cwd=folder))["reason"] == "target"


def test_the_wheel_is_whole_and_trains(wheel, from_wheel, tmp_path):
    names = zipfile.ZipFile(wheel).namelist()
    assert sum(name.endswith("/py.typed") for name in names) == 4
    assert {Path(name).name for name in names} >= {
        "LICENSE",
        *(each.name for each in ROOT.glob("protos/**/*.proto")),
    }
    assert_trains(from_wheel, tmp_path)


def test_an_install_from_git_trains(clone, tmp_path):
    assert_trains(install(tmp_path / "environment", f"git+file://{clone}"), tmp_path)


def test_the_simulators_install_is_small_and_serves_a_learner(clone, shell):
    tools = install(shell.cwd / "environment", f"git+file://{clone}#subdirectory=services/simulator")
    size = sum(each.lstat().st_size for each in (shell.cwd / "environment").rglob("*"))
    print(f"the simulator's environment takes {size / 1e6:.0f} MB")
    assert size < 200e6
    learner = shell.serve("learner", "CartPole-v1", "--target-return", 100, "--steps", "1e6")
    run(tools / "thrust-rl", "doctor", "--learner", learner.address, cwd=shell.cwd)
    run(tools / "thrust-rl", "simulator", "--learner", learner.address, cwd=shell.cwd)
    assert learner.command.json()["reason"] == "target"
    refusal = subprocess.run([tools / "thrust-rl", "train", "CartPole-v1"], capture_output=True, text=True)
    assert (refusal.returncode, "install thrust-rl itself" in refusal.stderr) == (2, True)


@pytest.fixture(scope="module")
def variables(from_wheel, wheel):
    others = ("mpe2", "pettingzoo", "eclipse-sumo", "sumo-rl", "highway-env")
    run(from_wheel / "pip", "install", "--quiet", f"{wheel}[atari,data,tune]", *others, cwd=from_wheel)
    return CLEAN | {"PATH": f"{from_wheel}{os.pathsep}{CLEAN['PATH']}", "GLOO_SOCKET_IFNAME": "lo"}


@pytest.mark.parametrize("name", BLOCKS)
def test_the_commands_in_the_docs_run(name, clone, variables):
    language, text = BLOCKS[name]
    # A bare `wait` would not tell whether a command in the background failed.
    script = text.replace(" &\n", " & started+=($!)\n") + 'for id in "${started[@]}"; do wait "$id"; done'
    command = ["python", "-c", text] if language == "python" else ["bash", "-ec", script]
    run(*command, cwd=clone, variables=variables)
