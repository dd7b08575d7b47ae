"""The settings of each algorithm, with their defaults."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from thrust_rl_core.config.section import OfStream, OfXQC, Section
from thrust_rl_core.config.values import (
    Count,
    Decay,
    Fraction,
    NonNegative,
    Positive,
    PositiveOrAuto,
    Rate,
    Real,
    Whole,
    Widths,
)
from thrust_rl_core.limits import MAX_VALUE_BINS


class EntropyGuardConfig(Section):
    threshold: NonNegative = 0.05
    """An entropy below this counts as low, which means that the policy hardly explores. Only discrete actions
    are watched."""
    patience: Count = 3
    """The guard responds when the entropy has been low for this many updates in a row."""
    response: Literal["warn", "stop"] = "warn"
    """`stop` saves a checkpoint and ends the run with an error. The default only warns, since a solved task
    can have low entropy."""


class OnPolicyConfig(Section):
    lr: Rate = 1e-3
    """The actor's learning rate."""
    critic_lr_ratio: Positive = 3.0
    """The critic's learning rate, as a multiple of the actor's. It has no effect with `shared_trunk`."""
    gamma: Fraction = 0.99
    """The discount: each step of delay multiplies a reward's worth by this."""
    gae_lambda: Fraction = 0.98
    """The λ of advantage estimation. At 1, an advantage sums all the later rewards in its batch. At 0, it
    trusts the critic after one step."""
    trace_length: OfStream[Count] = 24
    """A copy's steps are held until this many are in a row or their episode ends, so that a reward can reach
    back that far. With many copies, `max_policy_lag` shortens it."""
    value_coef: NonNegative = 0.5
    """The weight of the value loss."""
    entropy_coef: NonNegative = 0.01
    """The weight of the entropy bonus."""
    batch_size: OfStream[Count] = 256
    """The number of steps in one update, however many simulators there are."""
    max_policy_lag: OfStream[Whole] = 8
    """Steps are dropped if the policy that took them is more than this many updates old. At 0, the simulators
    wait for each update."""
    vtrace: bool = True
    """Use V-trace to correct for steps that an older policy took."""
    rho_max: Positive = 1.0
    """V-trace's cap on the weight of a step's own error."""
    c_max: Positive = 1.0
    """V-trace's cap on the weight of later errors."""
    normalize_advantages: bool = True
    """Give each batch's advantages a mean of 0 and a standard deviation of 1."""
    scale_returns: bool = True
    """Scale the critic's targets by the typical size of the returns, so that the size of your rewards does
    not matter."""
    max_grad_norm: Positive = 0.5
    """The largest norm that a network's gradient may have. With `shared_trunk`, it applies to both networks
    together."""
    hidden: Widths = Field(default=[64, 64], min_length=1)
    """The widths of the hidden layers."""
    activation: Literal["tanh", "relu"] = "tanh"
    """The hidden layers' activation."""
    shared_trunk: bool = False
    """Let the actor and the critic share their hidden layers. They always share an encoder."""
    adam_beta1: Decay = 0.0
    """Adam's momentum. With much lag, momentum makes the policy overshoot and collapse."""
    adam_beta2: Decay = 0.99
    """The decay of Adam's second moment."""
    adam_eps: Positive = 1e-5
    """Adam's ε."""
    critic_warmup_steps: Whole = 10_000
    """When `init_from` gives a policy without a critic, only the critic learns for this many steps."""
    total_envs: OfStream[Count | None] = None
    """The number of environment copies that `train` divides among its simulators, if `envs` is not set."""
    entropy_guard: EntropyGuardConfig = Field(default_factory=EntropyGuardConfig)


class A2CConfig(OnPolicyConfig):
    pass


class PPOConfig(OnPolicyConfig):
    lr: Rate = 5e-4
    gamma: Fraction = 0.995
    trace_length: OfStream[Count] = 128
    batch_size: OfStream[Count] = 1024
    max_policy_lag: OfStream[Whole] = 3
    adam_beta1: Decay = 0.9
    adam_beta2: Decay = 0.999
    epochs: Count = 5
    """How many times an update goes through its batch."""
    minibatch_size: Count = 128
    """The most steps that one gradient step uses."""
    clip_range: Positive = 0.2
    """How far from 1 the ratio of probabilities may move before the objective is flat."""


