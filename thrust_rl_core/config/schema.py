"""Every setting, with its default. docs/configuration.md is generated from this file."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue, model_validator

from thrust_rl_core import DEFAULT_ADDRESS
from thrust_rl_core.config.values import (
    Count,
    Decay,
    Duration,
    Fraction,
    NonNegative,
    Positive,
    Rate,
    Real,
    Seconds,
    Whole,
    Widths,
)
from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.limits import MAX_COPIES


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class EntropyGuardConfig(Section):
    threshold: NonNegative = 0.05
    """Entropy below this is low. It applies to discrete actions only."""
    patience: Count = 3
    """This many low updates in a row are a collapse."""
    response: Literal["warn", "stop"] = "warn"
    """`stop` saves a checkpoint and fails. A solved task can have low entropy, hence `warn`."""


class A2CConfig(Section):
    lr: Rate = 1e-3
    """The actor's learning rate."""
    critic_lr_ratio: Positive = 3.0
    """The critic's rate, as a multiple of the actor's. Unused with a shared trunk."""
    gamma: Fraction = 0.99
    """The discount."""
    gae_lambda: Fraction = 0.98
    """λ: 1 uses all of a segment's rewards, and 0 trusts the critic after one step."""
    value_coef: NonNegative = 0.5
    """The weight of the value loss."""
    entropy_coef: NonNegative = 0.01
    """The weight of the entropy bonus."""
    batch_size: Count = 256
    """Steps in an update, whatever the fleet."""
    max_policy_lag: Whole = 8
    """Steps from a policy more updates old than this are dropped. 0 runs in lock-step."""
    vtrace: bool = True
    """Correct for lag with V-trace."""
    rho_max: Positive = 1.0
    """V-trace's cap on the weight of a step's own error."""
    c_max: Positive = 1.0
    """V-trace's cap on the weight of later errors."""
    normalize_advantages: bool = True
    """Give each batch's advantages a mean of 0 and a standard deviation of 1."""
    scale_returns: bool = True
    """Train the critic in units of the running size of returns."""
    max_grad_norm: Positive = 0.5
    """The clip on each network's gradient norm, or on the joint norm with a shared trunk."""
    hidden: Widths = Field(default=[64, 64], min_length=1)
    """The widths of the hidden layers."""
    activation: Literal["tanh", "relu"] = "tanh"
    """The hidden layers' activation."""
    shared_trunk: bool = False
    """Let the actor and the critic share their hidden layers."""
    adam_beta1: Decay = 0.0
    """Adam's momentum. With lag, momentum makes the policy overshoot and collapse."""
    adam_beta2: Decay = 0.99
    """The decay of Adam's second moment."""
    adam_eps: Positive = 1e-5
    """Adam's ε."""
    total_envs: Count | None = None
    """Copies that `train` divides among its simulators, where `envs` is not set."""
    entropy_guard: EntropyGuardConfig = Field(default_factory=EntropyGuardConfig)


class SACConfig(Section):
    lr: Rate = 1e-3
    """The actor's learning rate."""
    critic_lr_ratio: Positive = 1.0
    """The critics' rate, as a multiple of the actor's."""
    temperature_lr_ratio: Positive = 1.0
    """The temperature's rate, as a multiple of the actor's."""
    gamma: Fraction = 0.99
    """The discount."""
    tau: Fraction = 0.02
    """How far the targets move toward the critics at each update."""
    batch_size: Count = 128
    """Steps drawn from the replay for an update."""
    replay_size: Count = 1_000_000
    """Steps that the replay holds."""
    warmup_steps: Whole = 500
    """Random steps before the first update."""
    updates_per_step: Positive = 1.0
    """Updates for each step after the warm-up."""
    slack_steps: Count = 256
    """How many steps the simulators may run ahead of those updates."""
    temperature: Positive = 0.2
    """The weight of entropy: its first value, or its fixed one."""
    learn_temperature: bool = True
    """Tune the temperature toward `target_entropy`."""
    target_entropy: Real | None = None
    """Of actions scaled to [-1, 1]. By default, minus their dimension."""
    hidden: Widths = Field(default=[256, 256], min_length=2, max_length=3)
    """The widths of the two or three hidden layers."""
    activation: Literal["relu", "tanh"] = "relu"
    """The hidden layers' activation."""
    init: Literal["kaiming", "orthogonal"] = "kaiming"
    """How weights start: uniform within 1/√fan-in, or orthogonal."""

    @model_validator(mode="after")
    def _warm_up_fits(self) -> Self:
        if self.warmup_steps > self.replay_size:
            raise ValueError(
                f"a warm-up of {self.warmup_steps} steps does not fit a replay of {self.replay_size}. "
                "Lower sac.warmup_steps or raise sac.replay_size"
            )
        return self


class WindowConfig(Section):
    mode: Literal["continuous", "episodes"] = "continuous"
    """Send steps as they come, or each episode whole when it ends."""


