from thrust_rl_core.v1 import experience_pb2 as _experience_pb2
from thrust_rl_core.v1 import policy_pb2 as _policy_pb2
from thrust_rl_core.v1 import spaces_pb2 as _spaces_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class WindowMode(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    WINDOW_MODE_CONTINUOUS: _ClassVar[WindowMode]
    WINDOW_MODE_EPISODES: _ClassVar[WindowMode]

class RefusalReason(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    REFUSAL_REASON_UNSPECIFIED: _ClassVar[RefusalReason]
    REFUSAL_REASON_INVALID: _ClassVar[RefusalReason]
    REFUSAL_REASON_OLD_GENERATION: _ClassVar[RefusalReason]
    REFUSAL_REASON_STOPPING: _ClassVar[RefusalReason]
WINDOW_MODE_CONTINUOUS: WindowMode
WINDOW_MODE_EPISODES: WindowMode
REFUSAL_REASON_UNSPECIFIED: RefusalReason
REFUSAL_REASON_INVALID: RefusalReason
REFUSAL_REASON_OLD_GENERATION: RefusalReason
REFUSAL_REASON_STOPPING: RefusalReason

class Environment(_message.Message):
    __slots__ = ("name", "arguments_json", "wrappers_json")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ARGUMENTS_JSON_FIELD_NUMBER: _ClassVar[int]
    WRAPPERS_JSON_FIELD_NUMBER: _ClassVar[int]
    name: str
    arguments_json: str
    wrappers_json: str
    def __init__(self, name: _Optional[str] = ..., arguments_json: _Optional[str] = ..., wrappers_json: _Optional[str] = ...) -> None: ...

class DescribeRequest(_message.Message):
    __slots__ = ("wants_turn",)
    WANTS_TURN_FIELD_NUMBER: _ClassVar[int]
    wants_turn: bool
    def __init__(self, wants_turn: bool = ...) -> None: ...

class RunDescription(_message.Message):
    __slots__ = ("protocol_version", "run_id", "environment", "finished", "generation", "turn", "wants_state", "critic_keys", "inference", "study_id")
    PROTOCOL_VERSION_FIELD_NUMBER: _ClassVar[int]
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    ENVIRONMENT_FIELD_NUMBER: _ClassVar[int]
    FINISHED_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    TURN_FIELD_NUMBER: _ClassVar[int]
    WANTS_STATE_FIELD_NUMBER: _ClassVar[int]
    CRITIC_KEYS_FIELD_NUMBER: _ClassVar[int]
    INFERENCE_FIELD_NUMBER: _ClassVar[int]
    STUDY_ID_FIELD_NUMBER: _ClassVar[int]
    protocol_version: int
    run_id: str
    environment: Environment
    finished: Finished
    generation: int
    turn: int
    wants_state: bool
    critic_keys: _containers.RepeatedScalarFieldContainer[str]
    inference: str
    study_id: str
    def __init__(self, protocol_version: _Optional[int] = ..., run_id: _Optional[str] = ..., environment: _Optional[_Union[Environment, _Mapping]] = ..., finished: _Optional[_Union[Finished, _Mapping]] = ..., generation: _Optional[int] = ..., turn: _Optional[int] = ..., wants_state: bool = ..., critic_keys: _Optional[_Iterable[str]] = ..., inference: _Optional[str] = ..., study_id: _Optional[str] = ...) -> None: ...

class KeepAliveRequest(_message.Message):
    __slots__ = ("simulator_id", "sending_seconds")
    SIMULATOR_ID_FIELD_NUMBER: _ClassVar[int]
    SENDING_SECONDS_FIELD_NUMBER: _ClassVar[int]
    simulator_id: str
    sending_seconds: float
    def __init__(self, simulator_id: _Optional[str] = ..., sending_seconds: _Optional[float] = ...) -> None: ...

class KeepAliveReply(_message.Message):
    __slots__ = ("finished",)
    FINISHED_FIELD_NUMBER: _ClassVar[int]
    finished: Finished
    def __init__(self, finished: _Optional[_Union[Finished, _Mapping]] = ...) -> None: ...

class SnapshotRequest(_message.Message):
    __slots__ = ("policy_id", "version")
    POLICY_ID_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    policy_id: str
    version: int
    def __init__(self, policy_id: _Optional[str] = ..., version: _Optional[int] = ...) -> None: ...

class WatchRequest(_message.Message):
    __slots__ = ("policy_id", "interval_seconds")
    POLICY_ID_FIELD_NUMBER: _ClassVar[int]
    INTERVAL_SECONDS_FIELD_NUMBER: _ClassVar[int]
    policy_id: str
    interval_seconds: float
    def __init__(self, policy_id: _Optional[str] = ..., interval_seconds: _Optional[float] = ...) -> None: ...

class SimulatorMessage(_message.Message):
    __slots__ = ("join", "delivery", "heartbeat", "error", "goodbye", "handed_over", "receipt", "action_request")
    JOIN_FIELD_NUMBER: _ClassVar[int]
    DELIVERY_FIELD_NUMBER: _ClassVar[int]
    HEARTBEAT_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    GOODBYE_FIELD_NUMBER: _ClassVar[int]
    HANDED_OVER_FIELD_NUMBER: _ClassVar[int]
    RECEIPT_FIELD_NUMBER: _ClassVar[int]
    ACTION_REQUEST_FIELD_NUMBER: _ClassVar[int]
    join: Join
    delivery: Delivery
    heartbeat: Heartbeat
    error: SimulatorError
    goodbye: Goodbye
    handed_over: HandedOver
    receipt: Receipt
    action_request: ActionRequest
    def __init__(self, join: _Optional[_Union[Join, _Mapping]] = ..., delivery: _Optional[_Union[Delivery, _Mapping]] = ..., heartbeat: _Optional[_Union[Heartbeat, _Mapping]] = ..., error: _Optional[_Union[SimulatorError, _Mapping]] = ..., goodbye: _Optional[_Union[Goodbye, _Mapping]] = ..., handed_over: _Optional[_Union[HandedOver, _Mapping]] = ..., receipt: _Optional[_Union[Receipt, _Mapping]] = ..., action_request: _Optional[_Union[ActionRequest, _Mapping]] = ...) -> None: ...

class LearnerMessage(_message.Message):
    __slots__ = ("welcome", "reply", "finished", "evaluation", "opponents", "hand_over", "action_reply", "environment_change")
    WELCOME_FIELD_NUMBER: _ClassVar[int]
    REPLY_FIELD_NUMBER: _ClassVar[int]
    FINISHED_FIELD_NUMBER: _ClassVar[int]
    EVALUATION_FIELD_NUMBER: _ClassVar[int]
    OPPONENTS_FIELD_NUMBER: _ClassVar[int]
    HAND_OVER_FIELD_NUMBER: _ClassVar[int]
    ACTION_REPLY_FIELD_NUMBER: _ClassVar[int]
    ENVIRONMENT_CHANGE_FIELD_NUMBER: _ClassVar[int]
    welcome: Welcome
    reply: Reply
    finished: Finished
    evaluation: EvaluationRequest
    opponents: Opponents
    hand_over: HandOver
    action_reply: ActionReply
    environment_change: EnvironmentChange
    def __init__(self, welcome: _Optional[_Union[Welcome, _Mapping]] = ..., reply: _Optional[_Union[Reply, _Mapping]] = ..., finished: _Optional[_Union[Finished, _Mapping]] = ..., evaluation: _Optional[_Union[EvaluationRequest, _Mapping]] = ..., opponents: _Optional[_Union[Opponents, _Mapping]] = ..., hand_over: _Optional[_Union[HandOver, _Mapping]] = ..., action_reply: _Optional[_Union[ActionReply, _Mapping]] = ..., environment_change: _Optional[_Union[EnvironmentChange, _Mapping]] = ...) -> None: ...

class Join(_message.Message):
    __slots__ = ("protocol_version", "simulator_id", "host", "spaces", "environment", "copies", "copies_are_cheap", "wants_snapshots", "agents", "can_hand_over", "sends_receipts", "code_digest", "snapshot_format", "wants_actions", "accepts_changes", "plays_episodes", "step_cost")
    class SpacesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: _spaces_pb2.PolicySpaces
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[_spaces_pb2.PolicySpaces, _Mapping]] = ...) -> None: ...
    class AgentsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: _spaces_pb2.PolicySpaces
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[_spaces_pb2.PolicySpaces, _Mapping]] = ...) -> None: ...
    PROTOCOL_VERSION_FIELD_NUMBER: _ClassVar[int]
    SIMULATOR_ID_FIELD_NUMBER: _ClassVar[int]
    HOST_FIELD_NUMBER: _ClassVar[int]
    SPACES_FIELD_NUMBER: _ClassVar[int]
    ENVIRONMENT_FIELD_NUMBER: _ClassVar[int]
    COPIES_FIELD_NUMBER: _ClassVar[int]
    COPIES_ARE_CHEAP_FIELD_NUMBER: _ClassVar[int]
    WANTS_SNAPSHOTS_FIELD_NUMBER: _ClassVar[int]
    AGENTS_FIELD_NUMBER: _ClassVar[int]
    CAN_HAND_OVER_FIELD_NUMBER: _ClassVar[int]
    SENDS_RECEIPTS_FIELD_NUMBER: _ClassVar[int]
    CODE_DIGEST_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_FORMAT_FIELD_NUMBER: _ClassVar[int]
    WANTS_ACTIONS_FIELD_NUMBER: _ClassVar[int]
    ACCEPTS_CHANGES_FIELD_NUMBER: _ClassVar[int]
    PLAYS_EPISODES_FIELD_NUMBER: _ClassVar[int]
    STEP_COST_FIELD_NUMBER: _ClassVar[int]
    protocol_version: int
    simulator_id: str
    host: str
    spaces: _containers.MessageMap[str, _spaces_pb2.PolicySpaces]
    environment: Environment
    copies: int
    copies_are_cheap: bool
    wants_snapshots: bool
    agents: _containers.MessageMap[str, _spaces_pb2.PolicySpaces]
    can_hand_over: bool
    sends_receipts: bool
    code_digest: str
    snapshot_format: int
    wants_actions: bool
    accepts_changes: bool
    plays_episodes: bool
    step_cost: int
    def __init__(self, protocol_version: _Optional[int] = ..., simulator_id: _Optional[str] = ..., host: _Optional[str] = ..., spaces: _Optional[_Mapping[str, _spaces_pb2.PolicySpaces]] = ..., environment: _Optional[_Union[Environment, _Mapping]] = ..., copies: _Optional[int] = ..., copies_are_cheap: bool = ..., wants_snapshots: bool = ..., agents: _Optional[_Mapping[str, _spaces_pb2.PolicySpaces]] = ..., can_hand_over: bool = ..., sends_receipts: bool = ..., code_digest: _Optional[str] = ..., snapshot_format: _Optional[int] = ..., wants_actions: bool = ..., accepts_changes: bool = ..., plays_episodes: bool = ..., step_cost: _Optional[int] = ...) -> None: ...

