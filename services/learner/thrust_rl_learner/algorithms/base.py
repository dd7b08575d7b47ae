"""The interface between the training thread and an algorithm."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from thrust_rl_core import archive
from thrust_rl_core.arrays import Array
from thrust_rl_core.config import Config
from thrust_rl_core.errors import FormatError, UsageError
from thrust_rl_core.fragment import Fragment
from thrust_rl_core.limits import MAX_LEARNING_RATE
from thrust_rl_core.policy.memory import History, Memory
from thrust_rl_core.policy.snapshot import Actor
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_learner.algorithms.specs import AlgorithmSpec
from thrust_rl_learner.buffers.experience import Experience, PriorEpisode
from thrust_rl_learner.buffers.hindsight import ComputeReward
from thrust_rl_learner.runtime.group import Group
from thrust_rl_learner.runtime.ram import RamNeeds


@dataclass(frozen=True)
class Flow:
    """How many steps an update needs, and how far simulators may run ahead of training."""

    batch: int  # steps that let an update run
    budget: int  # the most that credit, queued steps and the batch in training may add up to
    lock_step: bool = False
    max_lag: int | None = None  # the age, in updates, beyond which a step is dropped

    @classmethod
    def on_policy(cls, batch: int, max_lag: int) -> "Flow":
        if max_lag == 0:
            return cls(batch, batch, lock_step=True)
        return cls(batch, max(2 * batch, 3 * max_lag * batch // 4), max_lag=max_lag)

    @classmethod
    def off_policy(cls, updates_per_step: float, slack: int) -> "Flow":
        batch = math.ceil(1 / updates_per_step)
        return cls(batch, max(2 * batch, slack))

    @classmethod
    def together(cls, flows: Collection["Flow"]) -> "Flow":
        """Add up the flows of several policies. Once the summed batch is queued, one of them can update."""
        return cls(
            sum(flow.batch for flow in flows),
            sum(flow.budget for flow in flows),
            all(flow.lock_step for flow in flows),
            min((flow.max_lag for flow in flows if flow.max_lag is not None), default=None),
        )

    @property
    def reuses_steps(self) -> bool:
        """Whether steps of any age and any policy can be trained on."""
        return self.max_lag is None and not self.lock_step

    def part(self, share: float) -> "Flow":
        """Return one learner's share of its group's flow."""
        batch, budget = (max(1, math.ceil(each * share)) for each in (self.batch, self.budget))
        return replace(self, batch=batch, budget=budget)

    def usable_lag(self, committed: int) -> float:
        """Return how old a snapshot may be, if steps taken with it must wait for `committed` others.

        Beyond the updates on those, it allows for one on steps that overtake them on their way.
        """
        if self.lock_step:
            return 0
        return math.inf if self.max_lag is None else self.max_lag - math.ceil(committed / self.batch) - 1


@dataclass(frozen=True)
class Setup:
    """The config, spaces, seed and device that an algorithm is built from."""

    config: Config
    spaces: Spaces
    seed: np.random.SeedSequence  # all randomness should come from this
    device: str  # as torch names it
    policy_id: str
    run_dir: Path
    group: Group
    ram: RamNeeds = field(default_factory=RamNeeds)  # shared by all policies of the run
    compute_reward: ComputeReward | None = None  # for hindsight
    sibling: "Algorithm | None" = None  # a member of the same population, whose steps this one shares

    @property
    def has_encoder(self) -> bool:
        return self.config.observations.uses_encoder(self.spaces.observation.has_image)

    @property
    def history(self) -> History:
        """The layout of a network's input. Without a history, that is an observation's features."""
        return History(self.spaces, self.config.memory.history_steps)

    @property
    def policy_memory(self) -> Memory | None:
        memory = self.config.memory
        return None if memory.kind == "none" else Memory(memory.kind, memory.gru_size or memory.history_steps)

    def reserve_memory(self, section: str, networks: Sequence[Sequence[int]], batch: int, queue: int) -> None:
        """Refuse MLPs of these hidden widths, a batch and a queue of steps, if they do not fit."""
        width = self.history.width
        widths = [hidden if self.has_encoder else [width, *hidden] for hidden in networks]
        self.ram.add_training(section, width, widths, batch, queue * self.spaces.byte_size)


@dataclass(frozen=True)
class Losses:
    """The losses and other metrics of one update. One that the algorithm does not have is None."""

    total_loss: float
    policy_loss: float | None = None
    value_loss: float | None = None
    entropy: float | None = None
    kl_divergence: float | None = None
    extras: dict[str, float] = field(default_factory=dict, kw_only=True)

    @classmethod
    def of(cls, metrics: Mapping[str, float]) -> Self:
        """Sort metrics by name. Unless it is given, the total is the sum of those that end in `_loss`."""
        extras = dict(metrics)
        total = extras.pop("total_loss", sum(extras[name] for name in extras if name.endswith("_loss")))
        known = (extras.pop(name, None) for name in ("policy_loss", "value_loss", "entropy", "kl_divergence"))
        return cls(total, *known, extras=extras)

    def figures(self) -> dict[str, float]:
        """Return the losses and the extras, side by side."""
        known = {name: value for name, value in vars(self).items() if name != "extras" and value is not None}
        return {name: float(value) for name, value in (self.extras | known).items()}


class State:
    """All that an algorithm needs in order to continue.

    `values` are fit for JSON. `steps` gives the tensors of stored steps, which may take long to copy. It is
    called by whichever thread first reads `tensors`, so that training need not wait.
    """

    def __init__(
        self, values: dict[str, Any], tensors: dict[str, Array], steps: Callable[[], dict[str, Array]] = dict
    ) -> None:
        self.values, self._tensors, self._steps = values, tensors, steps

    @property
    def tensors(self) -> dict[str, Array]:
        self._tensors, self._steps = self._tensors | self._steps(), dict
        return self._tensors

    def without_steps(self) -> "State":
        return State(self.values, self._tensors)

    def number(self, name: str, low: float = 0, high: float = 2.0**62) -> float:
        return archive.number(self.values[name], name, low, high)

    @property
    def learning_rate(self) -> float:
        return self.number("learning_rate", math.ulp(0), MAX_LEARNING_RATE)


class Algorithm(ABC):
    """Trains one policy. It is built as `cls(setup, **algo_args)`, and only the training thread calls it."""

    spec: ClassVar[AlgorithmSpec] = AlgorithmSpec()
    flow: Flow
    learning_rate: float = 1e-3  # `--lr` and `set-lr` assign to this
    device = ""  # where it trains, if that is not the setup's device
    wants_overlap = False  # whether to receive windows whole, with the steps that were sent before
    relabels_goals = False  # whether it carries out `hindsight`
    shares_steps = False  # with the setup's `sibling`, so that it can form a population
    trains_on_evaluations = False  # whether to receive their greedy steps too
    needs_whole_windows = True  # whether to drop a window or an episode that a stop has cut short

    @abstractmethod
    def receive(self, fragment: Fragment, sender: str) -> None:
        """Take validated steps, from a local or a remote simulator."""

    @abstractmethod
    def steps_wanted(self) -> int:
        """Return how many more steps the next update needs. 0 means that it can run."""

    @abstractmethod
    def backlog(self) -> int:
        """Return how many received steps still await training. They count against the budget."""

    @abstractmethod
    def update(self) -> Losses | None:
        """Run one update. Return None if it was abandoned because something was not finite."""

    @abstractmethod
    def actor(self) -> Actor:
        """Return a copy of the policy as it is now."""

    @abstractmethod
    def state(self) -> State:
        """Return a copy of the state, which later updates leave alone."""

    @abstractmethod
    def load_state(self, state: State) -> None:
        """Continue from `state`. Called only on a new instance, which is discarded if this fails."""

    def start_from(self, actor: Actor, state: State | None) -> None:
        """Take over an earlier policy, with the state of its checkpoint if it came from one."""
        raise FormatError("this algorithm has no start_from")

    def add_prior(self, episodes: Iterable[PriorEpisode], steps: int) -> None:
        """Take the episodes of `data`, which have so many steps in all. Called once, on a new instance."""
        raise UsageError(
            "only DQN and SAC learn from --data",
            "Use one of them, or clone the data with `thrust-rl imitate` and pass the result to --init-from.",
        )

    def update_many(self) -> list[Losses | None]:
        """Run one update, or several that are due and cost less together."""
        return [self.update()]

    def rate_ratio(self) -> float:
        """Return the rate of the latest update, as a multiple of `learning_rate`."""
        return 1.0

    def drop_stale(self, version: int) -> Counter[str]:
        """Discard steps too old to train the policy `version`, and count them by sender."""
        return Counter()

    def has_optional_update(self) -> bool:
        """Return whether `update` may run although steps are wanted, if the learner would else be idle."""
        return False

    def steps_held(self) -> int:
        """Return how many steps of the backlog cannot be trained on until more steps follow them."""
        return 0

    def release_held_steps(self) -> None:  # noqa: B027
        """Stop holding steps, since no more will come."""

    def forget_steps(self, newest_kept: int) -> None:
        """Discard the stored steps but for the newest, since the environment has changed."""
        raise UsageError("this algorithm has no forget_steps", "Define it, or leave old_steps=drop out.")

    def kept_experience(self) -> Experience | None:
        """Return its experience, if that is just the steps that it received, which the run can keep."""
        return None

    def alarm(self) -> Exception | None:
        """Return a reason to save a checkpoint and fail, if the last update gave one."""
        return None
