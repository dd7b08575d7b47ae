from thrust_rl_core.v1 import learner_pb2 as _learner_pb2
from thrust_rl_core.v1 import policy_pb2 as _policy_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ControlMessage(_message.Message):
    __slots__ = ("shutdown", "save_checkpoint", "load_checkpoint", "set_learning_rate", "pause", "resume", "set_environment", "policy_id")
    SHUTDOWN_FIELD_NUMBER: _ClassVar[int]
    SAVE_CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    LOAD_CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    SET_LEARNING_RATE_FIELD_NUMBER: _ClassVar[int]
    PAUSE_FIELD_NUMBER: _ClassVar[int]
    RESUME_FIELD_NUMBER: _ClassVar[int]
    SET_ENVIRONMENT_FIELD_NUMBER: _ClassVar[int]
    POLICY_ID_FIELD_NUMBER: _ClassVar[int]
    shutdown: Shutdown
    save_checkpoint: SaveCheckpoint
    load_checkpoint: LoadCheckpoint
    set_learning_rate: SetLearningRate
    pause: Pause
    resume: Resume
    set_environment: SetEnvironment
    policy_id: str
    def __init__(self, shutdown: _Optional[_Union[Shutdown, _Mapping]] = ..., save_checkpoint: _Optional[_Union[SaveCheckpoint, _Mapping]] = ..., load_checkpoint: _Optional[_Union[LoadCheckpoint, _Mapping]] = ..., set_learning_rate: _Optional[_Union[SetLearningRate, _Mapping]] = ..., pause: _Optional[_Union[Pause, _Mapping]] = ..., resume: _Optional[_Union[Resume, _Mapping]] = ..., set_environment: _Optional[_Union[SetEnvironment, _Mapping]] = ..., policy_id: _Optional[str] = ...) -> None: ...

