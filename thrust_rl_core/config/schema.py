"""Every setting, with its default. docs/configuration.md is generated from this file."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, model_validator

from thrust_rl_core import DEFAULT_ADDRESS
from thrust_rl_core.config.values import (
    ALGORITHMS,
    Count,
    Decay,
    Duration,
    Fraction,
    Names,
    NonNegative,
    Paths,
    Positive,
    PositiveOrAuto,
    Rate,
    Real,
    Search,
    Seconds,
    Size,
    Trackers,
    Whole,
    Widths,
    algorithm_name,
    encoder_name,
    policy_mapping,
    preset_name,
    wrapper_list,
)
from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.limits import MAX_COPIES, MAX_INFO_KEYS, MAX_MEMORY_SIZE, MAX_MEMORY_STEPS, MAX_VALUE_BINS
from thrust_rl_core.spaces.specs import CriticView


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _null_unsets(cls, values: Any) -> Any:
        """Read the text `null` as no value, so that a flag can undo a setting that a resumed run has."""
        if not isinstance(values, dict):
            return values
        optional = {name for name, field in cls.model_fields.items() if field.default is None}
        return values | {name: None for name in optional if values.get(name) == "null"}


class EntropyGuardConfig(Section):
    threshold: NonNegative = 0.05
    """Entropy below this is low. It applies to discrete actions only."""
    patience: Count = 3
    """This many low updates in a row are a collapse."""
    response: Literal["warn", "stop"] = "warn"
    """`stop` saves a checkpoint and fails. A solved task can have low entropy, hence `warn`."""


class OnPolicyConfig(Section):
    lr: Rate = 1e-3
    """The actor's learning rate."""
    critic_lr_ratio: Positive = 3.0
    """The critic's rate, as a multiple of the actor's. Unused with a shared trunk."""
    gamma: Fraction = 0.99
    """The discount."""
    gae_lambda: Fraction = 0.98
    """λ: 1 uses all of a trace's rewards, and 0 trusts the critic after one step."""
    trace_length: Count = 24
    """A copy's steps wait for this many in a row, or their episode's end, as far as the lag limit allows."""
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
    """Let the actor and the critic share their hidden layers. They always share an encoder."""
    adam_beta1: Decay = 0.0
    """Adam's momentum. With much lag, momentum makes the policy overshoot and collapse."""
    adam_beta2: Decay = 0.99
    """The decay of Adam's second moment."""
    adam_eps: Positive = 1e-5
    """Adam's ε."""
    critic_warmup_steps: Whole = 10_000
    """Steps in which only the critic learns, when `init_from` brings a policy without one."""
    total_envs: Count | None = None
    """Copies that `train` divides among its simulators, where `envs` is not set."""
    entropy_guard: EntropyGuardConfig = Field(default_factory=EntropyGuardConfig)


class A2CConfig(OnPolicyConfig):
    pass


class PPOConfig(OnPolicyConfig):
    lr: Rate = 5e-4
    gamma: Fraction = 0.995
    trace_length: Count = 128
    batch_size: Count = 1024
    max_policy_lag: Whole = 3
    adam_beta1: Decay = 0.9
    adam_beta2: Decay = 0.999
    epochs: Count = 5
    """Passes over each batch."""
    minibatch_size: Count = 128
    """Steps in one gradient step, at most."""
    clip_range: Positive = 0.2
    """How far from 1 the ratio of probabilities may move before the objective is flat."""