class EnvironmentChange(_message.Message):
    __slots__ = ("arguments_json",)
    ARGUMENTS_JSON_FIELD_NUMBER: _ClassVar[int]
    arguments_json: str
    def __init__(self, arguments_json: _Optional[str] = ...) -> None: ...

class ActionRequest(_message.Message):
    __slots__ = ("sequence", "steps", "busy_seconds")
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    BUSY_SECONDS_FIELD_NUMBER: _ClassVar[int]
    sequence: int
    steps: _containers.RepeatedCompositeFieldContainer[_experience_pb2.TimeStep]
    busy_seconds: float
    def __init__(self, sequence: _Optional[int] = ..., steps: _Optional[_Iterable[_Union[_experience_pb2.TimeStep, _Mapping]]] = ..., busy_seconds: _Optional[float] = ...) -> None: ...

class ActionReply(_message.Message):
    __slots__ = ("sequence", "actions")
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    ACTIONS_FIELD_NUMBER: _ClassVar[int]
    sequence: int
    actions: _containers.RepeatedCompositeFieldContainer[_experience_pb2.Action]
    def __init__(self, sequence: _Optional[int] = ..., actions: _Optional[_Iterable[_Union[_experience_pb2.Action, _Mapping]]] = ...) -> None: ...

class Window(_message.Message):
    __slots__ = ("mode", "length", "interval")
    MODE_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    INTERVAL_FIELD_NUMBER: _ClassVar[int]
    mode: WindowMode
    length: int
    interval: int
    def __init__(self, mode: _Optional[_Union[WindowMode, str]] = ..., length: _Optional[int] = ..., interval: _Optional[int] = ...) -> None: ...

