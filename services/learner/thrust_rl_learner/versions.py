"""The software that a run was made with."""

import platform
import sys
from pathlib import Path
from typing import Any


def versions() -> dict[str, Any]:
    packages: dict[str, str] = {}
    # The folders' names say all that is needed. Parsing every package's metadata takes 100 times as long.
    for place in sys.path:
        for folder in Path(place).glob("*-*.*-info"):  # as NAME-VERSION.dist-info or .egg-info
            name, version, *_ = folder.stem.split("-")
            packages.setdefault(name.lower().replace("_", "-"), version)
    system = f"{platform.system()} {platform.machine()}"
    return {"python": platform.python_version(), "system": system, "packages": dict(sorted(packages.items()))}
