from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class TrainingStats(_message.Message):
    __slots__ = ("total_loss", "policy_loss", "value_loss", "entropy", "kl_divergence", "step", "avg_reward", "extras", "policy_id", "env_steps")
    class ExtrasEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    TOTAL_LOSS_FIELD_NUMBER: _ClassVar[int]
    POLICY_LOSS_FIELD_NUMBER: _ClassVar[int]
    VALUE_LOSS_FIELD_NUMBER: _ClassVar[int]
    ENTROPY_FIELD_NUMBER: _ClassVar[int]
    KL_DIVERGENCE_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    AVG_REWARD_FIELD_NUMBER: _ClassVar[int]
    EXTRAS_FIELD_NUMBER: _ClassVar[int]
    POLICY_ID_FIELD_NUMBER: _ClassVar[int]
    ENV_STEPS_FIELD_NUMBER: _ClassVar[int]
    total_loss: float
    policy_loss: float
    value_loss: float
    entropy: float
    kl_divergence: float
    step: int
    avg_reward: float
    extras: _containers.ScalarMap[str, float]
    policy_id: str
    env_steps: int
    def __init__(self, total_loss: _Optional[float] = ..., policy_loss: _Optional[float] = ..., value_loss: _Optional[float] = ..., entropy: _Optional[float] = ..., kl_divergence: _Optional[float] = ..., step: _Optional[int] = ..., avg_reward: _Optional[float] = ..., extras: _Optional[_Mapping[str, float]] = ..., policy_id: _Optional[str] = ..., env_steps: _Optional[int] = ...) -> None: ...

class PolicyUpdate(_message.Message):
    __slots__ = ("agent_id", "policy_id", "version", "model_path", "stats")
    AGENT_ID_FIELD_NUMBER: _ClassVar[int]
    POLICY_ID_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    MODEL_PATH_FIELD_NUMBER: _ClassVar[int]
    STATS_FIELD_NUMBER: _ClassVar[int]
    agent_id: str
    policy_id: str
    version: int
    model_path: str
    stats: TrainingStats
    def __init__(self, agent_id: _Optional[str] = ..., policy_id: _Optional[str] = ..., version: _Optional[int] = ..., model_path: _Optional[str] = ..., stats: _Optional[_Union[TrainingStats, _Mapping]] = ...) -> None: ...

class PolicySnapshot(_message.Message):
    __slots__ = ("policy_id", "version", "checksum", "size", "offset", "data")
    POLICY_ID_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    CHECKSUM_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    policy_id: str
    version: int
    checksum: bytes
    size: int
    offset: int
    data: bytes
    def __init__(self, policy_id: _Optional[str] = ..., version: _Optional[int] = ..., checksum: _Optional[bytes] = ..., size: _Optional[int] = ..., offset: _Optional[int] = ..., data: _Optional[bytes] = ...) -> None: ...

class EvaluationResult(_message.Message):
    __slots__ = ("mean_return", "std_return", "episodes", "capped_episodes", "policy_version", "env_steps")
    MEAN_RETURN_FIELD_NUMBER: _ClassVar[int]
    STD_RETURN_FIELD_NUMBER: _ClassVar[int]
    EPISODES_FIELD_NUMBER: _ClassVar[int]
    CAPPED_EPISODES_FIELD_NUMBER: _ClassVar[int]
    POLICY_VERSION_FIELD_NUMBER: _ClassVar[int]
    ENV_STEPS_FIELD_NUMBER: _ClassVar[int]
    mean_return: float
    std_return: float
    episodes: int
    capped_episodes: int
    policy_version: int
    env_steps: int
    def __init__(self, mean_return: _Optional[float] = ..., std_return: _Optional[float] = ..., episodes: _Optional[int] = ..., capped_episodes: _Optional[int] = ..., policy_version: _Optional[int] = ..., env_steps: _Optional[int] = ...) -> None: ...