class CheckpointConfig(Section):
    interval: Duration = 60.0
    """The time between automatic checkpoints."""
    keep: Count = 3
    """How many automatic checkpoints are kept. Named ones are never removed."""


class Config(Section):
    env: str | None = None
    """A Gymnasium id, `module:Id`, or a class or factory as `module:name` or `file.py:name`."""
    env_args: dict[str, JsonValue] = Field(default_factory=dict)
    """Keyword arguments for the environment."""
    algo: Literal["a2c", "sac"] | None = None
    """By default SAC for bounded continuous actions, else A2C."""
    preset: Literal["classic"] | None = None
    """A named set of settings, which any other setting overrides."""
    lr: Rate | None = None
    """Replaces the learning rate of whichever algorithm runs."""
    seed: Whole | None = None
    """By default one is drawn, and recorded in the run directory."""

    steps: Count | None = None
    """Stop after this many environment steps, those before a resume included."""
    max_time: Duration | None = None
    """Stop this long after the first step, over all resumes, or if no step comes for this long."""
    target_return: Real | None = None
    """Stop when the mean return of a full window reaches this."""
    return_window: Count = 100
    """Episodes in the mean return."""

    run_dir: str | None = None
    """Where the run is kept, and resumed from. By default a fresh directory under `runs/`."""
    run_root: str | None = None
    """In place of `run_dir`: a folder in which the same settings resume their run, and others start one."""
    allow_changes: bool = False
    """Resume even though training settings differ from the run's."""
    reopen: bool = False
    """Continue a run that was shut down."""
    device: str = Field(default="auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$")
    """`cpu`, `cuda`, `cuda:N`, or `auto` for a GPU if there is one."""
    threads: Count = 1
    """The learner's torch threads. More pay only for large networks on spare cores."""
    listen: str = DEFAULT_ADDRESS
    """The learner's address. Port 0 takes a free one."""
    insecure: bool = False
    """Listen beyond loopback without tokens."""
    tls_cert: str | None = None
    """The learner's certificate, as PEM. With `tls_key`, it turns TLS on."""
    tls_key: str | None = None
    """The learner's private key."""
    tls_client_ca: str | None = None
    """Makes TLS mutual: clients need a certificate that this one has signed."""
    alive_file: str | None = None
    """A file that a serving learner, or a connected simulator, touches every few seconds."""
    max_simulators: Count = 2048
    """Simulators that may be connected at once."""
    snapshot_history: Count = 256
    """How many recent versions can be pulled, within 256 MiB."""
    linger: Seconds = 3.0
    """How long a finished `learner` goes on telling late simulators so."""

    simulators: Whole = 1
    """Simulator processes of `train`. 0 steps inside the learner and repeats bit for bit."""
    envs: Count | None = Field(default=None, le=MAX_COPIES)
    """Copies of the environment in each simulator. By default the learner chooses."""
    learner: str = DEFAULT_ADDRESS
    """The address that `simulator` connects to."""
    processes: Count = 1
    """Processes that `simulator` runs."""
    connect_timeout: Duration = 60.0
    """How long a simulator waits for a learner that it has never reached."""
    reconnect_timeout: Duration = 600.0
    """How long a simulator waits for a learner that it has lost."""
    build_timeout: Duration = 600.0
    """How long an environment's import or constructor may take before it counts as hung."""
    reset_timeout: Duration = 300.0
    """The same for one reset."""
    step_timeout: Duration = 60.0
    """The same for one step."""
    close_timeout: Duration = 5.0
    """The same for closing."""
    max_failures: Count = 5
    """Failures in a row, with no episode and no minute of steps between them, that end a simulator."""
    rebuild_every: Count | None = None
    """Replace a simulator's process when a copy has run this many episodes, for environments that leak."""
    accept_env_args: bool = False
    """Let a simulator take the environment's arguments from the learner."""
    tls_ca: str | None = None
    """Makes a client use TLS: the learner's certificate, or that of whoever signed it."""
    tls_client_cert: str | None = None
    """A client's own certificate, for mutual TLS."""
    tls_client_key: str | None = None
    """A client's private key."""
    tls_server_name: str | None = None
    """The name in the learner's certificate, if it is not the host in `learner`."""

    a2c: A2CConfig = Field(default_factory=A2CConfig)
    sac: SACConfig = Field(default_factory=SACConfig)
    window: WindowConfig = Field(default_factory=WindowConfig)
    checkpoint: CheckpointConfig = Field(default_factory=CheckpointConfig)

    @property
    def environment(self) -> EnvironmentSpec | None:
        return EnvironmentSpec(self.env, self.env_args) if self.env else None


LIMITS = ("steps", "max_time", "target_return", "return_window")
TRAINING_SETTINGS = ("env", "env_args", "algo", "preset", "lr", "seed", "a2c", "sac", "window")
