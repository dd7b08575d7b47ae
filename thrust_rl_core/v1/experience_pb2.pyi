from thrust_rl_core.v1 import spaces_pb2 as _spaces_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class StepUse(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    STEP_USE_TRAINING: _ClassVar[StepUse]
    STEP_USE_EVALUATION: _ClassVar[StepUse]
    STEP_USE_DROPPED: _ClassVar[StepUse]
    STEP_USE_REPLAY: _ClassVar[StepUse]
STEP_USE_TRAINING: StepUse
STEP_USE_EVALUATION: StepUse
STEP_USE_DROPPED: StepUse
STEP_USE_REPLAY: StepUse

class Observation(_message.Message):
    __slots__ = ("leaves",)
    LEAVES_FIELD_NUMBER: _ClassVar[int]
    leaves: _containers.RepeatedCompositeFieldContainer[_spaces_pb2.Array]
    def __init__(self, leaves: _Optional[_Iterable[_Union[_spaces_pb2.Array, _Mapping]]] = ...) -> None: ...

class Integers(_message.Message):
    __slots__ = ("values",)
    VALUES_FIELD_NUMBER: _ClassVar[int]
    values: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, values: _Optional[_Iterable[int]] = ...) -> None: ...

class Floats(_message.Message):
    __slots__ = ("values",)
    VALUES_FIELD_NUMBER: _ClassVar[int]
    values: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, values: _Optional[_Iterable[float]] = ...) -> None: ...

class Action(_message.Message):
    __slots__ = ("discrete", "multi_discrete", "continuous")
    DISCRETE_FIELD_NUMBER: _ClassVar[int]
    MULTI_DISCRETE_FIELD_NUMBER: _ClassVar[int]
    CONTINUOUS_FIELD_NUMBER: _ClassVar[int]
    discrete: int
    multi_discrete: Integers
    continuous: Floats
    def __init__(self, discrete: _Optional[int] = ..., multi_discrete: _Optional[_Union[Integers, _Mapping]] = ..., continuous: _Optional[_Union[Floats, _Mapping]] = ...) -> None: ...

class Experience(_message.Message):
    __slots__ = ("agent_id", "observation", "action", "reward", "next_observation", "terminated", "truncated", "value", "log_prob", "policy_version", "copy", "episode", "step", "overlap", "action_mask", "memory")
    AGENT_ID_FIELD_NUMBER: _ClassVar[int]
    OBSERVATION_FIELD_NUMBER: _ClassVar[int]
    ACTION_FIELD_NUMBER: _ClassVar[int]
    REWARD_FIELD_NUMBER: _ClassVar[int]
    NEXT_OBSERVATION_FIELD_NUMBER: _ClassVar[int]
    TERMINATED_FIELD_NUMBER: _ClassVar[int]
    TRUNCATED_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    LOG_PROB_FIELD_NUMBER: _ClassVar[int]
    POLICY_VERSION_FIELD_NUMBER: _ClassVar[int]
    COPY_FIELD_NUMBER: _ClassVar[int]
    EPISODE_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    OVERLAP_FIELD_NUMBER: _ClassVar[int]
    ACTION_MASK_FIELD_NUMBER: _ClassVar[int]
    MEMORY_FIELD_NUMBER: _ClassVar[int]
    agent_id: str
    observation: Observation
    action: Action
    reward: float
    next_observation: Observation
    terminated: bool
    truncated: bool
    value: float
    log_prob: float
    policy_version: int
    copy: int
    episode: int
    step: int
    overlap: bool
    action_mask: _containers.RepeatedScalarFieldContainer[bool]
    memory: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, agent_id: _Optional[str] = ..., observation: _Optional[_Union[Observation, _Mapping]] = ..., action: _Optional[_Union[Action, _Mapping]] = ..., reward: _Optional[float] = ..., next_observation: _Optional[_Union[Observation, _Mapping]] = ..., terminated: bool = ..., truncated: bool = ..., value: _Optional[float] = ..., log_prob: _Optional[float] = ..., policy_version: _Optional[int] = ..., copy: _Optional[int] = ..., episode: _Optional[int] = ..., step: _Optional[int] = ..., overlap: bool = ..., action_mask: _Optional[_Iterable[bool]] = ..., memory: _Optional[_Iterable[float]] = ...) -> None: ...

class ExperienceRows(_message.Message):
    __slots__ = ("rows", "policy_id")
    ROWS_FIELD_NUMBER: _ClassVar[int]
    POLICY_ID_FIELD_NUMBER: _ClassVar[int]
    rows: _containers.RepeatedCompositeFieldContainer[Experience]
    policy_id: str
    def __init__(self, rows: _Optional[_Iterable[_Union[Experience, _Mapping]]] = ..., policy_id: _Optional[str] = ...) -> None: ...

