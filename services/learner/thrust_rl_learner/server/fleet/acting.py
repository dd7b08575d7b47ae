"""What the learner does in place of a simulator that has no policy. It does no I/O and reads no clock."""

from collections.abc import Mapping

import numpy as np

from thrust_rl_core.arrays import FLOAT32_MAX, Array
from thrust_rl_core.errors import FormatError, UsageError, printable
from thrust_rl_core.fragment import Chunk
from thrust_rl_core.limits import FULL_FRAGMENT_BYTES, MAX_AGENTS
from thrust_rl_core.rollout.agent_recorder import Key
from thrust_rl_core.rollout.agent_runner import AgentRunner, Pools, Roles
from thrust_rl_core.rollout.time_step import TimeStep, decode_time_step, encode_action
from thrust_rl_core.rollout.windows import FragmentOutput
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_core.v1 import experience_pb2
from thrust_rl_core.v1.learner_pb2 import WINDOW_MODE_EPISODES, ActionReply, ActionRequest, Welcome
from thrust_rl_learner.messages.inbox import Arrival


class Acting:
    """Keeps one simulator's credit and its latest request, and records its steps."""

    def __init__(self, sender: str, agents: Mapping[str, Spaces], welcome: Welcome) -> None:
        self._sender = sender
        self._output = FragmentOutput(None)
        self.agents = AgentRunner(Roles(agents, welcome), self._output, np.random.default_rng(welcome.seed))
        self._names = set(agents)
        self._step_bytes = max(spaces.byte_size for spaces in agents.values())
        self._generation, self._copies = 0, welcome.copies
        self.sequence = 0
        self.reply: ActionReply | None = None  # to the latest request, unless that waits
        self.credit = 0  # below 0 if a step of several agents cost more than was left; the next grant pays
        self._unreported = 0  # credit that was spent since the last cut, with any debt
        self.cut_at = self.answered_at = 0.0

    @property
    def is_waiting(self) -> bool:
        return bool(self.sequence) and self.reply is None

    @property
    def is_stepping(self) -> bool:
        """Whether it has actions whose outcome is yet to come."""
        return bool(self.reply and self.reply.actions)

    @property
    def must_cut(self) -> bool:
        """Whether its credit is spent, it holds much, or it wants no action and so may be away for long."""
        is_full = self._unreported * self._step_bytes >= FULL_FRAGMENT_BYTES
        return self.credit <= 0 or is_full or not self.agents.waiting

    def begin(self, welcome: Welcome) -> int:
        """Start without credit. Return the steps that are discarded because the generation is new."""
        self.credit = self._unreported = 0
        if welcome.generation == self._generation:
            return 0
        self._generation = welcome.generation
        discarded = sum(each.fragment.new_steps for each in self.cut(release=True))
        discarded += self.agents.forget_steps(restart=welcome.window.mode == WINDOW_MODE_EPISODES)
        self.agents.past_opponent_share = welcome.past_opponent_share
        self._output.begin(welcome)
        return discarded

    def take(self, request: ActionRequest, opponents: Pools) -> int:
        """Record a new request. Return its steps that are of no use, since another learner began them."""
        if self.is_waiting:
            raise FormatError("a request came before the last was answered")
        steps = [self._read(each) for each in request.steps]
        asking = [index for index, step in enumerate(steps) if step.wants_action]
        last = {step.key: index for index, step in enumerate(steps)}
        restarts = {step.copy: index for index, step in enumerate(steps) if step.first}
        if any(max(last[steps[index].key], restarts.get(steps[index].copy, 0)) > index for index in asking):
            raise FormatError("a time step that wants an action must be its agent's last in the request")
        self.sequence, self.reply = request.sequence, None
        return self.agents.observe(steps, opponents)

    def answer(self, actions: Mapping[Key, Array], now: float) -> ActionReply:
        cost, spaces_of = sum(map(self.agents.learns, actions)), self.agents.roles.spaces_of
        self.credit -= cost
        self._unreported += cost
        encoded = (encode_action(action, spaces_of(agent).action) for (_, agent), action in actions.items())
        self.reply, self.answered_at = ActionReply(sequence=self.sequence, actions=encoded), now
        return self.reply

    def take_spent(self) -> int:
        """Return the credit that was spent since the last call."""
        spent = self._unreported + min(0, self.credit)
        self._unreported -= spent
        return spent

    def cut(self, release: bool = False) -> list[Arrival]:
        """Return the whole steps, and with `release` also those that windows hold back."""
        self.agents.flush()
        ready = [self._arrival(chunk, False) for chunk in self._output.take()]
        return ready + [self._arrival(chunk, True) for chunk in (self._output.release() if release else ())]

    def _arrival(self, chunk: Chunk, cut_short: bool) -> Arrival:
        known = [each for each in chunk.episodes if abs(each.total_reward) <= FLOAT32_MAX]
        info = self._output.info_metrics.take()
        cut_short |= known != chunk.episodes
        return Arrival(self._sender, self._generation, chunk.fragment, known, info, cut_short=cut_short)

    def _read(self, message: experience_pb2.TimeStep) -> TimeStep:
        name = message.agent_id
        if message.copy >= self._copies:
            raise FormatError(f"a time step is of copy {message.copy}, and the Welcome gave {self._copies}")
        if name not in self._names and ("" in self._names or len(self._names) >= MAX_AGENTS):
            raise FormatError(f"there is no agent {printable(name, 64)}")
        try:
            spaces = self.agents.roles.spaces_of(name)
        except (UsageError, KeyError):
            raise FormatError(f"the agent {printable(name, 64)} has no policy") from None
        self._names.add(name)
        step = decode_time_step(message, spaces.action)
        step.check(spaces)
        return step
