from thrust_rl_core.v1 import admin_pb2 as _admin_pb2
from thrust_rl_core.v1 import experience_pb2 as _experience_pb2
from thrust_rl_core.v1 import learner_pb2 as _learner_pb2
from thrust_rl_core.v1 import policy_pb2 as _policy_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Tick(_message.Message):
    __slots__ = ("arrivals", "orders", "fleet", "checksum")
    ARRIVALS_FIELD_NUMBER: _ClassVar[int]
    ORDERS_FIELD_NUMBER: _ClassVar[int]
    FLEET_FIELD_NUMBER: _ClassVar[int]
    CHECKSUM_FIELD_NUMBER: _ClassVar[int]
    arrivals: _containers.RepeatedCompositeFieldContainer[Accepted]
    orders: _containers.RepeatedCompositeFieldContainer[Order]
    fleet: _admin_pb2.Status
    checksum: int
    def __init__(self, arrivals: _Optional[_Iterable[_Union[Accepted, _Mapping]]] = ..., orders: _Optional[_Iterable[_Union[Order, _Mapping]]] = ..., fleet: _Optional[_Union[_admin_pb2.Status, _Mapping]] = ..., checksum: _Optional[int] = ...) -> None: ...

class StepHistory(_message.Message):
    __slots__ = ("before", "after")
    BEFORE_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    before: _containers.RepeatedCompositeFieldContainer[_experience_pb2.KeptSteps]
    after: _containers.RepeatedCompositeFieldContainer[_experience_pb2.KeptSteps]
    def __init__(self, before: _Optional[_Iterable[_Union[_experience_pb2.KeptSteps, _Mapping]]] = ..., after: _Optional[_Iterable[_Union[_experience_pb2.KeptSteps, _Mapping]]] = ...) -> None: ...

class Accepted(_message.Message):
    __slots__ = ("sender", "delivery", "is_late")
    SENDER_FIELD_NUMBER: _ClassVar[int]
    DELIVERY_FIELD_NUMBER: _ClassVar[int]
    IS_LATE_FIELD_NUMBER: _ClassVar[int]
    sender: str
    delivery: _learner_pb2.Delivery
    is_late: bool
    def __init__(self, sender: _Optional[str] = ..., delivery: _Optional[_Union[_learner_pb2.Delivery, _Mapping]] = ..., is_late: bool = ...) -> None: ...

class Order(_message.Message):
    __slots__ = ("control", "admit", "stop", "finish", "evaluated", "handed_over", "eval_steps", "call_off")
    CONTROL_FIELD_NUMBER: _ClassVar[int]
    ADMIT_FIELD_NUMBER: _ClassVar[int]
    STOP_FIELD_NUMBER: _ClassVar[int]
    FINISH_FIELD_NUMBER: _ClassVar[int]
    EVALUATED_FIELD_NUMBER: _ClassVar[int]
    HANDED_OVER_FIELD_NUMBER: _ClassVar[int]
    EVAL_STEPS_FIELD_NUMBER: _ClassVar[int]
    CALL_OFF_FIELD_NUMBER: _ClassVar[int]
    control: _admin_pb2.ControlMessage
    admit: _learner_pb2.Join
    stop: str
    finish: str
    evaluated: Evaluated
    handed_over: _learner_pb2.HandedOver
    eval_steps: int
    call_off: str
    def __init__(self, control: _Optional[_Union[_admin_pb2.ControlMessage, _Mapping]] = ..., admit: _Optional[_Union[_learner_pb2.Join, _Mapping]] = ..., stop: _Optional[str] = ..., finish: _Optional[str] = ..., evaluated: _Optional[_Union[Evaluated, _Mapping]] = ..., handed_over: _Optional[_Union[_learner_pb2.HandedOver, _Mapping]] = ..., eval_steps: _Optional[int] = ..., call_off: _Optional[str] = ...) -> None: ...

class Evaluated(_message.Message):
    __slots__ = ("generation", "result", "snapshots", "episodes", "is_last", "changes_json", "error")
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOTS_FIELD_NUMBER: _ClassVar[int]
    EPISODES_FIELD_NUMBER: _ClassVar[int]
    IS_LAST_FIELD_NUMBER: _ClassVar[int]
    CHANGES_JSON_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    generation: int
    result: _policy_pb2.EvaluationResult
    snapshots: _containers.RepeatedScalarFieldContainer[bytes]
    episodes: _containers.RepeatedCompositeFieldContainer[_learner_pb2.PlayedEpisode]
    is_last: bool
    changes_json: str
    error: str
    def __init__(self, generation: _Optional[int] = ..., result: _Optional[_Union[_policy_pb2.EvaluationResult, _Mapping]] = ..., snapshots: _Optional[_Iterable[bytes]] = ..., episodes: _Optional[_Iterable[_Union[_learner_pb2.PlayedEpisode, _Mapping]]] = ..., is_last: bool = ..., changes_json: _Optional[str] = ..., error: _Optional[str] = ...) -> None: ...
