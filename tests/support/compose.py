"""A Compose project on the real engine."""

import json
import os
import secrets
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from support.commands import free_address, until
from thrust_rl import Admin, ThrustError

ROOT = Path(__file__).parents[2]
PREFIX = "thrust-rl-test"
_CHECKOUT = ("services", "thrust_rl", "thrust_rl_core", "protos", "deploy", "envs")
_FILES = ("docker-compose.yml", ".dockerignore", ".env.example", "pyproject.toml", "README.md", "LICENSE")


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, f"{command}\n{done.stdout[-4000:]}\n{done.stderr[-4000:]}"
    return done.stdout


def works(*command):
    return (
        bool(shutil.which(command[0]))
        and subprocess.run(command, capture_output=True, check=False).returncode == 0
    )


def inspect(name):
    return json.loads(run("docker", "inspect", name))[0]


class Project:
    """A copy of the checkout, with a .env of its own."""

    def __init__(self, command, directory, build_settings):
        self.directory, self.name, self.address = (
            directory,
            f"{PREFIX}-{secrets.token_hex(3)}",
            free_address(),
        )
        self._command, self.overrides = command, []
        for folder in _CHECKOUT:
            shutil.copytree(ROOT / folder, directory / folder, ignore=shutil.ignore_patterns("__pycache__"))
        for file in _FILES:
            shutil.copy(ROOT / file, directory)
        self._settings = {"THRUST_RL_PORT": self.address.rpartition(":")[2], **build_settings}
        self.configure()
        self.admin = Admin(self.address)

    def configure(self, **settings):
        self._settings |= settings
        lines = "".join(f"{key}={value}\n" for key, value in self._settings.items())
        (self.directory / ".env").write_text((ROOT / ".env.example").read_text() + lines)

    def __call__(self, *arguments):
        files = [part for file in ("docker-compose.yml", *self.overrides) for part in ("-f", file)]
        # pip would refuse this setting of the host's. The classic builder is the one that every engine has.
        variables = os.environ | {"PIP_INDEX_URL": "", "PIP_FIND_LINKS": "", "PIP_NO_INDEX": "perhaps"}
        variables |= {"DOCKER_BUILDKIT": "0", "COMPOSE_HTTP_TIMEOUT": "600"}
        return run(*self._command, "-p", self.name, *files, *arguments, cwd=self.directory, env=variables)

    def admin_service(self, *arguments):
        return json.loads(self("run", "--rm", "-T", "admin", *arguments, "--json"))

    def containers(self, service=None):
        labels = [f"project={self.name}", "oneoff=False", *([f"service={service}"] if service else [])]
        filters = [part for label in labels for part in ("--filter", f"label=com.docker.compose.{label}")]
        return [inspect(each) for each in run("docker", "ps", "-aq", *filters).split()]

    def until(self, condition, seconds=180):
        def check():
            with suppress(ThrustError):
                status = self.admin.status()
                return condition(status) and status

        return until(check, "a status", seconds, pause=0.2)

    def until_all_simulators_step(self, count, seconds=180):
        """Wait until status lists exactly the simulator containers, and each has sent new steps."""
        hosts = sorted(each["Config"]["Hostname"] for each in self.containers("simulator"))
        assert len(hosts) == count
        first_seen = {}

        def stepping(status):
            rows = status["simulators"]
            moved = [row["env_steps"] > first_seen.setdefault(row["id"], row["env_steps"]) for row in rows]
            return sorted(row["host"] for row in rows) == hosts and all(moved)

        return self.until(stepping, seconds)

    def remove(self):
        print(self("logs", "--no-color", "--tail", 40))  # pytest shows it if the test failed
        self("down", "--volumes", "--remove-orphans", "--timeout", 1)