class OffPolicyConfig(Section):
    lr: Rate = 1e-3
    """The actor's learning rate."""
    gamma: Fraction = 0.99
    """The discount."""
    batch_size: Count = 128
    """Steps drawn from the replay for an update."""
    replay_size: Count = 1_000_000
    """Steps that the replay holds."""
    warmup_steps: Whole = 500
    """Random steps before the first update."""
    updates_per_step: PositiveOrAuto = "auto"
    """Updates for each step after the warm-up. `auto` makes more of them while the learner would be idle."""
    min_updates_per_step: Positive = 1.0
    """The fewest that `auto` makes. Simulators wait for these."""
    max_updates_per_step: Positive = 4.0
    """The most that `auto` makes."""
    slack_steps: Count = 256
    """How many steps the simulators may run ahead of those updates."""
    n_steps: Count = 1
    """Steps of real rewards in a target, before it bootstraps."""
    pretraining_updates: Whole | None = None
    """The first updates, on `data` or a teacher's warm-up. By default one a step, from 1,000 to 10,000."""
    imitation_weight: NonNegative = 1.0
    """The first weight of the loss that draws the policy toward demonstrations, or toward a teacher."""
    imitation_half_life: Count = 2000
    """The steps in which that weight halves."""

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
    """The actor's learning rate. `xqc` starts at three times this, and falls to 0.75 times."""
    warmup_steps: Whole | None = None  # type: ignore[assignment]
    """Random steps before the first update. By default 500, in `xqc` for each element of the action."""
    n_steps: Count | None = None  # type: ignore[assignment]
    """Steps of real rewards in a target. By default 3 for an action of 1 or 2 elements, and else 1."""
    value_bins: Count = Field(default=51, ge=2, le=MAX_VALUE_BINS)
    """The bins of the histogram that stands for a value, in `xqc`."""
    noise_correlation: Decay | None = None
    """Of `xqc`'s exploring noise between two steps. By default 0.9, divided by the action's dimension."""
    policy_tau: Positive = Field(default=0.02, le=1)
    """How far the policy that acts moves toward the actor at each update, in `xqc`."""
    critic_lr_ratio: Positive = 1.0
    """The critics' rate, as a multiple of the actor's. `xqc` doubles it."""
    temperature_lr_ratio: Positive = 1.0
    """The temperature's rate, as a multiple of the actor's."""
    tau: Fraction | None = None
    """How far the targets move toward the critics at each update. By default 0.05, or 0.02 in `classic`."""
    temperature: Positive | None = None
    """The weight of entropy: its first value, or its fixed one. By default 0.01, or 0.2 in `classic`."""
    learn_temperature: bool = True
    """Tune the temperature toward `target_entropy`."""
    target_entropy: Real | None = None
    """Of actions scaled to [-1, 1]. By default 0, or minus their dimension in `classic`."""
    scale_rewards: bool = True
    """Shrink rewards whose root mean square is over 10. Setting this chooses `classic`, which has it."""
    hidden: Annotated[Widths, Field(min_length=2, max_length=3)] | None = None
    """Two or three widths. By default 2 × 256, or 2 × 128 for up to 16 features and actions in all."""
    activation: Literal["relu", "tanh"] = "relu"
    """The hidden layers' activation."""
    init: Literal["kaiming", "orthogonal"] = "kaiming"
    """How weights start: uniform within 1/√fan-in, or orthogonal."""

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
    """How far the target network moves toward the Q-network at each update."""
    policy_tau: Positive = Field(default=0.003, le=1)
    """The same for the policy that acts, which is a running mean of the Q-network's weights."""
    hidden: Widths = Field(default=[128, 128], min_length=1)
    """The widths of the hidden layers."""
    value_bins: Count = Field(default=51, ge=2, le=MAX_VALUE_BINS)
    """The bins of the histogram that stands for each action's value."""
    first_epsilon: Fraction = 0.3
    """The chance of beginning a random action, just after the warm-up."""
    epsilon: Fraction = 0.02
    """The least that this chance falls to."""
    epsilon_steps: Count = 2000
    """The steps in which it would fall to 0."""
    max_repeat: Count | None = Field(default=None, le=2**20)
    """The most steps for which a random action is held. By default 200, or 8 while rewards are dense."""


class WindowConfig(Section):
    mode: Literal["continuous", "episodes"] = "continuous"
    """Send steps as they come, or each episode whole when it ends."""
    length: Count | None = Field(default=None, lt=2**31)
    """Send windows of this many steps instead. With `episodes`, a window stays within one episode."""
    interval: Count | None = None
    """The steps between two windows. By default their length, so that they do not overlap."""

    @model_validator(mode="after")
    def _no_step_is_skipped(self) -> Self:
        if self.interval and self.interval > (self.length or 0):
            raise ValueError("window.interval needs a window.length that is at least as large. Set one")
        return self

    @property
    def holds_steps(self) -> bool:
        return self.mode == "episodes" or self.length is not None


class ObservationConfig(Section):
    scale: bool = True
    """Centre each real-valued feature, and bring its deviation within 0.1 to 1. Images go by their bounds."""
    encoder: Annotated[str, AfterValidator(encoder_name)] = "auto"
    """`auto` for a CNN where there is an image, `none`, or your own torch module as `file.py:Name`."""
    encoder_args: dict[str, JsonValue] = Field(default_factory=dict)
    """Keyword arguments for the encoder. The CNN takes `width`, the features of each image (256)."""

    def uses_encoder(self, has_image: bool) -> bool:
        return has_image if self.encoder == "auto" else self.encoder != "none"


