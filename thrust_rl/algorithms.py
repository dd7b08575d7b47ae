"""What an algorithm of your own is written with. Importing this loads torch."""

from thrust_rl_core.config.algorithms import OffPolicyConfig
from thrust_rl_core.fragment import Fragment, Segment
from thrust_rl_core.policy.snapshot import Actor
from thrust_rl_learner.algorithms.a2c import A2C
from thrust_rl_learner.algorithms.base import Algorithm, Flow, Losses, Setup, State
from thrust_rl_learner.algorithms.common.device_update import Batch, replayable
from thrust_rl_learner.algorithms.common.model_state import ModelState
from thrust_rl_learner.algorithms.common.off_policy import OffPolicy
from thrust_rl_learner.algorithms.common.schedule import Rates
from thrust_rl_learner.algorithms.dqn import DQN
from thrust_rl_learner.algorithms.ppo import PPO
from thrust_rl_learner.algorithms.sac import SAC
from thrust_rl_learner.algorithms.specs import AlgorithmSpec
from thrust_rl_learner.algorithms.xqc import XQC
from thrust_rl_learner.networks.adam import Adam, flat_gradients, step_all
from thrust_rl_learner.networks.mlp import MLP
from thrust_rl_learner.networks.q_network import soft_update
from thrust_rl_learner.networks.state_dict import copy_in, copy_out, named_tensors, weights_of

__all__ = [
    "A2C",
    "DQN",
    "MLP",
    "PPO",
    "SAC",
    "XQC",
    "Actor",
    "Adam",
    "Algorithm",
    "AlgorithmSpec",
    "Batch",
    "Flow",
    "Fragment",
    "Losses",
    "ModelState",
    "OffPolicy",
    "OffPolicyConfig",
    "Rates",
    "Segment",
    "Setup",
    "State",
    "copy_in",
    "copy_out",
    "flat_gradients",
    "named_tensors",
    "replayable",
    "soft_update",
    "step_all",
    "weights_of",
]
