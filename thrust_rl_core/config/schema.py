"""Every setting, with its default. docs/configuration.md is generated from these classes."""

from functools import partial
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, ValidationInfo, model_validator

from thrust_rl_core import DEFAULT_ADDRESS
from thrust_rl_core.config.algorithms import A2CConfig, DQNConfig, PPOConfig, SACConfig
from thrust_rl_core.config.section import (
    Limit,
    OfCommand,
    OfGroup,
    OfStudy,
    OfTask,
    OfTraining,
    Scope,
    Section,
)
from thrust_rl_core.config.values import (
    Count,
    Duration,
    Fraction,
    Names,
    Paths,
    Positive,
    Rate,
    Real,
    Search,
    Seconds,
    Size,
    Trackers,
    Whole,
    algorithm_name,
    encoder_name,
    policy_mapping,
    preset_name,
    wrapper_list,
)
from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.limits import MAX_COPIES, MAX_INFO_KEYS, MAX_MEMORY_SIZE, MAX_MEMORY_STEPS
from thrust_rl_core.secret_arguments import masked
from thrust_rl_core.spaces.critic_view import CriticView

Arguments = dict[str, JsonValue]
# Each has its secrets taken out, and kept under its owner's name.
EnvArguments = Annotated[Arguments, AfterValidator(partial(masked, owner=""))]
AlgoArguments = Annotated[Arguments, AfterValidator(partial(masked, owner="algo"))]
EncoderArguments = Annotated[Arguments, AfterValidator(partial(masked, owner="encoder"))]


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
    """Subtract each real-valued feature's running mean, and bring its spread to a size that suits a network.
    Images are scaled by their bounds."""
    encoder: Annotated[str, AfterValidator(encoder_name)] = "auto"
    """`auto` uses a convolutional network if there is an image, and `none` never does. You may also name your
    own torch module as `file.py:Name`."""
    encoder_args: EncoderArguments = Field(default_factory=dict)
    """Keyword arguments for the encoder. The built-in one takes `width`, which is the number of features for
    each image (256 by default)."""

    def uses_encoder(self, has_image: bool) -> bool:
        return has_image if self.encoder == "auto" else self.encoder != "none"


class MemoryConfig(Section):
    kind: Literal["none", "gru", "history"] = "none"
    """`history` shows the policy its last steps. `gru`, for A2C and PPO, learns what to remember."""
    steps: Count | None = Field(default=None, le=MAX_MEMORY_STEPS)
    """How many steps a history holds, which is 4 by default. For a GRU, it is the delay across which it can
    surely learn, which is 32 by default."""
    size: Count = Field(default=64, le=MAX_MEMORY_SIZE)
    """The number of units in the GRU."""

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
    """The number of greedy episodes in each evaluation. The last has fewer if no more fit. At 0, the run does
    not evaluate itself."""
    share: Positive = 0.1
    """The most steps that evaluations may take, as a share of the steps of training so far."""
    interval: Duration | None = None
    """The least time from the end of one evaluation to the start of the next. The default is a minute. With
    `simulators=0`, where a seed must repeat, it is until the steps have grown by a quarter."""
    interval_steps: Count | None = None
    """Evaluate whenever the run's steps pass a multiple of this, and ignore `interval`."""
    decides_target: bool = False
    """Let `target_return` go by greedy evaluation, and not by the training episodes, which explore."""
    trained_on: bool = True
    """Let DQN and SAC train on the steps of evaluations too."""
    max_steps: Count = 10_000
    """An episode is cut off at this length."""
    seed: Whole = 0
    """The seed of the evaluation's episodes, which are the same each time."""
    last_wait: Seconds | None = None
    """When a run ends, it waits at most this long for an evaluation of its last policy. The default is
    `share` of the run's time, and at least 30 s."""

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
    """The policy joins the pool of past opponents once in this many updates."""
    pool: Count = Field(default=16, le=1024)
    """How many past versions of each policy the pool keeps."""