class Role(_message.Message):
    __slots__ = ("pattern", "policy_id")
    PATTERN_FIELD_NUMBER: _ClassVar[int]
    POLICY_ID_FIELD_NUMBER: _ClassVar[int]
    pattern: str
    policy_id: str
    def __init__(self, pattern: _Optional[str] = ..., policy_id: _Optional[str] = ...) -> None: ...

class Welcome(_message.Message):
    __slots__ = ("run_id", "generation", "seed", "window", "copies", "lock_step", "roles", "info_keys", "past_opponent_share", "wants_step_info")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    WINDOW_FIELD_NUMBER: _ClassVar[int]
    COPIES_FIELD_NUMBER: _ClassVar[int]
    LOCK_STEP_FIELD_NUMBER: _ClassVar[int]
    ROLES_FIELD_NUMBER: _ClassVar[int]
    INFO_KEYS_FIELD_NUMBER: _ClassVar[int]
    PAST_OPPONENT_SHARE_FIELD_NUMBER: _ClassVar[int]
    WANTS_STEP_INFO_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    generation: int
    seed: int
    window: Window
    copies: int
    lock_step: bool
    roles: _containers.RepeatedCompositeFieldContainer[Role]
    info_keys: _containers.RepeatedScalarFieldContainer[str]
    past_opponent_share: float
    wants_step_info: bool
    def __init__(self, run_id: _Optional[str] = ..., generation: _Optional[int] = ..., seed: _Optional[int] = ..., window: _Optional[_Union[Window, _Mapping]] = ..., copies: _Optional[int] = ..., lock_step: bool = ..., roles: _Optional[_Iterable[_Union[Role, _Mapping]]] = ..., info_keys: _Optional[_Iterable[str]] = ..., past_opponent_share: _Optional[float] = ..., wants_step_info: bool = ...) -> None: ...

