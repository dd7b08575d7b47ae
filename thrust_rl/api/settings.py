"""Classes and functions that are given to the Python API, where a config has names."""

import copy
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from thrust_rl_core.config import Config, load_config
from thrust_rl_core.user_code import importing

# The settings that name code, the sections that hold such a setting, and its key there or in a wrapper.
_CODE = ("env", "wrappers", "algo", "hook", "reward", "observations.encoder", "hindsight.reward")
_SECTIONS = ("observations", "hindsight")
_INNER_CODE = ("name", "encoder", "reward")


@contextmanager
def configured(settings: Mapping[str, Any], file: str | os.PathLike[str] | None) -> Iterator[Config]:
    """Load a config whose `env`, `wrappers`, `algo`, `hook`, encoder and reward functions may be objects."""
    importing.forget_edited_files()
    objects: dict[str, Any] = {}

    def name(thing: Any) -> Any:
        if thing is None or isinstance(thing, str | os.PathLike):
            return thing
        if isinstance(thing, Mapping):
            return {key: name(each) if key in _INNER_CODE else each for key, each in thing.items()}
        if isinstance(thing, list | tuple):
            return [name(each) for each in thing]
        return name_of(thing, objects)

    named = {key: name(each) if key in _CODE + _SECTIONS else each for key, each in settings.items()}
    config = load_config(named, file=file)
    with importing.providing(objects | _registered_here(config.env)):
        yield config


def name_of(thing: Any, objects: dict[str, Any]) -> Any:
    """Return the name that imports `thing`, or else one under which it is put among `objects`."""
    if hasattr(thing, "step") and hasattr(thing, "reset") and not isinstance(thing, type):
        label, thing = type(getattr(thing, "unwrapped", thing)).__name__, partial(copy.deepcopy, thing)
    elif callable(thing):
        label = getattr(getattr(thing, "func", thing), "__name__", type(thing).__name__)
        for module in ("thrust_rl.algorithms", getattr(thing, "__module__", "__main__")):  # ours may move
            if module != "__main__" and getattr(sys.modules.get(module), label, None) is thing:
                return f"{module}:{label}"
    else:
        return thing  # for the config to refuse
    name = f"__main__:{label.strip('<>')}"
    while objects.setdefault(name, thing) is not thing:
        name += "_"
    return name


def _registered_here(name: str | None) -> dict[str, Any]:
    """Return an id that this process has registered, of which another would not know."""
    gymnasium = sys.modules.get("gymnasium")
    spec = gymnasium.registry.get(name) if gymnasium else None
    return {name: spec} if name and spec and not str(spec.entry_point).startswith("gymnasium.envs.") else {}