class MemoryConfig(Section):
    kind: Literal["none", "gru", "history"] = "none"
    """`history` shows the policy its last steps. `gru`, for A2C and PPO, learns what to remember."""
    steps: Count | None = Field(default=None, le=MAX_MEMORY_STEPS)
    """How far back a history goes (4 by default), or how far back a GRU is trained at least (32)."""
    size: Count = Field(default=64, le=MAX_MEMORY_SIZE)
    """The units of the GRU."""

    @model_validator(mode="after")
    def _steps_have_a_kind(self) -> Self:
        if self.steps and self.kind == "none":
            raise ValueError("memory.steps needs a memory.kind. Set it to history or gru")
        return self

    @property
    def reach(self) -> int:
        """How many earlier steps training needs with each step."""
        return self.steps or {"none": 0, "history": 4, "gru": 32}[self.kind]

    @property
    def gru_size(self) -> int:
        return self.size if self.kind == "gru" else 0

    @property
    def history_steps(self) -> int:
        return self.reach if self.kind == "history" else 0

    def column_width(self, action_width: int) -> int:
        """Return the width of the column `memory`, which only the steps of a GRU have."""
        return self.gru_size and self.gru_size + action_width


class EvaluationConfig(Section):
    episodes: Whole = Field(default=10, le=1_000_000)
    """Greedy episodes in each periodic evaluation. 0 turns it off."""
    interval: Duration = 60.0
    """The time from the end of one evaluation to the start of the next."""
    interval_steps: Count | None = None
    """In place of `interval`: evaluate whenever the run's steps pass a multiple of this."""
    decides_target: bool = False
    """Let `target_return` go by greedy evaluation, and not by the training episodes, which explore."""
    max_steps: Count = 10_000
    """An episode is cut off at this length."""
    seed: Whole = 0
    """Fixes the episodes, which are the same each time."""
    last_wait: Seconds = 30.0
    """A run that has been evaluated waits this long at most for an evaluation of its last policy."""

    @model_validator(mode="after")
    def _target_can_be_decided(self) -> Self:
        if self.decides_target and not self.episodes:
            raise ValueError("evaluation.decides_target needs evaluations. Raise evaluation.episodes")
        return self


class SelfPlayConfig(Section):
    enabled: bool = False
    """Train against past snapshots too, and evaluate against random play."""
    past_share: Fraction = 0.5
    """The share of episodes against a random past snapshot. The rest are against the latest."""
    interval: Count = 20
    """Updates between two snapshots that enter the pool."""
    pool: Count = Field(default=16, le=1024)
    """Past snapshots that are kept of each policy."""


class HindsightConfig(Section):
    enabled: bool = False
    """Under DQN and SAC, also learn from each step as if a goal that was reached later had been the goal."""
    goals: Count = Field(default=4, le=64)
    """How many such goals each step gets."""
    reward: str | None = None
    """`compute_reward(achieved_goal, desired_goal, info)` as `file.py:name`. By default the environment's."""


class Wrapper(Section):
    name: str
    args: dict[str, JsonValue] = Field(default_factory=dict)


class CheckpointConfig(Section):
    interval: Duration = 60.0
    """The time between automatic checkpoints."""
    keep: Count = 3
    """How many automatic checkpoints are kept. Named ones are never removed."""