class Delivery(_message.Message):
    __slots__ = ("generation", "sequence", "fragment", "rows", "episodes", "credit_spent", "steps_per_second", "busy_seconds", "info", "cut_short", "evaluation")
    class InfoEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: _experience_pb2.InfoSum
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[_experience_pb2.InfoSum, _Mapping]] = ...) -> None: ...
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    FRAGMENT_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    EPISODES_FIELD_NUMBER: _ClassVar[int]
    CREDIT_SPENT_FIELD_NUMBER: _ClassVar[int]
    STEPS_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
    BUSY_SECONDS_FIELD_NUMBER: _ClassVar[int]
    INFO_FIELD_NUMBER: _ClassVar[int]
    CUT_SHORT_FIELD_NUMBER: _ClassVar[int]
    EVALUATION_FIELD_NUMBER: _ClassVar[int]
    generation: int
    sequence: int
    fragment: _experience_pb2.Fragment
    rows: _experience_pb2.ExperienceRows
    episodes: _containers.RepeatedCompositeFieldContainer[_experience_pb2.EpisodeResult]
    credit_spent: int
    steps_per_second: float
    busy_seconds: float
    info: _containers.MessageMap[str, _experience_pb2.InfoSum]
    cut_short: bool
    evaluation: EvaluationProgress
    def __init__(self, generation: _Optional[int] = ..., sequence: _Optional[int] = ..., fragment: _Optional[_Union[_experience_pb2.Fragment, _Mapping]] = ..., rows: _Optional[_Union[_experience_pb2.ExperienceRows, _Mapping]] = ..., episodes: _Optional[_Iterable[_Union[_experience_pb2.EpisodeResult, _Mapping]]] = ..., credit_spent: _Optional[int] = ..., steps_per_second: _Optional[float] = ..., busy_seconds: _Optional[float] = ..., info: _Optional[_Mapping[str, _experience_pb2.InfoSum]] = ..., cut_short: bool = ..., evaluation: _Optional[_Union[EvaluationProgress, _Mapping]] = ...) -> None: ...

