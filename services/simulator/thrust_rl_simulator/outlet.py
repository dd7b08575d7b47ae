"""The way out for recorded steps: through the windows, and past the hook."""

from thrust_rl_core.fragment import Haul
from thrust_rl_core.importing import user_code
from thrust_rl_core.v1.learner_pb2 import Window
from thrust_rl_simulator.hooks import Hook
from thrust_rl_simulator.windows import Windows


class Outlet:
    def __init__(self, hook: Hook | None) -> None:
        self._hook = hook
        self.begin(Window())

    def begin(self, terms: Window) -> None:
        """Discard whatever is held."""
        self._windows = Windows(terms)
        self._ready: list[Haul] = []

    @property
    def may_hold_steps(self) -> bool:
        return self._windows.holds_steps

    def push(self, haul: Haul) -> None:
        self._ready += self._windows.push(haul)

    def abandon(self, copy: int) -> None:
        self._windows.abandon(copy)

    def take(self) -> list[Haul]:
        """Return what is to be sent."""
        ready, self._ready = self._ready, []
        return [haul for haul in ready if not self._is_kept_back(haul)]

    def release(self) -> list[Haul]:
        """Return what is to be sent, with all that the windows hold back."""
        self._ready += self._windows.release()
        return self.take()

    def close(self) -> None:
        if self._hook:
            self._hook.close()

    def _is_kept_back(self, haul: Haul) -> bool:
        if self._hook is None:
            return False
        with user_code("the hook"):
            if kept := bool(self._hook.keep_back(haul.fragment)):
                self._hook.kept.add(haul.fragment)
        return kept