class Config(Section):
    env: str | None = None
    """A Gymnasium id, `module:Id`, or a class or factory as `module:name` or `file.py:name`."""
    env_args: dict[str, JsonValue] = Field(default_factory=dict)
    """Keyword arguments for the environment. `{index}`, `{port}` and `{workdir}` differ for each copy."""
    wrappers: Annotated[list[Wrapper], BeforeValidator(wrapper_list)] = Field(default_factory=list)
    """Innermost first. Each is a name, or a `name` with `args`. A plain name is Gymnasium's or ours."""
    algo: Annotated[str, AfterValidator(algorithm_name)] | None = None
    """`a2c`, `ppo`, `sac`, `dqn`, or your own as `file.py:Name`. By default SAC where it fits, else A2C."""
    algo_args: dict[str, JsonValue] = Field(default_factory=dict)
    """Keyword arguments for your own algorithm."""
    policies: Annotated[str | dict[str, str], BeforeValidator(policy_mapping)] = "auto"
    """`shared`, `separate`, or a table from agents or patterns to policies. `auto` shares if it can."""
    critic: Literal["own", "central"] = "own"
    """Under A2C and PPO, a `central` critic also sees the game's `state()`, or all agents' observations."""
    critic_keys: Names = Field(default_factory=list)
    """Keys of a Dict observation that only the critic sees, in place of that state. They make it central."""
    init_from: str | None = None
    """A run directory, checkpoint or snapshot whose policy a new run starts from."""
    data: Paths = Field(default_factory=list)
    """Earlier steps that fill half of each batch of DQN or SAC: Minari datasets, `.npz` files or runs."""
    reward: str | None = None
    """New rewards for `data`: `file.py:name` of the observation, action, next observation and info."""
    keep_steps: bool = False
    """Store every step in the run directory, with its `info_keys`, for a later run's `data`."""
    keep_steps_size: Size = 10_000_000_000
    """The most bytes that they may take, such as 500MB. Beyond it, the oldest are removed."""
    clip_rewards: Positive | None = None
    """Train on rewards clipped to plus or minus this. Returns are still reported as they were."""
    info_keys: Names = Field(default=["is_success"], max_length=MAX_INFO_KEYS)
    """Values of the environment's `info` to report as metrics. `a.b` reaches into a nested one."""
    preset: Annotated[str, AfterValidator(preset_name)] | None = None
    """A named set of settings, which any other setting overrides."""
    lr: Rate | None = None
    """Replaces the learning rate of whichever algorithm runs."""
    lr_decay_steps: Count | None = None
    """Lower the rate in a straight line to a twentieth over this many steps. `set-lr` ends that."""
    seed: Whole | None = None
    """By default one is drawn, and recorded in the run directory."""

    search: Search = Field(default_factory=list)
    """What `tune` or a population varies, each as `KEY=a,b,c`, `KEY=low..high` or `KEY=low..high:log`."""
    trials: Count | None = None
    """How many trials `tune` runs. By default 20, or each combination of the listed values once."""
    population: Count | None = Field(default=None, ge=2, le=64)
    """Train this many members together, which differ in the settings of `search`."""
    turn_steps: Count | None = None
    """A member is scored on the episodes that begin in this many steps. By default 200, or 8 batches."""
    track: Trackers = Field(default_factory=list)
    """Also log the settings, the metrics and the best policy to `mlflow` or `wandb`."""

    steps: Count | None = None
    """Stop after this many environment steps, those before a resume included."""
    max_time: Duration | None = None
    """Stop after this much training, over all resumes. Pauses and the wait for a first step do not count."""
    target_return: Real | None = None
    """Stop when the mean return of a full window reaches this, or see `evaluation.decides_target`."""
    return_window: Count = 100
    """Episodes in the mean return."""

    run_dir: str | None = None
    """Where the run is kept, and resumed from. By default a fresh directory under `runs/`."""
    run_root: str | None = None
    """In place of `run_dir`: a folder in which the same settings resume their run, and others start one."""
    allow_changes: bool = False
    """Resume even though training settings differ from the run's."""
    old_steps: Literal["keep", "drop"] = "keep"
    """Whether to go on training on the stored steps from before the environment last changed."""
    reopen: bool = False
    """Continue a run that was shut down."""
    device: str = Field(default="auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$")
    """`cpu`, `cuda`, `cuda:N`, or `auto` for a GPU if there is one, except for A2C and PPO on small MLPs."""
    threads: Count = 1
    """The learner's threads for arithmetic. More pay only for large networks on spare cores."""
    fast_paths: bool = True
    """Use NumPy or `torch.compile` on a CPU, and CUDA graphs on a GPU. Off, updates are plain torch."""
    compile_after: Whole = 10_000
    """Updates of DQN or SAC on a CPU, after which `fast_paths` compiles them. That takes up to a minute."""
    bfloat16: bool = False
    """Speed classic SAC up with rounded products, on a CPU with bfloat16. It needs `fast_paths`."""
    listen: str = DEFAULT_ADDRESS
    """The learner's address. Port 0 takes a free one."""
    prometheus: str | None = None
    """An address, as `127.0.0.1:9464`, at which to serve the status to Prometheus."""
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
    group_timeout: Duration = 300.0
    """How long a learner waits for the others of its group."""
    linger: Seconds = 3.0
    """How long a finished `learner` goes on telling late simulators so."""

    simulators: Whole = 1
    """Simulator processes of `train`. 0 steps inside the learner and repeats bit for bit."""
    envs: Count | None = Field(default=None, le=MAX_COPIES)
    """Copies of the environment in each simulator. By default the learner chooses."""
    inference: Literal["simulator", "learner"] | None = None
    """Who runs the policy. A simulator without this setting follows the run, whose default is `simulator`."""
    learner: str = DEFAULT_ADDRESS
    """The address that `simulator` connects to, or those of a group of learners with commas between them."""
    processes: Count = 1
    """Processes that `simulator` runs."""
    connect_timeout: Duration = 60.0
    """How long a simulator waits for a learner that it has never reached."""
    reconnect_timeout: Duration = 600.0
    """How long a simulator waits for a learner that it has lost."""
    delivery_interval: Seconds = 1.0
    """The longest that a simulator collects steps before it sends them. 0 sends each step alone."""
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
    """Let a simulator take arguments, as from `set-env`, and Gymnasium's own wrappers from the learner."""
    hook: str | None = None
    """A subclass of `thrust_rl.Hook`, as `file.py:Name`, that may keep a simulator's fragments back."""
    first_port: Count = Field(default=20_000, le=65_000)
    """Where the search for each copy's `{port}` starts."""
    tls_ca: str | None = None
    """Makes a client use TLS: the learner's certificate, or that of whoever signed it."""
    tls_client_cert: str | None = None
    """A client's own certificate, for mutual TLS."""
    tls_client_key: str | None = None
    """A client's private key."""
    tls_server_name: str | None = None
    """The name in the learner's certificate, if it is not the host in `learner`."""

    a2c: A2CConfig = Field(default_factory=A2CConfig)
    ppo: PPOConfig = Field(default_factory=PPOConfig)
    sac: SACConfig = Field(default_factory=SACConfig)
    dqn: DQNConfig = Field(default_factory=DQNConfig)
    observations: ObservationConfig = Field(default_factory=ObservationConfig)
    memory: MemoryConfig = Field(default_factory=MemoryConfig)
    evaluation: EvaluationConfig = Field(default_factory=EvaluationConfig)
    self_play: SelfPlayConfig = Field(default_factory=SelfPlayConfig)
    hindsight: HindsightConfig = Field(default_factory=HindsightConfig)
    window: WindowConfig = Field(default_factory=WindowConfig)
    checkpoint: CheckpointConfig = Field(default_factory=CheckpointConfig)

    @property
    def has_central_critic(self) -> bool:
        return self.critic == "central" or bool(self.critic_keys)

    @property
    def critic_view(self) -> CriticView:
        return CriticView(self.has_central_critic, tuple(sorted({*self.critic_keys})))

    @property
    def environment(self) -> EnvironmentSpec | None:
        return EnvironmentSpec(self.env, self.env_args, self.wrapper_list) if self.env else None

    @property
    def wrapper_list(self) -> list[dict[str, Any]]:
        return [wrapper.model_dump() for wrapper in self.wrappers]


LIMITS = ("steps", "max_time", "target_return", "return_window")
TRAINING_SETTINGS = (
    *("env", "env_args", "wrappers", "algo", "algo_args", "policies", "init_from", "clip_rewards", "preset"),
    *("lr", "lr_decay_steps", "seed", *ALGORITHMS, "observations", "self_play", "window"),
    *("data", "reward", "hindsight", "memory", "critic", "critic_keys", "search", "population", "turn_steps"),
)
# A group takes these from its leader.
SHARED_SETTINGS = (*TRAINING_SETTINGS, *LIMITS, "evaluation", "info_keys", "hook", "old_steps", "keep_steps")
# These belong to one command or one host. A resume takes every other setting from the run, limits aside.
COMMAND_SETTINGS = (
    *("run_dir", "run_root", "allow_changes", "old_steps", "reopen", "device", "alive_file"),
    *("listen", "learner", "prometheus", "insecure"),
    *(name for name in Config.model_fields if name.startswith("tls_")),
)
# What a run did, if its config lacks one of these keys.
WHEN_ABSENT = {
    "observations": {"scale": False, "encoder": "none"},
    "sac": {"scale_rewards": False, "variant": "classic"},
}