class OffPolicyConfig(Section):
    lr: Rate = 1e-3
    """The actor's learning rate."""
    gamma: Fraction = 0.99
    """The discount: each step of delay multiplies a reward's worth by this."""
    batch_size: Count = 128
    """The number of steps that an update draws from the replay."""
    replay_size: OfStream[Count] = 1_000_000
    """The most steps that the replay holds. Beyond that, the oldest are forgotten."""
    warmup_steps: OfStream[Whole] = 500
    """The number of steps with random actions before the first update."""
    updates_per_step: OfStream[PositiveOrAuto] = "auto"
    """How many updates to make for each step after the warm-up. `auto` makes more of them while the learner
    would otherwise be idle."""
    min_updates_per_step: OfStream[Positive] = 1.0
    """The fewest updates for each step that `auto` makes. Simulators wait for these."""
    max_updates_per_step: OfStream[Positive] = 4.0
    """The most updates for each step that `auto` makes."""
    slack_steps: OfStream[Count] = 256
    """How many steps the simulators may take ahead of the updates that those steps are owed."""
    n_steps: Count = 1
    """How many steps of real rewards a target sums before it trusts the network's estimate."""
    pretraining_updates: Whole | None = None
    """How many updates to make at the start, on `data` or on a teacher's steps. By default there is one for
    each such step, but at least 1,000 and at most 10,000."""
    imitation_weight: NonNegative = 1.0
    """The first weight of the loss that draws the policy toward demonstrations, or toward a teacher."""
    imitation_half_life: Count = 2000
    """The imitation loss halves its weight in this many steps."""

    @model_validator(mode="after")
    def _warm_up_fits(self) -> Self:
        warmup_steps = 500 if self.warmup_steps is None else self.warmup_steps  # the least of SAC's defaults
        if warmup_steps > self.replay_size:
            raise ValueError(
                f"a warm-up of {warmup_steps} steps does not fit a replay of {self.replay_size}. "
                "Lower warmup_steps or raise replay_size"
            )
        return self

    @property
    def update_ratios(self) -> tuple[float, float]:
        """The fewest and the most updates for each step."""
        if self.updates_per_step != "auto":
            return self.updates_per_step, self.updates_per_step
        return self.min_updates_per_step, max(self.min_updates_per_step, self.max_updates_per_step)


