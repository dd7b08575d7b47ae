"""From an environment's name to the environment."""

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.errors import EnvironmentFailure, ThrustError, UsageError, suggestion

Env = gym.Env[Any, Any]


@contextmanager
def user_code(what: str) -> Iterator[None]:
    """Report whatever the block raises as a failure of the user's environment."""
    try:
        yield
    except ThrustError:
        raise
    except (Exception, SystemExit) as error:
        raise EnvironmentFailure(f"{what} raised {type(error).__name__}: {error}", _trace(error)) from error


def _trace(error: BaseException) -> str:
    """Format a traceback without our own leading frames."""
    frame = error.__traceback__
    ours = ("thrust_rl", "contextlib", "importlib")
    while frame and frame.tb_next and frame.tb_frame.f_globals.get("__name__", "").startswith(ours):
        frame = frame.tb_next
    return "".join(traceback.format_exception(type(error), error, frame))


class EnvironmentFactory:
    """Resolves a name once, and builds copies of its environment."""

    def __init__(self, spec: EnvironmentSpec) -> None:
        self.spec = spec
        self._source = _resolve(spec.name)

    @property
    def is_bundled(self) -> bool:
        """Whether it is one of Gymnasium's own, of which a process can safely hold many."""
        return isinstance(self._source, EnvSpec) and str(self._source.entry_point).startswith(
            "gymnasium.envs."
        )

    def make(self) -> Env:
        name, arguments = self.spec.name, self.spec.arguments
        with user_code(f"building {name}"):
            try:
                if isinstance(self._source, EnvSpec):
                    env = gym.make(self._source, disable_env_checker=True, **arguments)
                else:
                    env = self._source(**arguments)
            except (gym.error.DependencyNotInstalled, ModuleNotFoundError) as error:
                raise UsageError(f"{name} needs a package that is not installed: {error}") from error
            except TypeError as error:
                if "unexpected keyword argument" not in str(error) and "required positional" not in str(
                    error
                ):
                    raise
                cause = str(error).partition(" was raised from")[0]
                raise UsageError(f"cannot build {name}: {cause}. Check --env-arg.") from error
        for needed in ("reset", "step", "observation_space", "action_space"):
            if not hasattr(env, needed):
                raise UsageError(
                    f"{name} gave a {type(env).__name__} with no {needed}. Return a Gymnasium Env."
                )
        return env

    def make_native(self, copies: int) -> gym.vector.VectorEnv[Any, Any, Any] | None:
        """Build Gymnasium's native vector form, if there is one that takes these arguments."""
        source = self._source
        if not isinstance(source, EnvSpec) or source.vector_entry_point is None or source.additional_wrappers:
            return None
        with user_code(f"building {self.spec.name}"):
            try:
                envs = gym.make_vec(
                    source, copies, vectorization_mode="vector_entry_point", **self.spec.arguments
                )
            except TypeError:
                return None
            if envs.metadata.get("autoreset_mode") == gym.vector.AutoresetMode.NEXT_STEP:
                return envs
            envs.close()
        return None


def registered_spec(name: str) -> EnvSpec:
    """Look an id up in Gymnasium's registry. One without a version means the newest."""
    versions = [spec for spec in gym.registry.values() if name in (spec.id, spec.id.rpartition("-v")[0])]
    if not versions:
        raise UsageError(
            f"unknown environment {name}.{suggestion(name, gym.registry)} "
            "Name a Gymnasium id, module:Id, or your own as my_envs.py:Maze."
        )
    return max(versions, key=lambda spec: spec.version or 0)


def _resolve(name: str) -> EnvSpec | Callable[..., Env]:
    where, _, item = name.rpartition(":")
    if not where:
        return registered_spec(name)
    with user_code(f"importing {where}"):
        module = _import_file(Path(where)) if where.endswith(".py") else _import_module(where)
    if callable(source := getattr(module, item, None)):
        return source  # type: ignore[no-any-return]
    try:
        return registered_spec(item)
    except UsageError:
        hint = suggestion(item, [*vars(module), *gym.registry]) or " Name a class, a factory or an id in it."
        raise UsageError(f"{where} neither defines nor registers {item}.{hint}") from None


def _import_module(name: str) -> ModuleType:
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    if not all(part.isidentifier() for part in name.split(".")):
        raise UsageError(f"{name} is not a module's name. Write module:name, or file.py:name.")
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise UsageError(f"cannot import {name}: {error}. Install it, or check the name.") from error


def _import_file(path: Path) -> ModuleType:
    path = path.expanduser().resolve()
    if not path.is_file():
        raise UsageError(f"there is no file {path}. Check the path in the environment's name.")
    taken = sys.modules.get(path.stem)
    if taken and getattr(taken, "__file__", None) == str(path):
        return taken
    name = f"{path.stem}_from_file" if taken else path.stem
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec
    assert spec.loader
    sys.path.insert(0, str(path.parent))  # so that it can import its neighbours, as a script can
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
