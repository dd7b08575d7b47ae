"""Images built without a registry or an index: from a base made here, and wheels fetched by the host."""

import functools
import os
import shlex
import shutil
import sys
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from support.compose import PREFIX, ROOT, Project, run, works

# The same on every run, since it is part of the key of every cached layer.
WHEEL_PORT = int(os.environ.get("WHEEL_PORT", 18471))


def compose_commands():
    """Return those in COMPOSE_COMMANDS, with colons between them, or else whichever are installed."""
    if named := os.environ.get("COMPOSE_COMMANDS"):
        return named.split(":")
    return [each for each in ("docker-compose", "docker compose") if works(*each.split(), "version")] or [
        "docker compose"
    ]


@pytest.fixture(scope="session")
def base_image():
    if not works("docker", "info"):
        pytest.skip("there is no Docker Engine to talk to")
    name = os.environ.get("THRUST_RL_BASE_IMAGE", "thrust-rl-base")
    if not works("docker", "image", "inspect", name):
        run(ROOT / "scripts/make_base_image.sh", name)
    return name


@pytest.fixture(scope="session")
def build_settings(base_image):
    version = run("docker", "run", "--rm", base_image, "python3", "-V").split()[1]
    wheels = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "thrust-rl", "wheels")
    wanted = ("-r", ROOT / "services/learner/requirements.txt", "torch", "hatchling", "cowsay")
    run(
        sys.executable,
        "-m",
        "pip",
        "download",
        "--only-binary=:all:",
        "--python-version",
        version,
        "-d",
        wheels,
        *wanted,
    )
    handler = functools.partial(SimpleHTTPRequestHandler, directory=wheels)
    with ThreadingHTTPServer(("127.0.0.1", WHEEL_PORT), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield {
            "THRUST_RL_BASE_IMAGE": base_image,
            "THRUST_RL_IMAGE_PREFIX": PREFIX,
            "THRUST_RL_BUILD_NETWORK": "host",
            "THRUST_RL_TORCH_INDEX": "same",
            "THRUST_RL_PIP_OPTIONS": f"--no-index --find-links http://127.0.0.1:{WHEEL_PORT}/",
        }
        server.shutdown()


@pytest.fixture(scope="session", params=compose_commands(), ids=lambda each: "-".join(Path(each).parts[-3:]))
def compose(request, build_settings, tmp_path_factory):
    """A Compose command that has built the images."""
    command = shlex.split(request.param)
    assert shutil.which(command[0]), f"{request.param} is not installed"
    Project(command, tmp_path_factory.mktemp("build"), build_settings)("build")
    return command


@pytest.fixture
def project(compose, build_settings, tmp_path):
    project = Project(compose, tmp_path, build_settings)
    yield project
    project.remove()
