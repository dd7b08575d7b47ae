"""The copies of a simulator's environment: building them, changing their arguments, and lending one."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.errors import ThrustError
from thrust_rl_core.rollout.agent_runner import Snapshots
from thrust_rl_core.user_code.importing import user_code
from thrust_rl_simulator.envs.factory import Env, EnvironmentFactory, close
from thrust_rl_simulator.envs.vector import Lender, NativeVector
from thrust_rl_simulator.envs.vectorized import FirstCopy
from thrust_rl_simulator.supervision.watchdog import Phase, Watchdog


class Copies:
    """Holds the `first` copy until a `holder` steps it with the others."""

    def __init__(self, spec: EnvironmentSpec, first_port: int, watchdog: Watchdog) -> None:
        self._spec, self._watchdog = spec, watchdog
        self.factory = EnvironmentFactory(spec, first_port)
        self.first = self.make()
        self.holder: Lender | None = None
        self.changes: Mapping[str, Any] = {}  # that `set-env` has made, which may be yet to take effect

    @property
    def in_one_step(self) -> int:
        """How many copies step whenever a lent one does."""
        return self.first.envs.num_envs if isinstance(self.first, FirstCopy) else 1

    @property
    def are_native(self) -> bool:
        """Whether they are one vector, which resets them by itself."""
        return isinstance(self.holder, NativeVector)

    @property
    def can_lend(self) -> bool:
        """Whether one can be lent without abandoning an episode."""
        return self._lends_spare or self.holder is None or self.holder.idle_copy() is not None

    def make(self) -> Env:
        self._watchdog.enter(Phase.BUILD)
        return self.factory.make()

    def renewed(self, env: Env) -> Env:
        """Return a copy with the arguments in force, which may be the one that is given."""
        if not self.factory.is_outdated(env):
            return env
        self._watchdog.enter(Phase.BUILD)
        return self.factory.renewed(env)

    def follow_change(self, snapshots: Snapshots) -> bool:
        """Put new arguments in force if these snapshots are of the new task, and return whether it did.

        The learner tells an episode's task by the version of its first step.
        """
        changes = self.changes
        if changes.items() <= self.factory.spec.arguments.items():
            return False
        if not all(changes.items() <= each.environment_spec.arguments.items() for each in snapshots.values()):
            return False
        self.factory.spec = self._spec.changed(changes)
        return True

    @contextmanager
    def lending(self, trial: Mapping[str, Any]) -> Iterator[Env]:
        """Lend a copy, with any arguments of a `trial`. If that fails, the copy is rebuilt."""
        factory, first, in_force = self.factory, self.first, self.factory.spec
        factory.spec, env = self._spec.changed({**self.changes, **trial}), None
        try:
            with user_code(self._spec.name):
                env = self.make() if self._lends_spare else self._idle_copy()
                env = self.renewed(env)
            if isinstance(first, FirstCopy):
                first.envs = env
            yield first if isinstance(first, FirstCopy) else env
        except ThrustError:
            if trial and not self._lends_spare:
                factory.spec = in_force
                self._watchdog.enter(Phase.BUILD)
                with user_code(self._spec.name):
                    factory.discard(env)
                    env = factory.make_like(env)
            raise
        finally:
            factory.spec = in_force
            self._take_back(env)
            self._watchdog.enter(Phase.OURS)

    def close(self) -> None:
        if self.holder:
            self.holder.close()
        else:
            close(self.first)

    @property
    def _lends_spare(self) -> bool:
        """Whether their vector is Gymnasium's own, beside which one more copy is harmless."""
        return self.are_native and not isinstance(self.first, FirstCopy)

    def _idle_copy(self) -> Env:
        if self.holder:
            return self.holder.idle_copy()
        return self.first.envs if isinstance(self.first, FirstCopy) else self.first

    def _take_back(self, env: Env) -> None:
        if self._lends_spare:
            self.factory.discard(env)
        elif self.holder:
            self.holder.take_back(env)
        elif isinstance(self.first, FirstCopy):
            self.first.envs = env
        else:
            self.first = env