class SACConfig(OffPolicyConfig):
    variant: Literal["xqc", "classic"] = "xqc"
    """`xqc` needs fewer steps. `classic` is the SAC of 2018, whose updates are cheaper."""
    lr: Rate = 1e-3
    """The actor's learning rate. `xqc` starts at three times this value, and falls to three quarters of
    it."""
    warmup_steps: OfStream[Whole | None] = None  # type: ignore[assignment]
    """The number of steps with random actions before the first update. The default is 500, which `xqc`
    multiplies by the number of the action's elements."""
    n_steps: OfXQC[Count | None] = None  # type: ignore[assignment]
    """How many steps of real rewards a target sums. The default is 3 if the action has one or two elements,
    and otherwise 1."""
    value_bins: OfXQC[Count] = Field(default=51, ge=2, le=MAX_VALUE_BINS)
    """`xqc` predicts a value as a histogram with this many bins."""
    noise_correlation: OfXQC[Decay | None] = None
    """How strongly the exploring noise of `xqc` carries over from one step to the next. The default is 0.9
    divided by the number of the action's elements."""
    policy_tau: OfXQC[Positive] = Field(default=0.02, le=1)
    """In `xqc`, the policy that acts is a running mean of the actor's weights. It moves this share of the way
    at each update."""
    critic_lr_ratio: Positive = 1.0
    """The critics' rate, as a multiple of the actor's. `xqc` doubles it."""
    temperature_lr_ratio: Positive = 1.0
    """The temperature's rate, as a multiple of the actor's."""
    tau: Fraction | None = None
    """The share of the way that the target networks move toward the critics at each update. The default is
    0.05, or 0.02 in `classic`."""
    temperature: Positive | None = None
    """The weight that the policy's entropy has beside the rewards. If it is learned, this is its first value.
    The default is 0.01, or 0.2 in `classic`."""
    learn_temperature: bool = True
    """Tune the temperature toward `target_entropy`."""
    target_entropy: Real | None = None
    """The entropy that a learned temperature aims for, with actions scaled to [-1, 1]. The default is 0, or
    in `classic` minus the number of the action's elements."""
    scale_rewards: bool = True
    """Shrink the rewards if their root mean square is over 10. Only `classic` has this setting, so giving it
    chooses that variant."""
    hidden: Annotated[Widths, Field(min_length=2, max_length=3)] | None = None
    """The widths of two or three hidden layers. The default is two of 256, or two of 128 if the observation
    and the action have at most 16 elements together."""
    activation: Literal["relu", "tanh"] = "relu"
    """The hidden layers' activation."""
    init: Literal["kaiming", "orthogonal"] = "kaiming"
    """How the weights are first drawn. `kaiming` draws them uniformly within ±1/√n, where n is the number of
    a layer's inputs."""

    @model_validator(mode="before")
    @classmethod
    def _scale_rewards_implies_classic(cls, values: Any) -> Any:
        """Keep the meaning of settings from before there were variants, such as an old run's config."""
        is_classic = isinstance(values, dict) and "scale_rewards" in values
        return {"variant": "classic"} | values if is_classic else values

    def resolved(self, variant: str, action_size: int) -> Self:
        """Return these settings as a variant takes them, with its defaults for those that are unset."""
        if variant == "classic":
            defaults: dict[str, float] = {
                "warmup_steps": 500,
                "tau": 0.02,
                "temperature": 0.2,
                "target_entropy": -action_size,
            }
        else:
            defaults = {"warmup_steps": 500 * action_size, "tau": 0.05, "temperature": 0.01}
            defaults |= {"target_entropy": 0.0, "noise_correlation": 0.9 / action_size}
        defaults["warmup_steps"] = min(defaults["warmup_steps"], self.replay_size)
        unset = {name: value for name, value in defaults.items() if getattr(self, name) is None}
        n_steps = 1 if variant == "classic" else self.n_steps or (3 if action_size <= 2 else 1)
        return self.model_copy(update=unset | {"variant": variant, "n_steps": n_steps})

    def widths(self, inputs: int) -> list[int]:
        """Return the hidden widths for a critic with so many inputs. Checkpoints depend on this rule."""
        return self.hidden or ([128, 128] if inputs <= 16 else [256, 256])


class DQNConfig(OffPolicyConfig):
    lr: Rate = 1e-3
    """The first learning rate. It falls with the square root of the steps, to a tenth."""
    n_steps: Count = 3
    imitation_half_life: Count = 500
    tau: Fraction = 0.02
    """The share of the way that the target network moves toward the Q-network at each update."""
    policy_tau: Positive = Field(default=0.003, le=1)
    """The policy that acts is a running mean of the Q-network's weights. It moves this share of the way at
    each update."""
    hidden: Widths = Field(default=[128, 128], min_length=1)
    """The widths of the hidden layers."""
    value_bins: Count = Field(default=51, ge=2, le=MAX_VALUE_BINS)
    """Each action's value is predicted as a histogram with this many bins."""
    first_epsilon: Fraction = 0.3
    """The chance of beginning a random action, just after the warm-up."""
    epsilon: Fraction = 0.02
    """The chance of beginning a random action falls no lower than this."""
    epsilon_steps: Count = 2000
    """That chance falls in a straight line, which would reach 0 after this many steps."""
    max_repeat: Count | None = Field(default=None, le=2**20)
    """The most steps for which a random action is repeated. The default is 200, or 8 if most rewards differ
    from one another."""