class TimeStep(_message.Message):
    __slots__ = ("copy", "agent_id", "observation", "reward", "terminated", "truncated", "first", "action_mask", "info")
    class InfoEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    COPY_FIELD_NUMBER: _ClassVar[int]
    AGENT_ID_FIELD_NUMBER: _ClassVar[int]
    OBSERVATION_FIELD_NUMBER: _ClassVar[int]
    REWARD_FIELD_NUMBER: _ClassVar[int]
    TERMINATED_FIELD_NUMBER: _ClassVar[int]
    TRUNCATED_FIELD_NUMBER: _ClassVar[int]
    FIRST_FIELD_NUMBER: _ClassVar[int]
    ACTION_MASK_FIELD_NUMBER: _ClassVar[int]
    INFO_FIELD_NUMBER: _ClassVar[int]
    copy: int
    agent_id: str
    observation: Observation
    reward: float
    terminated: bool
    truncated: bool
    first: bool
    action_mask: _containers.RepeatedScalarFieldContainer[bool]
    info: _containers.ScalarMap[str, float]
    def __init__(self, copy: _Optional[int] = ..., agent_id: _Optional[str] = ..., observation: _Optional[_Union[Observation, _Mapping]] = ..., reward: _Optional[float] = ..., terminated: bool = ..., truncated: bool = ..., first: bool = ..., action_mask: _Optional[_Iterable[bool]] = ..., info: _Optional[_Mapping[str, float]] = ...) -> None: ...

class Segment(_message.Message):
    __slots__ = ("copy", "episode", "agent_id", "first_step", "length", "overlap")
    COPY_FIELD_NUMBER: _ClassVar[int]
    EPISODE_FIELD_NUMBER: _ClassVar[int]
    AGENT_ID_FIELD_NUMBER: _ClassVar[int]
    FIRST_STEP_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    OVERLAP_FIELD_NUMBER: _ClassVar[int]
    copy: int
    episode: int
    agent_id: str
    first_step: int
    length: int
    overlap: int
    def __init__(self, copy: _Optional[int] = ..., episode: _Optional[int] = ..., agent_id: _Optional[str] = ..., first_step: _Optional[int] = ..., length: _Optional[int] = ..., overlap: _Optional[int] = ...) -> None: ...

class Column(_message.Message):
    __slots__ = ("name", "dtype", "shape", "shuffled")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    SHUFFLED_FIELD_NUMBER: _ClassVar[int]
    name: str
    dtype: _spaces_pb2.DType
    shape: _containers.RepeatedScalarFieldContainer[int]
    shuffled: bool
    def __init__(self, name: _Optional[str] = ..., dtype: _Optional[_Union[_spaces_pb2.DType, str]] = ..., shape: _Optional[_Iterable[int]] = ..., shuffled: bool = ...) -> None: ...

class Fragment(_message.Message):
    __slots__ = ("policy_id", "segments", "columns", "data")
    POLICY_ID_FIELD_NUMBER: _ClassVar[int]
    SEGMENTS_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    policy_id: str
    segments: _containers.RepeatedCompositeFieldContainer[Segment]
    columns: _containers.RepeatedCompositeFieldContainer[Column]
    data: bytes
    def __init__(self, policy_id: _Optional[str] = ..., segments: _Optional[_Iterable[_Union[Segment, _Mapping]]] = ..., columns: _Optional[_Iterable[_Union[Column, _Mapping]]] = ..., data: _Optional[bytes] = ...) -> None: ...

class EpisodeResult(_message.Message):
    __slots__ = ("total_reward", "length", "copy", "agent_id", "policy_id", "info")
    class InfoEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    TOTAL_REWARD_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    COPY_FIELD_NUMBER: _ClassVar[int]
    AGENT_ID_FIELD_NUMBER: _ClassVar[int]
    POLICY_ID_FIELD_NUMBER: _ClassVar[int]
    INFO_FIELD_NUMBER: _ClassVar[int]
    total_reward: float
    length: int
    copy: int
    agent_id: str
    policy_id: str
    info: _containers.ScalarMap[str, float]
    def __init__(self, total_reward: _Optional[float] = ..., length: _Optional[int] = ..., copy: _Optional[int] = ..., agent_id: _Optional[str] = ..., policy_id: _Optional[str] = ..., info: _Optional[_Mapping[str, float]] = ...) -> None: ...

class InfoSum(_message.Message):
    __slots__ = ("total", "count")
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    total: float
    count: int
    def __init__(self, total: _Optional[float] = ..., count: _Optional[int] = ...) -> None: ...

class KeptSteps(_message.Message):
    __slots__ = ("spaces", "sender", "fragment", "previous", "episodes", "sequence", "use")
    SPACES_FIELD_NUMBER: _ClassVar[int]
    SENDER_FIELD_NUMBER: _ClassVar[int]
    FRAGMENT_FIELD_NUMBER: _ClassVar[int]
    PREVIOUS_FIELD_NUMBER: _ClassVar[int]
    EPISODES_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    USE_FIELD_NUMBER: _ClassVar[int]
    spaces: _spaces_pb2.PolicySpaces
    sender: str
    fragment: Fragment
    previous: StepPosition
    episodes: _containers.RepeatedCompositeFieldContainer[EpisodeResult]
    sequence: int
    use: StepUse
    def __init__(self, spaces: _Optional[_Union[_spaces_pb2.PolicySpaces, _Mapping]] = ..., sender: _Optional[str] = ..., fragment: _Optional[_Union[Fragment, _Mapping]] = ..., previous: _Optional[_Union[StepPosition, _Mapping]] = ..., episodes: _Optional[_Iterable[_Union[EpisodeResult, _Mapping]]] = ..., sequence: _Optional[int] = ..., use: _Optional[_Union[StepUse, str]] = ...) -> None: ...

class StepPosition(_message.Message):
    __slots__ = ("file", "offset", "steps")
    FILE_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    file: int
    offset: int
    steps: int
    def __init__(self, file: _Optional[int] = ..., offset: _Optional[int] = ..., steps: _Optional[int] = ...) -> None: ...
