"""Playing episodes, and collecting all that happens in each."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from thrust_rl_core.arrays import Array
from thrust_rl_core.errors import UsageError
from thrust_rl_core.rollout.info_metrics import InfoMetrics
from thrust_rl_core.spaces.columns import INFO, info_columns, stack_optional
from thrust_rl_core.spaces.leaves import nested
from thrust_rl_core.spaces.masks import KEY, flat_mask
from thrust_rl_simulator.envs.adapters import Events
from thrust_rl_simulator.envs.spaces import has_agents, spaces_of
from thrust_rl_simulator.evaluation.episodes import EpisodeRunner, Lineup, Played, Player
from thrust_rl_simulator.evaluation.workbench import Workbench


class EpisodeRecorder:
    """Plays episodes of an environment with one agent."""

    def __init__(self, bench: Workbench, max_steps: int, info_keys: Iterable[str]) -> None:
        env, name = bench.env(), bench.spec.name
        if has_agents(env):
            raise UsageError(
                f"{name} has several agents, and a Minari dataset holds one",
                "To keep the steps of several, train with --keep-steps.",
            )
        self._spaces, self._info = spaces_of(env), InfoMetrics(info_keys)
        self._runner = EpisodeRunner(env, name, max_steps, bench.watchdog, self._note)
        self._rows: list[tuple[list[Array], Array | None, dict[str, float], Any, float]] = []
        self._terminated = self._abandoned = False

    def record(self, player: Player, seed: int, index: int) -> tuple[Played, dict[str, Any] | None]:
        """Return an episode's result, and the fields of Minari's `EpisodeBuffer` unless it was abandoned."""
        self._rows, self._abandoned = [], False
        played = self._runner.play(Lineup(player), seed, index)
        if self._abandoned:
            return played, None
        observations, masks, infos, actions, rewards = zip(*self._rows, strict=True)
        is_last = np.arange(1, len(rewards)) == len(rewards) - 1
        columns = {name.removeprefix(INFO): each for name, each in info_columns(infos).items()}
        if (stacked := stack_optional(KEY, masks)) is not None:
            columns[KEY] = stacked
        leaves = [np.array(each) for each in zip(*observations, strict=True)]
        by_leaf = zip(self._spaces.action.leaves, zip(*actions[1:], strict=True), strict=True)
        return played, {
            "seed": self._runner.seed,
            "observations": self._spaces.observation.join(leaves),
            "actions": nested([(leaf.path, np.array(values)) for leaf, values in by_leaf]),
            "rewards": np.array(rewards[1:]),
            "terminations": is_last & self._terminated,
            "truncations": is_last & (not self._terminated),
            "infos": columns,
        }

    def _note(self, actions: Mapping[str, Any], events: Events) -> None:
        self._abandoned = events.abandoned
        if self._abandoned:
            return
        turn, ending = events.turns.get(""), events.endings.get("")
        self._terminated = bool(ending and ending.terminated)
        leaves = self._spaces.observation.split((turn or events.endings[""]).observation)
        mask = flat_mask(turn.mask, self._spaces.action) if turn else None
        info = self._info.read(events.infos.get(""))
        action = [np.array(leaf.of(actions[""])) for leaf in self._spaces.action.leaves if actions]
        self._rows.append((leaves, mask, info, action, events.rewards.get("", 0.0)))
