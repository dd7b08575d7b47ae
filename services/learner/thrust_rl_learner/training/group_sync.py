"""The exchange of steps and commands among the learners of a group."""

import math
import time
import zlib
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np

from thrust_rl_core.policy.snapshot import Snapshot
from thrust_rl_core.transport.codec import (
    decode_episode,
    decode_fragment,
    encode_episode,
    encode_fragment,
    encode_info,
)
from thrust_rl_core.v1.admin_pb2 import Status
from thrust_rl_core.v1.group_pb2 import Accepted, Order, Tick
from thrust_rl_core.v1.learner_pb2 import Delivery
from thrust_rl_learner.messages.inbox import Arrival, Inbox, Pending
from thrust_rl_learner.runtime.group import Group, GroupBroken

STATUS_SECONDS = 0.25
TICKS_BETWEEN_CHECKS = 256


class Task(NamedTuple):
    order: Order
    rank: int  # of the learner that was given it
    future: Future[Any] | None  # on that learner alone


class GroupSync:
    """Gives every learner, at each tick, all that any of them has been sent."""

    def __init__(self, group: Group, inbox: Inbox) -> None:
        self._group = group
        self._inbox = inbox
        self.peers: dict[int, Status] = {}  # those of the others, by rank; replaced, and never changed
        self._told_at = -math.inf
        self._ticks = 0

    def tick(
        self, arrivals: list[Arrival], pending: list[Pending], snapshots: Mapping[str, Snapshot]
    ) -> tuple[list[Arrival], list[Task]]:
        """Return the steps and the commands of all learners, in order of rank."""
        group = self._group
        own = [Task(order, group.rank, future) for order, future in pending]
        if group.size == 1:
            return arrivals, own
        ours = Tick(arrivals=map(_encoded, arrivals), orders=[task.order for task in own])
        if time.monotonic() - self._told_at >= STATUS_SECONDS:
            self._told_at = time.monotonic()
            ours.fleet.CopyFrom(self._inbox.fleet_status)
        if self._ticks % TICKS_BETWEEN_CHECKS == 0:
            ours.checksum = _checksum(snapshots.values())
        self._ticks += 1

        steps, tasks = [], []
        for rank, data in enumerate(group.gather(ours.SerializeToString())):
            if rank == group.rank:
                steps += arrivals
                tasks += own
                continue
            theirs = Tick.FromString(data)
            if theirs.checksum != ours.checksum:
                raise GroupBroken(
                    f"the weights of learner {rank} differ from those of learner {group.rank}",
                    "Give all the same hardware and packages, and let your own code draw only on its seed.",
                )
            if theirs.HasField("fleet"):
                self.peers = self.peers | {rank: theirs.fleet}
            steps += map(_decoded, theirs.arrivals)
            tasks += [Task(order, rank, None) for order in theirs.orders]
        return steps, tasks


def _encoded(arrival: Arrival) -> Accepted:
    delivery = Delivery(
        generation=arrival.generation,
        sequence=arrival.sequence,
        fragment=encode_fragment(arrival.fragment),
        episodes=map(encode_episode, arrival.episodes),
        info=encode_info(arrival.info),
        cut_short=arrival.cut_short,
        evaluation={} if arrival.is_greedy else None,
    )
    return Accepted(sender=arrival.sender, delivery=delivery, is_late=arrival.is_late)


def _decoded(message: Accepted) -> Arrival:
    delivery = message.delivery
    episodes = [decode_episode(each) for each in delivery.episodes]
    info = {key: (each.total, each.count) for key, each in delivery.info.items()}
    fragment = decode_fragment(delivery.fragment)
    kind = (False, delivery.cut_short, delivery.HasField("evaluation"), delivery.sequence, message.is_late)
    return Arrival(message.sender, delivery.generation, fragment, episodes, info, *kind)


def _checksum(snapshots: Iterable[Snapshot]) -> int:
    checksum = 0
    for snapshot in snapshots:
        for weight in snapshot.actor.weights.values():
            checksum = zlib.crc32(np.ascontiguousarray(weight).data, checksum)
    return checksum