class Shutdown(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class SaveCheckpoint(_message.Message):
    __slots__ = ("path",)
    PATH_FIELD_NUMBER: _ClassVar[int]
    path: str
    def __init__(self, path: _Optional[str] = ...) -> None: ...

class LoadCheckpoint(_message.Message):
    __slots__ = ("path",)
    PATH_FIELD_NUMBER: _ClassVar[int]
    path: str
    def __init__(self, path: _Optional[str] = ...) -> None: ...

class SetLearningRate(_message.Message):
    __slots__ = ("rate",)
    RATE_FIELD_NUMBER: _ClassVar[int]
    rate: float
    def __init__(self, rate: _Optional[float] = ...) -> None: ...

class Pause(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Resume(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class SetEnvironment(_message.Message):
    __slots__ = ("arguments_json",)
    ARGUMENTS_JSON_FIELD_NUMBER: _ClassVar[int]
    arguments_json: str
    def __init__(self, arguments_json: _Optional[str] = ...) -> None: ...

class ControlReply(_message.Message):
    __slots__ = ("message", "path", "policy_version", "updates", "generation")
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    POLICY_VERSION_FIELD_NUMBER: _ClassVar[int]
    UPDATES_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    message: str
    path: str
    policy_version: int
    updates: int
    generation: int
    def __init__(self, message: _Optional[str] = ..., path: _Optional[str] = ..., policy_version: _Optional[int] = ..., updates: _Optional[int] = ..., generation: _Optional[int] = ...) -> None: ...

class StatusRequest(_message.Message):
    __slots__ = ("with_curve",)
    WITH_CURVE_FIELD_NUMBER: _ClassVar[int]
    with_curve: bool
    def __init__(self, with_curve: bool = ...) -> None: ...

class Status(_message.Message):
    __slots__ = ("state", "env_steps", "dropped_steps", "episodes", "updates", "mean_return", "policy_version", "learning_rate", "steps_per_second", "bottleneck", "simulators", "run_id", "run_dir", "generation", "env", "algo", "device", "seconds", "refused_steps", "advice", "stats", "lost_simulators", "reward_per_step", "info", "evaluation", "policies", "learners", "policy_lag", "bytes_per_second", "compression", "learner_busy", "simulators_busy", "verdict", "curve", "finished", "queued_steps", "link_busy", "env_changes_json", "members", "eval_steps", "evaluation_curve", "reward_curve")
    class InfoEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    STATE_FIELD_NUMBER: _ClassVar[int]
    ENV_STEPS_FIELD_NUMBER: _ClassVar[int]
    DROPPED_STEPS_FIELD_NUMBER: _ClassVar[int]
    EPISODES_FIELD_NUMBER: _ClassVar[int]
    UPDATES_FIELD_NUMBER: _ClassVar[int]
    MEAN_RETURN_FIELD_NUMBER: _ClassVar[int]
    POLICY_VERSION_FIELD_NUMBER: _ClassVar[int]
    LEARNING_RATE_FIELD_NUMBER: _ClassVar[int]
    STEPS_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
    BOTTLENECK_FIELD_NUMBER: _ClassVar[int]
    SIMULATORS_FIELD_NUMBER: _ClassVar[int]
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    RUN_DIR_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    ENV_FIELD_NUMBER: _ClassVar[int]
    ALGO_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    REFUSED_STEPS_FIELD_NUMBER: _ClassVar[int]
    ADVICE_FIELD_NUMBER: _ClassVar[int]
    STATS_FIELD_NUMBER: _ClassVar[int]
    LOST_SIMULATORS_FIELD_NUMBER: _ClassVar[int]
    REWARD_PER_STEP_FIELD_NUMBER: _ClassVar[int]
    INFO_FIELD_NUMBER: _ClassVar[int]
    EVALUATION_FIELD_NUMBER: _ClassVar[int]
    POLICIES_FIELD_NUMBER: _ClassVar[int]
    LEARNERS_FIELD_NUMBER: _ClassVar[int]
    POLICY_LAG_FIELD_NUMBER: _ClassVar[int]
    BYTES_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
    COMPRESSION_FIELD_NUMBER: _ClassVar[int]
    LEARNER_BUSY_FIELD_NUMBER: _ClassVar[int]
    SIMULATORS_BUSY_FIELD_NUMBER: _ClassVar[int]
    VERDICT_FIELD_NUMBER: _ClassVar[int]
    CURVE_FIELD_NUMBER: _ClassVar[int]
    FINISHED_FIELD_NUMBER: _ClassVar[int]
    QUEUED_STEPS_FIELD_NUMBER: _ClassVar[int]
    LINK_BUSY_FIELD_NUMBER: _ClassVar[int]
    ENV_CHANGES_JSON_FIELD_NUMBER: _ClassVar[int]
    MEMBERS_FIELD_NUMBER: _ClassVar[int]
    EVAL_STEPS_FIELD_NUMBER: _ClassVar[int]
    EVALUATION_CURVE_FIELD_NUMBER: _ClassVar[int]
    REWARD_CURVE_FIELD_NUMBER: _ClassVar[int]
    state: str
    env_steps: int
    dropped_steps: int
    episodes: int
    updates: int
    mean_return: float
    policy_version: int
    learning_rate: float
    steps_per_second: float
    bottleneck: str
    simulators: _containers.RepeatedCompositeFieldContainer[SimulatorStatus]
    run_id: str
    run_dir: str
    generation: int
    env: str
    algo: str
    device: str
    seconds: float
    refused_steps: int
    advice: _containers.RepeatedScalarFieldContainer[str]
    stats: _containers.RepeatedCompositeFieldContainer[_policy_pb2.TrainingStats]
    lost_simulators: _containers.RepeatedCompositeFieldContainer[SimulatorStatus]
    reward_per_step: float
    info: _containers.ScalarMap[str, float]
    evaluation: _policy_pb2.EvaluationResult
    policies: _containers.RepeatedCompositeFieldContainer[PolicyStatus]
    learners: int
    policy_lag: float
    bytes_per_second: float
    compression: float
    learner_busy: float
    simulators_busy: float
    verdict: str
    curve: _containers.RepeatedCompositeFieldContainer[CurvePoint]
    finished: str
    queued_steps: int
    link_busy: float
    env_changes_json: str
    members: _containers.RepeatedCompositeFieldContainer[MemberStatus]
    eval_steps: int
    evaluation_curve: _containers.RepeatedCompositeFieldContainer[CurvePoint]
    reward_curve: _containers.RepeatedCompositeFieldContainer[CurvePoint]
    def __init__(self, state: _Optional[str] = ..., env_steps: _Optional[int] = ..., dropped_steps: _Optional[int] = ..., episodes: _Optional[int] = ..., updates: _Optional[int] = ..., mean_return: _Optional[float] = ..., policy_version: _Optional[int] = ..., learning_rate: _Optional[float] = ..., steps_per_second: _Optional[float] = ..., bottleneck: _Optional[str] = ..., simulators: _Optional[_Iterable[_Union[SimulatorStatus, _Mapping]]] = ..., run_id: _Optional[str] = ..., run_dir: _Optional[str] = ..., generation: _Optional[int] = ..., env: _Optional[str] = ..., algo: _Optional[str] = ..., device: _Optional[str] = ..., seconds: _Optional[float] = ..., refused_steps: _Optional[int] = ..., advice: _Optional[_Iterable[str]] = ..., stats: _Optional[_Iterable[_Union[_policy_pb2.TrainingStats, _Mapping]]] = ..., lost_simulators: _Optional[_Iterable[_Union[SimulatorStatus, _Mapping]]] = ..., reward_per_step: _Optional[float] = ..., info: _Optional[_Mapping[str, float]] = ..., evaluation: _Optional[_Union[_policy_pb2.EvaluationResult, _Mapping]] = ..., policies: _Optional[_Iterable[_Union[PolicyStatus, _Mapping]]] = ..., learners: _Optional[int] = ..., policy_lag: _Optional[float] = ..., bytes_per_second: _Optional[float] = ..., compression: _Optional[float] = ..., learner_busy: _Optional[float] = ..., simulators_busy: _Optional[float] = ..., verdict: _Optional[str] = ..., curve: _Optional[_Iterable[_Union[CurvePoint, _Mapping]]] = ..., finished: _Optional[str] = ..., queued_steps: _Optional[int] = ..., link_busy: _Optional[float] = ..., env_changes_json: _Optional[str] = ..., members: _Optional[_Iterable[_Union[MemberStatus, _Mapping]]] = ..., eval_steps: _Optional[int] = ..., evaluation_curve: _Optional[_Iterable[_Union[CurvePoint, _Mapping]]] = ..., reward_curve: _Optional[_Iterable[_Union[CurvePoint, _Mapping]]] = ...) -> None: ...

class MemberStatus(_message.Message):
    __slots__ = ("settings", "score", "acting", "parent")
    class SettingsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    ACTING_FIELD_NUMBER: _ClassVar[int]
    PARENT_FIELD_NUMBER: _ClassVar[int]
    settings: _containers.ScalarMap[str, str]
    score: float
    acting: bool
    parent: int
    def __init__(self, settings: _Optional[_Mapping[str, str]] = ..., score: _Optional[float] = ..., acting: bool = ..., parent: _Optional[int] = ...) -> None: ...

class CurvePoint(_message.Message):
    __slots__ = ("env_steps", "mean_return")
    ENV_STEPS_FIELD_NUMBER: _ClassVar[int]
    MEAN_RETURN_FIELD_NUMBER: _ClassVar[int]
    env_steps: int
    mean_return: float
    def __init__(self, env_steps: _Optional[int] = ..., mean_return: _Optional[float] = ...) -> None: ...

class PolicyStatus(_message.Message):
    __slots__ = ("policy_id", "algo", "version", "updates", "env_steps", "mean_return", "learning_rate", "paused")
    POLICY_ID_FIELD_NUMBER: _ClassVar[int]
    ALGO_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    UPDATES_FIELD_NUMBER: _ClassVar[int]
    ENV_STEPS_FIELD_NUMBER: _ClassVar[int]
    MEAN_RETURN_FIELD_NUMBER: _ClassVar[int]
    LEARNING_RATE_FIELD_NUMBER: _ClassVar[int]
    PAUSED_FIELD_NUMBER: _ClassVar[int]
    policy_id: str
    algo: str
    version: int
    updates: int
    env_steps: int
    mean_return: float
    learning_rate: float
    paused: bool
    def __init__(self, policy_id: _Optional[str] = ..., algo: _Optional[str] = ..., version: _Optional[int] = ..., updates: _Optional[int] = ..., env_steps: _Optional[int] = ..., mean_return: _Optional[float] = ..., learning_rate: _Optional[float] = ..., paused: bool = ...) -> None: ...

class SimulatorStatus(_message.Message):
    __slots__ = ("id", "host", "env", "copies", "env_steps", "dropped_steps", "refused_steps", "steps_per_second", "policy_version", "last_seen_seconds", "last_error", "difference", "learner", "can_evaluate", "accepts_changes")
    ID_FIELD_NUMBER: _ClassVar[int]
    HOST_FIELD_NUMBER: _ClassVar[int]
    ENV_FIELD_NUMBER: _ClassVar[int]
    COPIES_FIELD_NUMBER: _ClassVar[int]
    ENV_STEPS_FIELD_NUMBER: _ClassVar[int]
    DROPPED_STEPS_FIELD_NUMBER: _ClassVar[int]
    REFUSED_STEPS_FIELD_NUMBER: _ClassVar[int]
    STEPS_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
    POLICY_VERSION_FIELD_NUMBER: _ClassVar[int]
    LAST_SEEN_SECONDS_FIELD_NUMBER: _ClassVar[int]
    LAST_ERROR_FIELD_NUMBER: _ClassVar[int]
    DIFFERENCE_FIELD_NUMBER: _ClassVar[int]
    LEARNER_FIELD_NUMBER: _ClassVar[int]
    CAN_EVALUATE_FIELD_NUMBER: _ClassVar[int]
    ACCEPTS_CHANGES_FIELD_NUMBER: _ClassVar[int]
    id: str
    host: str
    env: str
    copies: int
    env_steps: int
    dropped_steps: int
    refused_steps: int
    steps_per_second: float
    policy_version: int
    last_seen_seconds: float
    last_error: str
    difference: str
    learner: int
    can_evaluate: bool
    accepts_changes: bool
    def __init__(self, id: _Optional[str] = ..., host: _Optional[str] = ..., env: _Optional[str] = ..., copies: _Optional[int] = ..., env_steps: _Optional[int] = ..., dropped_steps: _Optional[int] = ..., refused_steps: _Optional[int] = ..., steps_per_second: _Optional[float] = ..., policy_version: _Optional[int] = ..., last_seen_seconds: _Optional[float] = ..., last_error: _Optional[str] = ..., difference: _Optional[str] = ..., learner: _Optional[int] = ..., can_evaluate: bool = ..., accepts_changes: bool = ...) -> None: ...
