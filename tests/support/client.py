"""A simulator written from the .proto files alone, which a test steers by hand."""

import queue

import grpc
import numpy as np

from thrust_rl_core.transport import tokens
from thrust_rl_core.v1 import experience_pb2, learner_pb2_grpc, spaces_pb2
from thrust_rl_core.v1 import learner_pb2 as pb

BOX = spaces_pb2.BoxSpace(dtype=spaces_pb2.DTYPE_FLOAT32, shape=[1], low=[-1], high=[1])
SPACES = spaces_pb2.PolicySpaces(
    observation=spaces_pb2.Space(box=BOX), action=spaces_pb2.Space(discrete=spaces_pb2.DiscreteSpace(n=2))
)


def observation(*values):
    data = np.array(values, "<f4").tobytes()
    array = spaces_pb2.Array(dtype=spaces_pb2.DTYPE_FLOAT32, shape=[len(values)], data=data)
    return experience_pb2.Observation(leaves=[array])


def token_of(address, role="simulator"):
    """Return the metadata with which the learner's own account gets in."""
    token = tokens.token_left(role, int(address.rpartition(":")[2]))
    return [("authorization", f"Bearer {token}")] if token else []


class Client:
    def __init__(self, address, name, **join):
        self._channel, self._requests = grpc.insecure_channel(address), queue.SimpleQueue()
        stub = learner_pb2_grpc.LearnerStub(self._channel)
        self.replies = stub.Stream(iter(self._requests.get, None), timeout=120, metadata=token_of(address))
        self.credit = self.ack = self.sequence = self.version = 0
        self.welcome = self.snapshot = self.finished = None
        self.refusals, self.answers = [], []
        fields = {"protocol_version": 1, "spaces": {"default": SPACES}, "copies": 1, "wants_snapshots": True}
        self.send(join=pb.Join(simulator_id=name, **fields | join))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._requests.put(None)
        self._channel.close()

    def send(self, **kind):
        self._requests.put(pb.SimulatorMessage(**kind))

    def read_until(self, condition):
        while not condition():
            message = next(self.replies)
            if message.HasField("welcome"):
                self.welcome, self.credit = message.welcome, 0
            if message.HasField("finished"):
                self.finished = message.finished.reason
            if message.HasField("action_reply"):
                self.answers.append(message.action_reply)
            self.credit += sum(message.reply.grants)
            self.ack = max(self.ack, message.reply.ack)
            self.refusals += message.reply.refusals
            for piece in message.reply.snapshots:
                self.snapshot, self.version = piece.data, piece.version
        return self

    def ready(self):
        return self.read_until(lambda: self.credit or self.finished)

    def row(self, **changes):
        fields = {
            "observation": observation(0),
            "next_observation": observation(0),
            "action": experience_pb2.Action(discrete=1),
            "reward": 1.0,
            "log_prob": -0.7,
            "policy_version": self.version,
        }
        return experience_pb2.Experience(**fields | changes)

    def deliver(self, rows=None, wait=True, **changes):
        self.sequence += 1
        spent = min(len(rows or ()), self.credit)
        self.credit -= spent
        fields = {
            "generation": self.welcome.generation,
            "sequence": self.sequence,
            "credit_spent": spent,
        } | changes
        if rows is not None:
            fields["rows"] = experience_pb2.ExperienceRows(rows=rows)
        self.send(delivery=pb.Delivery(**fields))
        if wait:
            self.read_until(lambda: self.ack >= fields["sequence"])


class Asker(Client):
    """A client that has no policy."""

    def __init__(self, address, name, **join):
        super().__init__(address, name, **{"wants_actions": True, "wants_snapshots": False} | join)
        self.read_until(lambda: self.welcome)

    def ask(self, *steps, sequence=None, wait=True):
        """Send time steps, each given by its changes to a plain one, and return the answer."""
        self.sequence, answered = sequence or self.sequence + 1, len(self.answers)
        plain = {"observation": observation(0), "reward": 1.0}
        steps = [experience_pb2.TimeStep(**plain | step) for step in steps]
        self.send(action_request=pb.ActionRequest(sequence=self.sequence, steps=steps))
        return self.read_until(lambda: self.answers[answered:]).answers[-1] if wait else None
