"""The building of an environment from its name, arguments and wrappers."""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.errors import ArgumentError, UsageError, suggestion
from thrust_rl_core.secret_arguments import revealed
from thrust_rl_core.user_code import importing
from thrust_rl_core.user_code.findings import warn_about_normalizers
from thrust_rl_core.user_code.importing import user_code
from thrust_rl_simulator.envs.placeholders import DEFAULT_FIRST_PORT, Placeholders
from thrust_rl_simulator.envs.vectorized import FirstCopy, VectorEnv, as_vector_env, is_vectorized
from thrust_rl_simulator.envs.wrappers import WRAPPERS

Env = Any  # Gymnasium's, PettingZoo's, or whatever has their methods


class EnvironmentFactory:
    """Resolves a name once, and builds copies of its environment. `close` frees their ports and folders."""

    def __init__(
        self, spec: EnvironmentSpec, first_port: int = DEFAULT_FIRST_PORT, is_bare: bool = False
    ) -> None:
        """One that `is_bare` leaves out the wrappers that change what an agent sees or does."""
        self._is_bare = is_bare
        self.left_out: list[str] = []
        self.spec, self._first_port = spec, first_port
        self._source = _resolve(spec.name)
        self._wrappers = [_wrapper(each["name"]) for each in spec.wrappers]
        self._placeholders: dict[int, ExitStack] = {}  # by the id of the copy
        self._arguments: dict[int, dict[str, Any]] = {}  # that each copy has, likewise
        self._discarded: Env = None  # the latest

    @property
    def is_bundled(self) -> bool:
        """Whether it is one of Gymnasium's own, of which a process can safely hold many."""
        entry_point = self._source.entry_point if isinstance(self._source, EnvSpec) else ""
        return str(entry_point).startswith("gymnasium.envs.")

    def make(self) -> Env:
        arguments = self.spec.arguments
        with ExitStack() as stack:
            placeholders = stack.enter_context(Placeholders(self._first_port))
            env = self._make(arguments, placeholders)
            stack.pop_all()
        key = id(env.envs if isinstance(env, FirstCopy) else env)
        self._placeholders[key], self._arguments[key] = placeholders, arguments
        return env

    def is_outdated(self, env: Env) -> bool:
        """Return whether `spec` has been given other arguments than a copy, or a vector of them, has."""
        return self._arguments[id(env)] != self.spec.arguments

    def renewed(self, env: Env) -> Env:
        """Pass the new arguments to a copy's `set_arguments`, or else close it and build another."""
        old, new = self._arguments.pop(id(env)), self.spec.arguments
        changes = {key: value for key, value in new.items() if old.get(key, ...) != value}
        if old.keys() - new.keys() or not self._set_arguments(env, changes):
            self.discard(env)
            env = self.make_like(env)
        self._arguments[id(env)] = new
        return env

    def make_like(self, env: Env) -> Env:
        """Build a copy, or a vector of as many, to take the place of one that is discarded."""
        if not is_vectorized(env):
            return self.make()
        if not self.is_bundled:
            return self.make().envs
        envs = self.make_native(env.num_envs) or gym.vector.SyncVectorEnv([self.make] * env.num_envs)
        self._arguments[id(envs)] = self.spec.arguments
        return envs

    def discard(self, env: Env) -> None:
        """Close a copy, unless that has been done, and free its port and folder."""
        self._arguments.pop(id(env), None)
        if env is not self._discarded:
            self._discarded = env
            with self._placeholders.pop(id(env), ExitStack()):
                close(env)

    def _set_arguments(self, env: Env, changes: dict[str, Any]) -> bool:
        """Call the environment's method of this name, and return False if there is none that can serve."""
        if is_vectorized(env):  # the method of one of its copies would leave the others as they were
            method = getattr(env.unwrapped, "set_arguments", None)
        else:
            method = wrapped_attribute(env, "set_arguments")
        if not method or ("max_episode_steps" in changes and isinstance(self._source, EnvSpec)):
            return False
        with suppress(ValueError):  # a later command builds it with these arguments, so that must work too
            try:
                inspect.signature(_maker(self._source)).bind_partial(**changes)
            except TypeError as error:
                raise ArgumentError(f"cannot build {self.spec.name}: {error}") from error
        method(**changes)
        return True

    def _make(self, env_args: dict[str, Any], placeholders: Placeholders) -> Env:
        name, source = self.spec.name, self._source
        env = _build(name, source, arguments=revealed(placeholders.expand(env_args)), setting="--env-arg")
        for wrapper, named in zip(self._wrappers, self.spec.wrappers, strict=True):
            label = named["name"]
            try:
                args = revealed(placeholders.expand(named["args"]), label)
                if ":" not in label:  # Gymnasium's wrappers want shapes as tuples, which JSON lacks
                    args = {key: tuple(each) if type(each) is list else each for key, each in args.items()}
                    if is_vectorized(env):
                        env, wrapper = as_vector_env(env), _vector_wrapper(label)
                wrapped = _build(label, wrapper, env, arguments=args, setting="its args")
                if self._is_bare and _changes_interface(env, wrapped):
                    self.left_out.append(label)
                else:
                    env = wrapped
            except BaseException:
                with user_code(f"closing {name}"):
                    close(env)
                raise
        for needed in ("reset", "step", "observation_space", "action_space"):
            if not hasattr(env, needed):
                raise UsageError(
                    f"{name} gave a {type(env).__name__} with no {needed}", "Return a Gymnasium Env."
                )
        warn_about_normalizers(type(each).__name__ for each in layers_of(env))
        if not is_vectorized(env):
            return env
        with user_code(name):
            return FirstCopy(as_vector_env(env))

    def make_native(self, copies: int) -> VectorEnv | None:
        """Build the native vector form of one of Gymnasium's own tasks, if that is the same task.

        Another package's need not be, and even Gymnasium's reads a missing time limit in another way.
        """
        source, arguments = self._source, self.spec.arguments
        if not isinstance(source, EnvSpec) or source.vector_entry_point is None or source.additional_wrappers:
            return None
        limit = arguments.get("max_episode_steps", source.max_episode_steps)
        if not (self.is_bundled and isinstance(limit, int) and limit > 0):
            return None
        if self._wrappers or Placeholders.is_needed_for(arguments):
            return None
        with user_code(f"building {self.spec.name}"):
            try:
                envs = gym.make_vec(source, copies, "vector_entry_point", **arguments)
            except TypeError:
                return None
            if envs.metadata.get("autoreset_mode") == gym.vector.AutoresetMode.NEXT_STEP:
                self._arguments[id(envs)] = arguments
                return envs
            envs.close()
        return None

    def close(self) -> None:
        while self._placeholders:
            self._placeholders.popitem()[1].close()


