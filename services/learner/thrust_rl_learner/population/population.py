"""Population-based training (Jaderberg et al., 2017), with one replay, as in SEARL (Franke et al., 2021)."""

import json
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from thrust_rl_core.archive import under_prefix, with_prefix
from thrust_rl_core.arrays import Array
from thrust_rl_core.config import Config
from thrust_rl_core.config.loading import changed
from thrust_rl_core.config.search import search_ranges
from thrust_rl_core.errors import FormatError, UsageError
from thrust_rl_core.fragment import Fragment
from thrust_rl_core.policy.snapshot import Actor
from thrust_rl_core.v1.admin_pb2 import MemberStatus
from thrust_rl_learner.algorithms.base import Algorithm, Losses, State
from thrust_rl_learner.buffers.experience import Experience
from thrust_rl_learner.population.turn import Score, Turn, comparable
from thrust_rl_learner.population.variation import check_can_vary, first_settings, perturbed

TURN_STEPS, TURN_BATCHES = 200, 8
REPLACED_SHARE = 0.25


@dataclass
class Member:
    algorithm: Algorithm
    settings: dict[str, Any]
    built_rate: float  # its learning rate before `set-lr` or a decay
    score: Score | None = None
    parent: int | None = None


class Population(Algorithm):
    """Members that take turns acting. After each round, the weakest become changed copies of the strongest.

    Where steps can be reused, all members train on every step. Otherwise only the one that acts does.
    """

    def __init__(
        self,
        build: Callable[[int, Config, Algorithm | None], Algorithm],
        config: Config,
        algo: str,
        lineage: Callable[[], Path] | None,
        saved: State | None = None,
    ) -> None:
        """`build` takes a member's index and config, and a member whose steps it is to share."""
        assert config.population
        self._build, self._config, self._lineage = build, config, lineage
        self._ranges = search_ranges(config, algo, saved.values["members"][0]["settings"] if saved else None)
        self._random = np.random.default_rng(config.seed)
        self._members: list[Member] = []
        for index, settings in enumerate(first_settings(self._ranges, config.population, self._random)):
            self._members.append(self._member(index, settings))
            check_can_vary(self._ranges, self._first)
        self.flow, self.device = self._first.flow, self._first.device
        self.needs_whole_windows = self._first.needs_whole_windows
        self.trains_on_evaluations = self._first.trains_on_evaluations
        self.spec = self._first.spec  # type: ignore[misc]
        self._waiting = list(range(config.population))  # for their turn in this round; the first is acting
        self._turn_steps = config.turn_steps or max(TURN_STEPS, TURN_BATCHES * self.flow.batch)
        self._turn = Turn(0, self._turn_steps)
        self._version = self._steps = 0
        self._has_ended = False

    @property
    def learning_rate(self) -> float:
        """The acting member's rate. Setting it scales every member's."""
        return self._acting.algorithm.learning_rate

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        factor = rate / self.learning_rate
        for member in self._members:
            member.algorithm.learning_rate *= factor

    def status(self) -> list[MemberStatus]:
        return [
            MemberStatus(
                settings={key: json.dumps(value) for key, value in member.settings.items()},
                score=score if member.score else None,
                acting=member is self._acting,
                parent=member.parent,
            )
            for member, score in zip(self._members, self._scores(), strict=True)
        ]

    def end(self) -> bool:
        """Make the strongest member's policy the last one. Return whether that is another policy."""
        acting, self._has_ended = self._acting, any(member.score for member in self._members)
        return acting is not self._acting

    def receive(self, fragment: Fragment, sender: str) -> None:
        self._first.receive(fragment, sender)
        self._steps += len(fragment)
        self._turn.observe(fragment, sender)
        if score := self._turn.score():
            self._members[self._waiting.pop(0)].score = score
            self._waiting = self._waiting or self._select()
            self._turn = Turn(self._version + 1, self._turn_steps)

    def steps_wanted(self) -> int:
        return self._acting.algorithm.steps_wanted()

    def backlog(self) -> int:
        return self._acting.algorithm.backlog()

    def has_optional_update(self) -> bool:
        return any(each.has_optional_update() for each in self._algorithms)

    def steps_held(self) -> int:
        return self._first.steps_held()

    def release_held_steps(self) -> None:
        self._first.release_held_steps()

    def drop_stale(self, version: int) -> Counter[str]:
        self._version = version
        return self._first.drop_stale(version)

    def forget_steps(self, newest_kept: int) -> None:
        for algorithm in self._algorithms:
            algorithm.forget_steps(newest_kept)

    def forget_scores(self) -> None:
        """Begin the round again, since the environment has changed."""
        self._members = [replace(member, score=None) for member in self._members]
        self._waiting, self._turn = self._ranking(), Turn(self._version + 1, self._turn_steps)

    def update(self) -> Losses | None:
        """Return the acting member's losses, or another's. One that diverges only loses its place."""
        acting = self._acting.algorithm
        others = [each for each in self._algorithms if each is not acting and self.flow.reuses_steps]
        due = [each for each in (acting, *others) if not each.steps_wanted() or each.has_optional_update()]
        return next(filter(None, [each.update() for each in due]), None)

    def rate_ratio(self) -> float:
        return self._acting.algorithm.rate_ratio()

    def kept_experience(self) -> Experience | None:
        return self._first.kept_experience()

    def alarm(self) -> Exception | None:
        return next(filter(None, (each.alarm() for each in self._algorithms)), None)

    def actor(self) -> Actor:
        return self._acting.algorithm.actor()

    def state(self) -> State:
        states = [each.state() for each in self._algorithms]
        members, tensors = [], dict[str, Array]()
        for index, (member, state) in enumerate(zip(self._members, states, strict=True)):
            facts = {"settings": member.settings, "score": member.score, "parent": member.parent}
            members.append(facts | {"values": state.values})
            tensors |= with_prefix(f"member-{index}/", state.without_steps().tensors)
        random = self._random.bit_generator.state
        values = {"members": members, "waiting": [*self._waiting], "steps": self._steps, "random": random}
        return State(values, tensors, lambda: with_prefix("member-0/", states[0].tensors))

    def load_state(self, state: State) -> None:
        values = state.values
        if len(values.get("members", ())) != len(self._members):
            raise FormatError(f"it is not of a population of {len(self._members)}")
        for index, saved in enumerate(values["members"]):
            if saved["settings"].keys() != self._members[index].settings.keys():
                raise FormatError("its members differ in other settings than this search names")
            member = self._member(index, saved["settings"])
            tensors = under_prefix(f"member-{index}/", state.tensors)
            member.algorithm.load_state(State(saved["values"], tensors))
            member.score, member.parent = saved["score"] and Score(*saved["score"]), saved["parent"]
            self._members[index] = member
        self._waiting = [range(len(self._members))[index] for index in values["waiting"]] or self._ranking()
        self._steps, self._random.bit_generator.state = int(state.number("steps")), values["random"]

    def start_from(self, actor: Actor, state: State | None) -> None:
        for algorithm in self._algorithms:
            algorithm.start_from(actor, state)

    @property
    def _first(self) -> Algorithm:
        """The member through which the steps that all share are stored and saved."""
        return self._members[0].algorithm

    @property
    def _algorithms(self) -> list[Algorithm]:
        return [member.algorithm for member in self._members]

    @property
    def _acting(self) -> Member:
        return self._members[self._ranking()[-1] if self._has_ended else self._waiting[0]]

    def _scores(self) -> list[float]:
        return comparable([member.score for member in self._members])

    def _ranking(self) -> list[int]:
        """Return the members' indices, the weakest first."""
        return sorted(range(len(self._members)), key=self._scores().__getitem__)

    def _member(self, index: int, settings: dict[str, Any]) -> Member:
        sibling = self._first if self._members else None
        algorithm = self._build(index, changed(self._config, settings), sibling)
        return Member(algorithm, settings, algorithm.learning_rate)

    def _select(self) -> list[int]:
        """Replace the weakest members, and return the order of the next round.

        Who acts later has trained for longer. So the strong go last, and are not replaced for that alone.
        """
        ranking, scores = self._ranking(), self._scores()
        count = max(1, int(REPLACED_SHARE * len(ranking)))
        pairs = zip(ranking[:count], reversed(ranking), strict=False)
        parents = {weak: strong for weak, strong in pairs if scores[weak] < scores[strong]}
        self._record(scores, parents)
        for weak, strong in parents.items():
            self._members[weak] = self._copy(weak, strong)
        return ranking[count:] + ranking[:count]

    def _copy(self, index: int, parent_index: int) -> Member:
        parent = self._members[parent_index]

        def copy_with(settings: dict[str, Any]) -> Member:
            member = self._member(index, settings)
            member.algorithm.load_state(parent.algorithm.state().without_steps())
            member.algorithm.learning_rate *= member.built_rate / parent.built_rate
            return replace(member, score=parent.score, parent=parent_index)

        try:
            return copy_with(perturbed(self._ranges, parent.settings, self._random))
        except (UsageError, FormatError):  # a value is not allowed, or the weights do not fit it
            return copy_with(parent.settings)

    def _record(self, scores: list[float], parents: dict[int, int]) -> None:
        members = [
            {"settings": member.settings, "score": scores[index], "copies": parents.get(index)}
            for index, member in enumerate(self._members)
        ]
        if self._lineage:
            with suppress(OSError), self._lineage().open("a", encoding="utf-8") as file:
                print(json.dumps({"env_steps": self._steps, "members": members}), file=file)
