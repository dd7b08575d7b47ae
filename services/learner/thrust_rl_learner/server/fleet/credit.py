"""Flow control: the credit, in steps, that each simulator may spend. It does no I/O and reads no clock."""

import math
from dataclasses import dataclass

from thrust_rl_learner.algorithms.base import Flow

MAX_HOLD_SECONDS = 1.0
GRACE_SECONDS = 0.1
SHORTEST_HALF_SECONDS = 0.25  # shorter grants would cost the learner too many messages


@dataclass
class _Account:
    copies: int
    speed: float = 0.0  # steps a second; 0 until it has reported
    held: int = 0
    since: float = 0.0  # when it began on the credit that it has yet to report
    deadline: float = math.inf
    revoked: bool = False  # what it holds is no longer counted on

    def set_deadline(self, now: float) -> None:
        expected = self.held / self.speed if self.speed else MAX_HOLD_SECONDS
        self.deadline = now + 2 * expected + GRACE_SECONDS if self.held else math.inf


class Ledger:
    """Shares the budget of steps among the simulators, as credit.

    Credit plus queue exceeds the budget only by half of the held steps, by part of one vector step, and by
    what a simulator held when its credit was revoked, should it turn out to be alive.
    """

    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        self.outstanding = 0  # credit held and not revoked
        self._accounts: dict[str, _Account] = {}
        self._line: dict[str, _Account] = {}  # those that may want more, in the order of their turns

    def join(self, name: str, copies: int) -> None:
        self.leave(name)
        self._accounts[name] = self._line[name] = _Account(copies)

    def leave(self, name: str) -> None:
        self._line.pop(name, None)
        if (account := self._accounts.pop(name, None)) and not account.revoked:
            self.outstanding -= account.held

    def held_by(self, name: str) -> int:
        return self._accounts[name].held

    def step_seconds(self, name: str) -> float:
        """Return how long one step of all a simulator's copies takes, or 0 until it has reported."""
        account = self._accounts[name]
        return account.copies / account.speed if account.speed else 0.0

    def withdraw(self, name: str, steps: int) -> None:
        """Take back credit that will not be spent, and give no more until a `report` or `readmit`."""
        account = self._accounts[name]
        account.held -= steps
        self.outstanding -= 0 if account.revoked else steps
        if not account.held:
            account.revoked, account.deadline = False, math.inf
        self._line.pop(name, None)

    def readmit(self, name: str) -> None:
        if not self._accounts[name].revoked:
            self._line.setdefault(name, self._accounts[name])

    def report(self, name: str, spent: int, speed: float, now: float) -> None:
        """Note that a simulator has used credit, and how fast it steps. A speed of 0 is estimated here."""
        account = self._accounts[name]
        counted = 0 if account.revoked else account.held
        used = min(spent, account.held)
        account.held -= used
        account.revoked = False
        self.outstanding += account.held - counted
        account.speed = speed or (used / max(now - account.since, 1e-6) if used else account.speed)
        account.since = now
        account.set_deadline(now)
        self._line.setdefault(name, account)

    def revoke_overdue(self, now: float) -> None:
        """Stop counting on simulators that have been silent for too long."""
        for name, account in self._accounts.items():
            if now > account.deadline and not account.revoked:
                account.revoked = True
                self.outstanding -= account.held
                self._line.pop(name, None)

    def grant(
        self,
        now: float,
        queued: int,
        learner_speed: float = math.inf,
        remaining: float = math.inf,
        held: int = 0,
    ) -> list[tuple[str, int]]:
        """Return the grants that can be made now.

        `queued` includes the batch in training, and the `held` steps, which wait for their successors.
        Those make no batch, and count half against the budget: in full they would starve fast simulators
        of credit, and not at all would let steps pass the lag limit. `remaining` is how many more steps
        the run needs.
        """
        flow, grants = self.flow, []
        room = max(flow.budget - held // 2, flow.batch) if held else flow.budget
        fleet_speed = sum(account.speed for account in self._accounts.values()) if self._line else 0
        speed = min(fleet_speed, learner_speed)
        horizon = min(MAX_HOLD_SECONDS, room / speed) if speed else MAX_HOLD_SECONDS
        while self._line and self.outstanding < remaining:
            name, account = next(iter(self._line.items()))
            allowance, size = self._terms(account, horizon, crowded=speed * horizon > room / 2)
            if account.held + size > allowance:
                del self._line[name]  # until it reports
                continue
            committed = self.outstanding + queued - held
            if committed + size > room:
                if committed >= flow.batch:
                    break  # the learner has a batch coming, after which this will fit
                size = _whole_steps(room - committed, account.copies)
            size = _whole_steps(min(size, remaining - self.outstanding + account.copies - 1), account.copies)
            if not account.held:
                account.since = now
            account.held += size
            self.outstanding += size
            account.set_deadline(now)
            self._line[name] = self._line.pop(name)
            grants.append((name, size))
        return grants

    def _terms(self, account: _Account, horizon: float, crowded: bool) -> tuple[int, int]:
        """Return the most that a simulator may hold, and the size of its grants.

        In a `crowded` budget a grant may have to wait, so a simulator gets two halves and steps meanwhile.
        """
        if self.flow.lock_step:
            copies = sum(other.copies for other in self._accounts.values())
            share = _whole_steps(self.flow.budget * account.copies / copies, account.copies)
            return share, share
        allowance = _whole_steps(min(account.speed * horizon, self.flow.budget), account.copies)
        halves = crowded and horizon >= 2 * SHORTEST_HALF_SECONDS
        size = min(allowance / 2 if halves else allowance, self.flow.budget / 4)
        return allowance, _whole_steps(size, account.copies)


def _whole_steps(steps: float, copies: int) -> int:
    """Round down to whole vector steps, but not below one."""
    return max(1, int(steps // copies)) * copies