def layers_of(env: Env) -> Iterator[Env]:
    """Yield an environment's wrappers from the outside in, and then the environment itself."""
    yield env
    own = getattr(env, "__dict__", {})
    inner = next((own[name] for name in ("env", "aec_env", "venv") if own.get(name) is not None), env)
    if inner is env and isinstance(copies := own.get("envs"), list) and is_vectorized(env):
        inner = copies[0]
    if inner is not env:
        yield from layers_of(inner)


def wrapped_attribute(env: Env, name: str) -> Any:
    """Return an attribute of the outermost wrapper or environment that has it, or else None."""
    return next((getattr(each, name) for each in layers_of(env) if hasattr(each, name)), None)


def close(env: Env) -> None:
    if hasattr(env, "close"):
        env.close()


def _build(name: str, source: EnvSpec | Callable[..., Env], *given: Env, arguments: Any, setting: str) -> Env:
    """Build an environment from an entry of Gymnasium's registry, a class or a factory, or wrap one."""
    with importing.building(name):
        try:
            if not isinstance(source, EnvSpec):
                with importing.checking_arguments(name, source, given, arguments, setting):
                    return source(*given, **arguments)
            maker = _maker(source)
            passed_on = {key: each for key, each in arguments.items() if key != "max_episode_steps"}
            with importing.checking_arguments(name, maker, (), source.kwargs | passed_on, setting):
                try:
                    return gym.make(source, disable_env_checker=True, **arguments)
                except TypeError as error:  # Gymnasium raises the constructor's again, without its traceback
                    raise error.__context__ or error from None
        except gym.error.DependencyNotInstalled as error:
            raise ModuleNotFoundError(str(error)) from error


def _changes_interface(inner: Env, outer: Env) -> bool:
    if not isinstance(getattr(inner, "action_space", None), gym.Space):
        return False  # it may need the wrapper in order to run at all
    spaces = [(each.observation_space, each.action_space) for each in (inner, outer)]
    return isinstance(outer, gym.ActionWrapper | gym.ObservationWrapper) or spaces[0] != spaces[1]


def _maker(source: EnvSpec | Callable[..., Env]) -> Any:
    entry = source.entry_point if isinstance(source, EnvSpec) else source
    return entry if callable(entry) else load_env_creator(str(entry))


def _wrapper(name: str) -> Callable[..., Env]:
    if ":" in name:
        return importing.find(name)
    if name in WRAPPERS:
        return WRAPPERS[name]
    if name not in gym.wrappers.__all__ or not callable(found := getattr(gym.wrappers, name)):
        raise UsageError(
            f"Gymnasium has no wrapper {name}.{suggestion(name, [*gym.wrappers.__all__, *WRAPPERS])} "
            "Name your own as file.py:Name."
        )
    return found  # type: ignore[no-any-return]


def _vector_wrapper(name: str) -> Callable[..., Env]:
    """Return the form of one of Gymnasium's wrappers that takes a vectorised environment."""
    if name not in gym.wrappers.vector.__all__:
        raise UsageError(
            f"{name} cannot wrap a vectorised environment", "Apply it to each copy in your code."
        )
    return getattr(gym.wrappers.vector, name)  # type: ignore[no-any-return]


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
    if name in importing.provided:
        return importing.provided[name]  # type: ignore[no-any-return]
    where, _, item = name.rpartition(":")
    if not where:
        return registered_spec(name)
    module = importing.module_at(where)
    if callable(source := getattr(module, item, None)):
        return source  # type: ignore[no-any-return]
    for kind in ("parallel", "aec"):  # PettingZoo's registries, of which the first has the cheaper form
        if item in getattr(games := sys.modules.get("pettingzoo"), f"{kind}_registry", ()):
            return partial(games.make, kind, item)  # type: ignore[union-attr]
    try:
        return registered_spec(item)
    except UsageError:
        if item in getattr(sys.modules.get("gym.envs.registration"), "registry", ()):
            remedy = f"Run pip install shimmy, and name it as gym:make --env-arg id={name} --wrapper FromGym"
            raise UsageError(f"{item} is registered with the old package gym", remedy) from None
        known = [*vars(module), *gym.registry, *getattr(module, "aec_registry", ())]
        hint = suggestion(item, known) or " Name a class, a factory or an id in it."
        raise UsageError(f"{where} neither defines nor registers {item}.{hint}") from None
