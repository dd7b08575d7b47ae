"""A replay algorithm, put together from its experience, a sampler, a schedule and an update."""

import logging
from collections import namedtuple
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import cast

import numpy as np
from torch import Tensor

from thrust_rl_core.arrays import Array
from thrust_rl_core.config.algorithms import OffPolicyConfig
from thrust_rl_core.errors import UsageError
from thrust_rl_core.fragment import Fragment
from thrust_rl_core.policy.snapshot import Actor
from thrust_rl_core.spaces.columns import INFO
from thrust_rl_learner.algorithms.base import Algorithm, Losses, Setup, State
from thrust_rl_learner.algorithms.common.device_replay import DeviceReplay
from thrust_rl_learner.algorithms.common.device_update import Batch, DeviceUpdate
from thrust_rl_learner.algorithms.common.imitation import Imitation
from thrust_rl_learner.algorithms.common.model_state import ModelState, observation_scaler
from thrust_rl_learner.algorithms.common.schedule import Pace, Rates, Schedule
from thrust_rl_learner.buffers.experience import Experience, PriorEpisode, Room
from thrust_rl_learner.buffers.normalization import ReturnScaler, RewardScaler
from thrust_rl_learner.buffers.samplers import Sampler
from thrust_rl_learner.networks.adam import Adam
from thrust_rl_learner.networks.initializers import child_seed
from thrust_rl_learner.runtime.cuda import upload

logger = logging.getLogger(__name__)

MOST_UPDATES_AT_ONCE = 16  # they share one snapshot, and commands wait for them
# The first columns of a `Batch`, in NumPy.
Transitions = namedtuple("Transitions", "features next_features actions rewards discounts next_masks masks")