class HandOver(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class HandedOver(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Receipt(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class EvaluationRequest(_message.Message):
    __slots__ = ("piece", "ticket", "seed", "max_steps", "against_random", "changes_json", "indices", "steps", "seconds", "episode_steps", "at_once", "wants_steps")
    PIECE_FIELD_NUMBER: _ClassVar[int]
    TICKET_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    MAX_STEPS_FIELD_NUMBER: _ClassVar[int]
    AGAINST_RANDOM_FIELD_NUMBER: _ClassVar[int]
    CHANGES_JSON_FIELD_NUMBER: _ClassVar[int]
    INDICES_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    EPISODE_STEPS_FIELD_NUMBER: _ClassVar[int]
    AT_ONCE_FIELD_NUMBER: _ClassVar[int]
    WANTS_STEPS_FIELD_NUMBER: _ClassVar[int]
    piece: _policy_pb2.PolicySnapshot
    ticket: int
    seed: int
    max_steps: int
    against_random: bool
    changes_json: str
    indices: _containers.RepeatedScalarFieldContainer[int]
    steps: int
    seconds: float
    episode_steps: int
    at_once: bool
    wants_steps: bool
    def __init__(self, piece: _Optional[_Union[_policy_pb2.PolicySnapshot, _Mapping]] = ..., ticket: _Optional[int] = ..., seed: _Optional[int] = ..., max_steps: _Optional[int] = ..., against_random: bool = ..., changes_json: _Optional[str] = ..., indices: _Optional[_Iterable[int]] = ..., steps: _Optional[int] = ..., seconds: _Optional[float] = ..., episode_steps: _Optional[int] = ..., at_once: bool = ..., wants_steps: bool = ...) -> None: ...

class EvaluationProgress(_message.Message):
    __slots__ = ("ticket", "steps", "episodes", "done", "error")
    TICKET_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    EPISODES_FIELD_NUMBER: _ClassVar[int]
    DONE_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    ticket: int
    steps: int
    episodes: _containers.RepeatedCompositeFieldContainer[PlayedEpisode]
    done: bool
    error: str
    def __init__(self, ticket: _Optional[int] = ..., steps: _Optional[int] = ..., episodes: _Optional[_Iterable[_Union[PlayedEpisode, _Mapping]]] = ..., done: bool = ..., error: _Optional[str] = ...) -> None: ...

class PlayedEpisode(_message.Message):
    __slots__ = ("index", "total_reward", "steps", "capped")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    TOTAL_REWARD_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    CAPPED_FIELD_NUMBER: _ClassVar[int]
    index: int
    total_reward: float
    steps: int
    capped: bool
    def __init__(self, index: _Optional[int] = ..., total_reward: _Optional[float] = ..., steps: _Optional[int] = ..., capped: bool = ...) -> None: ...

class Opponents(_message.Message):
    __slots__ = ("piece", "versions")
    PIECE_FIELD_NUMBER: _ClassVar[int]
    VERSIONS_FIELD_NUMBER: _ClassVar[int]
    piece: _policy_pb2.PolicySnapshot
    versions: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, piece: _Optional[_Union[_policy_pb2.PolicySnapshot, _Mapping]] = ..., versions: _Optional[_Iterable[int]] = ...) -> None: ...

class Heartbeat(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Goodbye(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class SimulatorError(_message.Message):
    __slots__ = ("message",)
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    message: str
    def __init__(self, message: _Optional[str] = ...) -> None: ...

class Reply(_message.Message):
    __slots__ = ("ack", "refusals", "grants", "snapshots", "latest_version", "wants_receipt")
    ACK_FIELD_NUMBER: _ClassVar[int]
    REFUSALS_FIELD_NUMBER: _ClassVar[int]
    GRANTS_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOTS_FIELD_NUMBER: _ClassVar[int]
    LATEST_VERSION_FIELD_NUMBER: _ClassVar[int]
    WANTS_RECEIPT_FIELD_NUMBER: _ClassVar[int]
    ack: int
    refusals: _containers.RepeatedCompositeFieldContainer[Refusal]
    grants: _containers.RepeatedScalarFieldContainer[int]
    snapshots: _containers.RepeatedCompositeFieldContainer[_policy_pb2.PolicySnapshot]
    latest_version: int
    wants_receipt: bool
    def __init__(self, ack: _Optional[int] = ..., refusals: _Optional[_Iterable[_Union[Refusal, _Mapping]]] = ..., grants: _Optional[_Iterable[int]] = ..., snapshots: _Optional[_Iterable[_Union[_policy_pb2.PolicySnapshot, _Mapping]]] = ..., latest_version: _Optional[int] = ..., wants_receipt: bool = ...) -> None: ...

class Refusal(_message.Message):
    __slots__ = ("sequence", "reason", "detail")
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    sequence: int
    reason: RefusalReason
    detail: str
    def __init__(self, sequence: _Optional[int] = ..., reason: _Optional[_Union[RefusalReason, str]] = ..., detail: _Optional[str] = ...) -> None: ...

class Finished(_message.Message):
    __slots__ = ("reason",)
    REASON_FIELD_NUMBER: _ClassVar[int]
    reason: str
    def __init__(self, reason: _Optional[str] = ...) -> None: ...