class HindsightConfig(Section):
    enabled: bool = False
    """Under DQN and SAC, also learn from each step as if a goal that was reached later had been the goal."""
    goals: Count = Field(default=4, le=64)
    """How many such goals each step gets."""
    reward: str | None = None
    """A function `(achieved_goal, desired_goal, info)` that gives the reward, named as `file.py:name`. The
    default is the environment's `compute_reward`."""


def _masked_under_name(arguments: Arguments, info: ValidationInfo) -> Arguments:
    return masked(arguments, info.data.get("name", ""))


class Wrapper(Section):
    name: str
    args: Annotated[Arguments, AfterValidator(_masked_under_name)] = Field(default_factory=dict)


class CheckpointConfig(Section):
    interval: Duration = 60.0
    """The time between automatic checkpoints."""
    keep: Count = 3
    """How many automatic checkpoints are kept. Named ones are never removed."""


class Config(Section):
    env: OfTask[str | None] = None
    """The environment. Give a Gymnasium id, `module:Id`, or a class or function as `module:name` or
    `file.py:name`."""
    env_args: OfTask[EnvArguments] = Field(default_factory=dict)
    """Keyword arguments for the environment. `{index}`, `{port}` and `{workdir}` differ for each copy.
    One that is named as a [secret](security.md#secrets) is never stored."""
    wrappers: OfTask[Annotated[list[Wrapper], BeforeValidator(wrapper_list)]] = Field(default_factory=list)
    """Wrappers for the environment, with the innermost first. Each is a name, or a table with a `name` and
    `args`. A plain name means one of Gymnasium's or ours."""
    algo: OfTraining[Annotated[str, AfterValidator(algorithm_name)] | None] = None
    """The algorithm: `a2c`, `ppo`, `sac`, `dqn`, or your own as `file.py:Name`. The default is SAC for
    bounded continuous actions, and otherwise A2C."""
    algo_args: OfTraining[AlgoArguments] = Field(default_factory=dict)
    """Keyword arguments for your own algorithm."""
    policies: OfTask[Annotated[str | dict[str, str], BeforeValidator(policy_mapping)]] = "auto"
    """Which agents use which policy: `shared`, `separate`, or a table from agents or patterns to policies.
    `auto` shares one policy if the agents' spaces agree."""
    critic: OfTask[Literal["own", "central"]] = "own"
    """Under A2C and PPO, a `central` critic also sees the game's `state()`, or all agents' observations."""
    critic_keys: OfTask[Names] = Field(default_factory=list)
    """Keys of a Dict observation that the critic sees and the policy does not. Giving any makes the critic
    central, with these keys as its state."""
    init_from: OfTraining[str | None] = None
    """A run directory, checkpoint or snapshot whose policy a new run starts from."""
    data: OfTraining[Paths] = Field(default_factory=list)
    """Earlier steps that fill half of each batch of DQN or SAC: Minari datasets, `.npz` files or runs."""
    reward: OfTraining[str | None] = None
    """A function that recomputes the rewards of `data`, named as `file.py:name`. It takes the observation,
    the action, the next observation and the info."""
    keep_steps: OfGroup[bool] = False
    """Store every step in the run directory, with its `info_keys`, for a later run's `data`. DQN and SAC
    store the steps themselves in any case."""
    keep_steps_size: Size = 10_000_000_000
    """The most space that the kept steps may take, such as 500MB. Beyond it, the oldest are removed, unless
    a replay holds them."""
    clip_rewards: OfTraining[Positive | None] = None
    """Train on rewards clipped to plus or minus this. Returns are still reported as they were."""
    info_keys: OfGroup[Names] = Field(default=["is_success"], max_length=MAX_INFO_KEYS)
    """Values of the environment's `info` to report as metrics. `a.b` reaches into a nested one."""
    preset: OfTask[Annotated[str, AfterValidator(preset_name)] | None] = None
    """A named set of settings, which any other setting overrides."""
    lr: OfTraining[Rate | None] = None
    """The learning rate. It replaces the `lr` of whichever algorithm runs."""
    lr_decay_steps: OfTraining[Count | None] = None
    """Lower the learning rate in a straight line, to a twentieth after this many steps. `set-lr` ends that
    decay."""
    seed: OfTraining[Whole | None] = None
    """The seed of all randomness. By default one is drawn, and recorded in the run directory."""

    search: OfStudy[Search] = Field(default_factory=list)
    """What `tune` or a population varies, each as `KEY=a,b,c`, `KEY=low..high` or `KEY=low..high:log`."""
    trials: Annotated[Count | None, Scope.STUDY] = None
    """How many trials `tune` runs. By default 20, or each combination of the listed values once."""
    population: OfStudy[Count | None] = Field(default=None, ge=2, le=64)
    """Train this many members together, which differ in the settings of `search`."""
    turn_steps: OfStudy[Count | None] = None
    """A member of a population is scored on the episodes that begin in this many steps of its turn. The
    default is 200 steps or 8 batches, whichever is more."""
    track: Trackers = Field(default_factory=list)
    """Also log the settings, the metrics and the best policy to `mlflow` or `wandb`."""

    steps: Limit[Count | None] = None
    """Stop after this many environment steps, those before a resume included."""
    max_time: Limit[Duration | None] = None
    """Stop after training for this long, including the time before any resume. Pauses and the wait for the
    first step do not count."""
    target_return: Limit[Real | None] = None
    """Stop when the mean return of the last `return_window` episodes reaches this. With
    `evaluation.decides_target`, an evaluation must reach it instead."""
    return_window: Limit[Count] = 100
    """The number of recent episodes that the mean return covers."""

    run_dir: OfCommand[str | None] = None
    """Where the run is kept, and resumed from. By default a fresh directory under `runs/`."""
    run_root: OfCommand[str | None] = None
    """A folder of runs, to use in place of `run_dir`. The same settings resume their run in it, and other
    settings start a new one."""
    allow_changes: OfCommand[bool] = False
    """Resume even though training settings differ from the run's."""
    old_steps: OfCommand[OfGroup[Literal["keep", "drop"] | None]] = None
    """Whether to go on training on the steps from before the environment last changed. By default they are
    dropped at the change. They stay on disk either way."""
    reopen: OfCommand[bool] = False
    """Continue a run that was shut down."""
    device: OfCommand[str] = Field(default="auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$")
    """Where to train: `cpu`, `cuda` or `cuda:N`. `auto` takes a GPU if there is one, except for A2C and PPO
    with small networks, which are meant for the CPU."""
    threads: Count = 1
    """The number of threads that the learner computes with. More help only with large networks and spare
    cores."""
    fast_paths: bool = True
    """Speed updates up with NumPy or ONNX Runtime on a CPU, and with CUDA graphs on a GPU. Without this, they
    run in plain torch."""
    listen: OfCommand[str] = DEFAULT_ADDRESS
    """The learner's address. Port 0 takes a free one."""
    prometheus: OfCommand[str | None] = None
    """An address, as `127.0.0.1:9464`, at which to serve the status to Prometheus."""
    insecure: OfCommand[bool] = False
    """Let in whoever can reach the port, unless tokens are set."""
    tls_cert: OfCommand[str | None] = None
    """The learner's certificate, as PEM. With `tls_key`, it turns TLS on."""
    tls_key: OfCommand[str | None] = None
    """The learner's private key."""
    tls_client_ca: OfCommand[str | None] = None
    """A certificate that makes TLS mutual. Clients then need a certificate that this one has signed."""
    alive_file: OfCommand[str | None] = None
    """A file that a serving learner, or a connected simulator, touches every few seconds."""
    max_simulators: Count = 2048
    """The most simulators that may be connected at once."""
    snapshot_history: Count = 256
    """How many recent versions of the policy are kept for `pull`, as far as they fit in 256 MiB."""
    group_timeout: Duration = 300.0
    """How long a learner waits for the others of its group."""
    linger: Seconds = 3.0
    """How long the command `learner` stays after its run has finished, to tell late simulators that it
    has."""

    simulators: Whole = 1
    """The number of simulator processes that `train` starts. At 0, the environment steps inside the learner,
    and a seed repeats the run exactly."""
    envs: Count | None = Field(default=None, le=MAX_COPIES)
    """The number of copies of the environment in each simulator. By default the learner chooses."""
    inference: Literal["simulator", "learner"] | None = None
    """Who runs the policy. A simulator without this setting follows the run, whose default is `simulator`."""
    learner: OfCommand[str] = DEFAULT_ADDRESS
    """The address that `simulator` connects to, or those of a group of learners with commas between them."""
    processes: Count = 1
    """The number of processes that the commands `simulator` and `record` start."""
    connect_timeout: Duration = 60.0
    """How long a simulator waits for a learner that it has never reached."""
    reconnect_timeout: Duration = 600.0
    """How long a simulator waits for a learner that it has lost."""
    delivery_interval: Seconds = 1.0
    """The longest that a simulator collects steps before it sends them. 0 sends each step alone."""
    build_timeout: Duration = 600.0
    """How long an environment's import or constructor may take before it counts as hung."""
    reset_timeout: Duration = 300.0
    """How long one reset may take before it counts as hung."""
    step_timeout: Duration = 60.0
    """How long one step may take before it counts as hung."""
    close_timeout: Duration = 5.0
    """How long closing an environment may take before it counts as hung."""
    max_failures: Count = 5
    """A simulator gives up after this many failures in a row. A whole episode, or a minute of steps, starts
    the count afresh."""
    rebuild_every: Count | None = None
    """Replace a simulator's process when a copy has run this many episodes, for environments that leak."""
    accept_env_args: bool = False
    """Let a simulator take arguments, as from `set-env`, and Gymnasium's own wrappers from the learner."""
    hook: OfGroup[str | None] = None
    """A subclass of `thrust_rl.Hook`, named as `file.py:Name`. It sees each block of steps before a simulator
    sends it, and may keep it back."""
    first_port: Count = Field(default=20_000, le=65_000)
    """The lowest port that the placeholder `{port}` may become."""
    tls_ca: OfCommand[str | None] = None
    """A certificate that makes a simulator or an admin command use TLS. It is the learner's own, or that of
    whoever signed the learner's."""
    tls_client_cert: OfCommand[str | None] = None
    """A client's own certificate, for mutual TLS."""
    tls_client_key: OfCommand[str | None] = None
    """A client's private key."""
    tls_server_name: OfCommand[str | None] = None
    """The name in the learner's certificate, if it is not the host in `learner`."""

    a2c: OfTraining[A2CConfig] = Field(default_factory=A2CConfig)
    ppo: OfTraining[PPOConfig] = Field(default_factory=PPOConfig)
    sac: OfTraining[SACConfig] = Field(default_factory=SACConfig)
    dqn: OfTraining[DQNConfig] = Field(default_factory=DQNConfig)
    observations: OfTraining[ObservationConfig] = Field(default_factory=ObservationConfig)
    memory: OfTraining[MemoryConfig] = Field(default_factory=MemoryConfig)
    evaluation: OfGroup[EvaluationConfig] = Field(default_factory=EvaluationConfig)
    self_play: OfTraining[SelfPlayConfig] = Field(default_factory=SelfPlayConfig)
    hindsight: OfTraining[HindsightConfig] = Field(default_factory=HindsightConfig)
    window: OfTask[WindowConfig] = Field(default_factory=WindowConfig)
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