class OffPolicy(Algorithm):
    """An algorithm with a replay. A subclass sets `model_state`, and defines `step` or `train_on`."""

    needs_whole_windows = False
    relabels_goals = trains_on_evaluations = shares_steps = True
    unit_scaling = False  # whether every real feature gets a deviation of 1

    def __init__(
        self,
        setup: Setup,
        config: OffPolicyConfig,
        networks: Sequence[Sequence[int]] = (),
        pace: Pace | None = None,
        rewards: RewardScaler | None = None,
    ) -> None:
        """`networks` are the hidden widths of each trained MLP, for the check of memory."""
        if type(self).step is OffPolicy.step and type(self).train_on is OffPolicy.train_on:
            raise UsageError(f"{type(self).__name__} lacks step or train_on", "Define one of them.")
        self._setup, self.config, self.device = setup, config, self.device or setup.device
        if setup.sibling:
            self.experience: Experience = cast(OffPolicy, setup.sibling).experience
        else:
            room = Room(config.replay_size, self.spec.section, setup.ram)
            scaler = observation_scaler(setup, self.unit_scaling)
            self.experience = Experience(setup.spaces, setup.config, room, scaler, setup.compute_reward)
        self.schedule = Schedule(config, pace or Pace(), self.experience)
        self.flow = self.schedule.flow
        setup.reserve_memory(self.spec.section, networks, config.batch_size, self.flow.budget)
        sources, keys = self.experience.sources, self.spec.info_keys
        self.sampler = Sampler(sources, setup.spaces, config.gamma, config.n_steps, keys)
        self.rewards = rewards or ReturnScaler(config.gamma)
        self.experience.reward_scalers.add(self.rewards)
        self.imitation = Imitation(setup.spaces)
        self._update = DeviceUpdate(setup, self.device, config.batch_size, self.step)
        # NumPy's generator, because its state means the same on every device.
        self.random = np.random.default_rng(child_seed(setup.seed, 3))

    @property
    def model_state(self) -> ModelState:
        return self._model_state

    @model_state.setter
    def model_state(self, state: ModelState) -> None:
        self._model_state, state.scaler = state, self.experience.scaler

    @property
    def learning_rate(self) -> float:
        return self.schedule.learning_rate

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self.schedule.learning_rate = rate

    def step(self, batch: Batch, rates: Rates[Tensor]) -> dict[str, Tensor]:
        """Train on a batch with `minimize`, and return the metrics by name."""
        raise NotImplementedError

    def extras(self) -> dict[str, float]:
        """Return the metrics that are not tensors."""
        return {}

    def minimize(self, loss: Tensor, *optimisers: Adam) -> Tensor:
        """Step these optimisers, or else all, down a mean over the batch. Return whether they did."""
        return self._update.minimize(loss, optimisers or cast(Sequence[Adam], self.model_state.optimisers))

    def train_on(self, rows: Array) -> Losses | None:
        """Run one update on these rows of the replay. Stop and return None if something is not finite."""
        return self._train([(rows, self._noise(), self.schedule.rates())])[0]

    def scaled_batch(self, rows: Array) -> Transitions:
        """Return these rows of the replay, with features and rewards scaled as the networks take them."""
        columns = self.sampler.columns(rows)
        columns |= {name: self.experience.scaler(columns[name]) for name in ("features", "next_features")}
        columns["rewards"] = columns["rewards"] / self.rewards.scale
        return Transitions(*(columns[name] for name in Transitions._fields))

    def receive(self, fragment: Fragment, sender: str) -> None:
        self.experience.receive(fragment, sender, self.random)

    def kept_experience(self) -> Experience | None:
        return self.experience if type(self).receive is OffPolicy.receive else None

    def add_prior(self, episodes: Iterable[PriorEpisode], steps: int) -> None:
        self.schedule.pretrain_on_prior(len(self.experience.add_prior(episodes, steps, self.random)))

    def forget_steps(self, newest_kept: int) -> None:
        self.experience.forget(newest_kept)
        self.schedule.warm_up_again(newest_kept)

    def steps_wanted(self) -> int:
        return self.schedule.steps_wanted()

    def has_optional_update(self) -> bool:
        return self.schedule.has_optional_update()

    def backlog(self) -> int:
        return self.schedule.backlog()

    def rate_ratio(self) -> float:
        return self.schedule.rate_ratio

    def update(self) -> Losses | None:
        return self.train_on(self._draw())

    def update_many(self) -> list[Losses | None]:
        count = self.schedule.updates_due(MOST_UPDATES_AT_ONCE if self._update.is_fast else 1)
        return self._train([(self._draw(), self._noise(), self.schedule.rates()) for _ in range(count)])

    def actor(self) -> Actor:
        is_random = self.schedule.is_warming_up
        return self.model_state.actor("random" if is_random else "sample", self.rewards.scale)

    def state(self) -> State:
        values = {**self.schedule.values(), "random": self.random.bit_generator.state}
        tensors = self.model_state.tensors() | self.rewards.tensors() | self.imitation.tensors()
        return State(values, tensors, self.experience.saved_steps())

    def load_state(self, state: State) -> None:
        for part in (self.model_state, self.experience, self.rewards, self.imitation):
            part.load(state.tensors)
        self.learning_rate, self.random.bit_generator.state = state.learning_rate, state.values["random"]
        self.schedule.load(state.values)
        if self.imitation.teacher:
            self.schedule.pretrain()

    def start_from(self, actor: Actor, state: State | None) -> None:
        self.schedule.starts_at_random = False
        if self.model_state.start_from(actor, state) and state:
            self.rewards.load(state.tensors)

    def follow_teacher(self, actor: Actor) -> None:
        """Let an earlier policy act through the warm-up, and imitate it from then on."""
        if actor.memory:
            self.model_state.check_memory(actor)
        self.imitation.follow(actor)
        self.schedule.pretrain()

    def _draw(self) -> Array:
        self.schedule.advance()
        return self.sampler.draw(self.config.batch_size, self.random)

    def _noise(self) -> Array:
        shape = (2, self.config.batch_size, self._setup.spaces.action.real_size)
        return self.random.standard_normal(shape, np.float32).swapaxes(0, 1)

    def _train(self, updates: Sequence[tuple[Array, Array, Rates[float]]]) -> list[Losses | None]:
        """Make updates, each of which has its rows, its noise and its rates."""
        *batches, rates = zip(*updates, strict=True)
        drawn, noise = (np.concatenate([each[self._update.share] for each in part]) for part in batches)
        more = {"noise": noise, **self.imitation.columns(self.sampler, drawn)}
        columns = self._batches.columns(drawn) | {name: upload(more[name], self.device) for name in more}
        results = self._update.run(columns, rates, self.experience.scaler.scaling, self.rewards.scale)
        return [None if each is None else Losses.of(each | self.extras()) for each in results]

    @cached_property
    def _batches(self) -> DeviceReplay:
        """What the first update finds stored, on the device."""
        for key in self.spec.info_keys:
            if not any(INFO + key in source.store for source in self.experience.sources):
                logger.warning("no step so far has had %s in its info, so it counts as 0", key)
        config = self._setup.config  # each member would take a copy, and a history repeats each step
        may_reside = not (config.data or config.population or config.memory.reach)
        return DeviceReplay(self.sampler, self.device, may_reside)
