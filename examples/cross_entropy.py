"""A new algorithm: the cross-entropy method, which imitates the best of its own recent episodes.

thrust-rl train CartPole-v1 --algo examples/cross_entropy.py:CrossEntropy --set window.mode=episodes
"""

import numpy as np
import torch

from thrust_rl import UsageError
from thrust_rl.algorithms import (
    MLP,
    Actor,
    Adam,
    Algorithm,
    Flow,
    Fragment,
    Losses,
    Setup,
    State,
    copy_in,
    copy_out,
    flat_gradients,
    named_tensors,
    step_all,
    weights_of,
)


class CrossEntropy(Algorithm):
    learning_rate = 0.01

    def __init__(self, setup: Setup, episodes: int = 16, elite: int = 4) -> None:
        self.spaces, self.count, self.elite = setup.spaces, episodes, elite
        if setup.config.window.mode != "episodes" or self.spaces.action.leaf.kind != "Discrete":
            raise UsageError("the cross-entropy method needs Discrete actions, and window.mode=episodes.")
        # Simulators may run `budget` steps ahead of what `backlog` says is waiting.
        self.flow = Flow(batch=1, budget=128)
        widths = [self.spaces.observation.width, 64, self.spaces.action.choices[0]]
        self.network = MLP(widths, "relu", "orthogonal", setup.seed)
        self.optimiser = Adam(self.network.named_parameters())
        self.episodes: list[Fragment] = []

    def receive(self, fragment: Fragment, sender: str) -> None:
        self.episodes += fragment.split()

    def steps_wanted(self) -> int:
        return max(0, self.count - len(self.episodes))

    def backlog(self) -> int:
        return 0 if self.steps_wanted() else sum(map(len, self.episodes))

    def update(self) -> Losses | None:
        batch, self.episodes = self.episodes[: self.count], self.episodes[self.count :]
        best = sorted(batch, key=lambda episode: -episode.columns["reward"].sum())[: self.elite]
        seen = [self.spaces.observation.features(episode.observations)[:-1] for episode in best]
        done = [self.spaces.action.to_unit(episode.columns["action"])[:, 0] for episode in best]
        policy = torch.distributions.Categorical(logits=self.network(torch.tensor(np.concatenate(seen))))
        loss = -policy.log_prob(torch.tensor(np.concatenate(done))).mean()
        if not step_all([self.optimiser], flat_gradients(loss, [self.optimiser]), self.learning_rate):
            return None
        return Losses(loss.item(), loss.item(), value_loss=0.0, entropy=policy.entropy().mean().item())

    def actor(self) -> Actor:
        return Actor("relu", "categorical", "sample", copy_out(weights_of(self.network)))

    def state(self) -> State:
        tensors = named_tensors(weights_of(self.network), [self.optimiser])
        return State({"learning_rate": self.learning_rate}, copy_out(tensors))

    def load_state(self, state: State) -> None:
        copy_in(named_tensors(weights_of(self.network), [self.optimiser]), state.tensors)
        self.learning_rate = state.learning_rate
