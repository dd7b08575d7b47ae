"""The learners that train one policy together. This is the group of one; `torch_group` has the rest."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from thrust_rl_core import errors
from thrust_rl_core.errors import ThrustError, Unsound

if TYPE_CHECKING:
    from torch import Tensor


class GroupBroken(Unsound):
    """Another learner has gone, or has other weights. The state may hold half an update."""


class Group:
    """A group of learners that hold the same steps and weights, and each compute a share of a gradient.

    Every learner must make the same calls in the same order.
    """

    rank, size = 0, 1

    @property
    def leads(self) -> bool:
        """Whether this is the learner that writes the run directory."""
        return self.rank == 0

    def share(self, count: int) -> slice:
        """Return this learner's rows of a batch. There may be none."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def add_up(self, *tensors: "Tensor") -> list["Tensor"]:
        """Return the sum of each tensor over the group."""
        return list(tensors)

    def joined(self, count: int, *parts: "Tensor") -> list["Tensor"]:
        """Given this learner's share of some vectors [count], return them whole, without gradients."""
        return [part.detach() for part in parts]

    def gather(self, data: bytes) -> list[bytes]:
        """Return what each learner has given, by rank."""
        return [data]

    def broadcast(self, data: bytes) -> bytes:
        """Return what the leader has given."""
        return data

    def close(self) -> None:
        """Leave the group."""

    @contextmanager
    def alike(self) -> Iterator[None]:
        """Stop the group if this fails on some learners alone, as where one has less memory."""
        failure = b""
        try:
            yield
        except Exception as error:
            failure = (str(error) or type(error).__name__).encode()
            raise
        finally:
            failures = self.gather(failure)
            if any(failures) and not all(failures):
                rank = next(rank for rank, each in enumerate(failures) if each)
                raise GroupBroken(f"learner {rank} failed where another did not: {failures[rank].decode()}")

    def from_leader(self, function: Callable[[], bytes]) -> bytes:
        """Run a function on the leader alone, and give every learner its result or its error."""
        try:
            result = function() if self.leads else b""
        except ThrustError as error:
            self.broadcast(json.dumps([type(error).__name__, str(error)]).encode())
            raise
        if failure := self.broadcast(b""):
            kind, message = json.loads(failure)
            raise getattr(errors, kind, ThrustError)(message)
        return self.broadcast(result)
