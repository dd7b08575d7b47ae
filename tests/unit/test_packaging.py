import ast
import re
import subprocess
import tomllib
from pathlib import Path

import pytest

from thrust_rl_core.config import load_config

ROOT = Path(__file__).parents[2]
RESTART = ROOT / "services/restart_on_crash.sh"


def requirements(service):
    lines = (ROOT / "services" / service / "requirements.txt").read_text().splitlines()
    return {line for line in lines if not line.startswith(("#", "-r"))}


def test_the_images_requirements_are_the_packages():
    declared = set(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    (torch,) = re.findall(r"'(torch.*?)'", (ROOT / "services/learner/Dockerfile").read_text())
    assert requirements("simulator") | requirements("learner") | {torch} == declared
    assert torch not in requirements("simulator")
    light = tomllib.loads((ROOT / "services/simulator/pyproject.toml").read_text())["project"]
    assert {*light["dependencies"], *light["optional-dependencies"]["images"]} == requirements("simulator")


@pytest.mark.parametrize(
    ("options", "passed_on", "warns"), [("", "http://shell", True), ("--no-index", "--no-index", False)]
)
def test_a_build_follows_pips_own_variables_only_with_a_warning(tmp_path, options, passed_on, warns):
    (pip := tmp_path / "bin/pip").parent.mkdir()
    pip.write_text('#!/bin/sh\nshift 3; echo $PIP_INDEX_URL "$@"')
    pip.chmod(0o755)
    variables = {"PIP_INDEX_URL": "http://shell", "THRUST_RL_PIP_OPTIONS": options}
    command = [ROOT / "services/pip_install.sh", tmp_path, "numpy"]
    done = subprocess.run(command, env=variables, capture_output=True, text=True, check=True)
    assert (done.stdout, "Compose ignores .env" in done.stderr) == (f"{passed_on} numpy\n", warns)


@pytest.mark.parametrize("last", [0, 2])
def test_a_container_restarts_a_crash_and_not_a_wrong_setting(tmp_path, last):
    program = f"[ -e crashed ] && exit {last}; touch crashed; exit 1"
    done = subprocess.run([RESTART, "sh", "-c", program], cwd=tmp_path, capture_output=True, check=False)
    assert (done.returncode, done.stderr.count(b"Starting it again")) == (last, 1)


def test_a_container_that_is_stopped_waits_for_its_command_and_ends_as_that_does():
    program = "trap 'sleep 0.2; exit 7' TERM; echo; while :; do sleep 0.05; done"
    with subprocess.Popen([RESTART, "sh", "-c", program], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
        assert process.wait() == 7


def test_every_variable_of_the_compose_files_is_documented_and_known(caplog):
    files = [ROOT / "docker-compose.yml", *ROOT.glob("deploy/compose.*.yml")]
    used = {name for file in files for name in re.findall(r"\$\{(\w+)", file.read_text())}
    example = dict(re.findall(r"^#(\w+)=(.*)", (ROOT / ".env.example").read_text(), re.MULTILINE))
    assert used == example.keys()
    assert load_config(environ=example | {"THRUST_RL_CONFIG": ""}).env_args == {"delay": 0.01}
    assert not caplog.messages


def test_no_package_has_more_than_twelve_modules_and_none_has_code_that_loads_with_it():
    roots = [ROOT / "thrust_rl", ROOT / "thrust_rl_core", *ROOT.glob("services/*/thrust_rl_*")]
    inits = [init for root in roots for init in root.rglob("__init__.py")]
    assert len(inits) > 20
    for package in (init.parent for init in inits if init.parent.name != "v1"):
        assert len(list(package.glob("*.py"))) <= 12, package
    with_code = {init.parent.name for init in inits if len(ast.parse(init.read_bytes()).body) > 1}
    assert with_code == {"thrust_rl", "cli", "thrust_rl_core", "config"}
