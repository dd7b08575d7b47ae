import ast
import re
import tomllib
from pathlib import Path

from thrust_rl_core.config import load_config

ROOT = Path(__file__).parents[2]


def requirements(service):
    lines = (ROOT / "services" / service / "requirements.txt").read_text().splitlines()
    return {line for line in lines if not line.startswith(("#", "-r"))}


def test_the_images_requirements_are_the_packages():
    declared = set(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    (torch,) = re.findall(r"'(torch.*?)'", (ROOT / "services/learner/Dockerfile").read_text())
    assert requirements("simulator") | requirements("learner") | {torch} == declared
    assert torch not in requirements("simulator")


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
