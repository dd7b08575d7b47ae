"""The answer to `status`: counters, recent rates, and what holds the run back."""

import logging
import statistics
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from thrust_rl_core.environment import changes_json
from thrust_rl_core.errors import printable
from thrust_rl_core.v1.admin_pb2 import CurvePoint, PolicyStatus, SimulatorStatus, Status
from thrust_rl_learner.messages.inbox import Inbox
from thrust_rl_learner.messages.view import PolicyView
from thrust_rl_learner.runtime.group import Group
from thrust_rl_learner.server.bottleneck import Work, advice, advice_on_speed, find_bottleneck, verdict
from thrust_rl_learner.server.fleet.fleet import Fleet
from thrust_rl_learner.server.fleet.session import SimulatorSession
from thrust_rl_learner.storage.metrics_file import sample_rows
from thrust_rl_learner.storage.run import Run

logger = logging.getLogger(__name__)

SAMPLE_SECONDS = 0.5
SAMPLES = 8
MOST_POINTS = 400


class Curve:
    """A metric over a whole run, thinned to at most MOST_POINTS."""

    def __init__(self, rows: Iterable[Mapping[str, Any]], key: str = "mean_return") -> None:
        self.points: list[tuple[int, float]] = []
        self._spacing = 0.0
        for row in rows:
            self.add(row["env_steps"], row.get(key))

    def add(self, env_steps: int, mean_return: float | None) -> None:
        """Add a point. Steps that go back, as after a load, undo the points beyond them."""
        if not isinstance(mean_return, int | float):
            return
        points = self.points
        while points and points[-1][0] >= env_steps:
            points.pop()
        if len(points) > 1 and points[-1][0] - points[-2][0] < self._spacing:
            points.pop()  # it stood only for being the latest
        points.append((env_steps, mean_return))
        if len(points) > MOST_POINTS:
            self.points, self._spacing = points[::2], 2 * env_steps / MOST_POINTS


class _Sample(NamedTuple):
    time: float
    env_steps: int
    idle_seconds: float
    packed_bytes: int
    work: dict[SimulatorSession, Work]


class StatusReporter:
    """Samples the fleet's counters twice a second, and makes a `Status` of them on request."""

    def __init__(self, run: Run, fleet: Fleet, inbox: Inbox, group: Group) -> None:
        self._run, self._fleet, self._inbox, self._group = run, fleet, inbox, group
        self._generation, self._has_advised = fleet.view.generation, False
        self._samples = deque([self._sample()], maxlen=SAMPLES)
        rows = sample_rows(run.path, MOST_POINTS)
        self._curves = {
            "curve": Curve(rows),
            "evaluation_curve": Curve(rows, "eval/mean_return"),
            "reward_curve": Curve(rows, "reward_per_step"),
        }

    def tick(self) -> None:
        self._sample_if_due()
        if self._group.size > 1:
            self._inbox.report_fleet(self._own_status())

    def status(self, with_curve: bool = False) -> Status:
        self._sample_if_due()
        run, view, status = self._run, self._fleet.view, self._own_status()
        for peer in view.peers.values():
            if peer.simulators and not status.simulators:
                status.bottleneck, status.simulators_busy = peer.bottleneck, peer.simulators_busy
                status.link_busy = peer.link_busy
            status.simulators.extend(peer.simulators)
            status.lost_simulators.extend(peer.lost_simulators)
            status.advice.extend(line for line in peer.advice if line not in status.advice)
            status.refused_steps += peer.refused_steps
            status.bytes_per_second += peer.bytes_per_second
            if peer.compression and not status.compression:
                status.compression = peer.compression
        generation = view.generation
        stepping = status.simulators or (self._fleet.size == 0 and generation)
        lags = [each.lag for each in view.policies.values() if each.lag is not None]
        status.MergeFrom(
            Status(
                **vars(view.totals),
                state="paused" if view.paused else "training" if stepping else "waiting",
                policy_version=view.version,
                learning_rate=view.learning_rate,
                run_id=run.record.run_id,
                run_dir=str(run.path),
                generation=generation.number if generation else run.record.generation,
                env=printable(generation.environment.name) if generation else run.config.env,
                algo=generation.algo if generation else run.config.algo,
                device=view.device,
                stats=filter(None, (policy.stats() for policy in view.policies.values())),
                reward_per_step=view.reward_per_step,
                info=view.info,
                env_changes_json=changes_json(view.env_changes),
                evaluation=view.evaluation,
                policies=map(_policy_row, view.policies.values()),
                members=view.members,
                queued_steps=view.backlog,
                learners=self._group.size,
                policy_lag=max(lags, default=None),
                finished=self._fleet.finished.reason if self._fleet.finished else "",
            )
        )
        for name, curve in self._curves.items() if with_curve else ():
            points = (each for each in curve.points if each[0] <= view.totals.env_steps)
            getattr(status, name).extend(CurvePoint(env_steps=x, mean_return=y) for x, y in points)
        if view.finishing:
            status.verdict = "finishing: the last policy is being evaluated"
        elif generation and status.state == "training" and status.simulators:
            status.verdict = verdict(status.bottleneck, generation.spec, status.link_busy)
        return status

    def _own_status(self) -> Status:
        """Return the part that is measured on this learner's own simulators."""
        fleet, view, intake = self._fleet, self._fleet.view, self._fleet.intake
        then, now = self._samples[0], self._sample()
        seconds = max(now.time - then.time, 1e-3)
        recent = {session: work.since(then.work.get(session, Work())) for session, work in now.work.items()}
        learner_busy = max(0.0, 1 - (now.idle_seconds - then.idle_seconds) / seconds)
        shares = [
            min(self._busy_share(session, work, now.time), 1 - session.link_busy(now.time))
            for session, work in recent.items()
        ]
        simulators_busy = statistics.fmean(shares or [0])
        if view.paused or view.ending or (fleet.size == 0 and view.generation):
            bottleneck = "learner"
        else:
            bottleneck = find_bottleneck(learner_busy, simulators_busy) if recent else "simulators"
        on_speed = advice_on_speed(self._run.config, view, recent.values())
        if on_speed and not self._has_advised:
            logger.info("%s", on_speed)
            self._has_advised = True
        return Status(
            steps_per_second=(now.env_steps - then.env_steps) / seconds,
            bytes_per_second=(now.packed_bytes - then.packed_bytes) / seconds,
            compression=intake.unpacked_bytes / intake.packed_bytes if intake.packed_bytes else None,
            bottleneck=bottleneck,
            learner_busy=learner_busy,
            simulators_busy=simulators_busy,
            link_busy=statistics.fmean([session.link_busy(now.time) for session in recent] or [0]),
            simulators=[self._row(each, work.steps / seconds, now.time) for each, work in recent.items()],
            lost_simulators=[self._row(each, 0, now.time) for each in fleet.lost.values()],
            refused_steps=intake.refused_steps,
            advice=filter(None, [*advice(self._run.config, view, recent), on_speed]),
        )

    def _busy_share(self, session: SimulatorSession, work: Work, now: float) -> float:
        """Return the share of time that it steps. Without a recent report, that is all if it has credit."""
        if not work.busy_seconds:
            return float(self._fleet.holds_credit(session))
        since = next((each.time for each in self._samples if session in each.work), self._samples[-1].time)
        return min(1.0, work.busy_seconds / max(now - since, 1e-3))

    def _sample_if_due(self) -> None:
        view = self._fleet.view
        if view.generation is not self._generation:
            self._generation = view.generation
            self._samples.clear()
        if not self._samples or self._run.clock() - self._samples[-1].time >= SAMPLE_SECONDS:
            self._samples.append(self._sample())
            self._curves["curve"].add(view.totals.env_steps, view.totals.mean_return)
            if view.totals.mean_return is None:
                self._curves["reward_curve"].add(view.totals.env_steps, view.reward_per_step)
            if latest := view.evaluation:
                self._curves["evaluation_curve"].add(latest.env_steps, latest.mean_return)

    def _sample(self) -> _Sample:
        fleet, now = self._fleet, self._run.clock()
        work = {each: Work(each.env_steps, each.dropped_steps, each.busy_seconds) for each in fleet.present}
        idle = self._inbox.idle_seconds(now)
        return _Sample(now, fleet.view.totals.env_steps, idle, fleet.intake.packed_bytes, work)

    def _row(self, session: SimulatorSession, steps_per_second: float, now: float) -> SimulatorStatus:
        return SimulatorStatus(
            id=session.id,
            host=session.host,
            env=session.env,
            copies=session.copies,
            env_steps=session.env_steps,
            dropped_steps=session.dropped_steps,
            refused_steps=session.refused_steps,
            steps_per_second=steps_per_second,
            policy_version=session.version,
            last_seen_seconds=now - session.last_seen,
            last_error=session.last_error,
            difference=session.difference,
            learner=self._group.rank,
            can_evaluate=session.can_evaluate,
            accepts_changes=session.outbox.accepts_changes,
        )


def _policy_row(policy: PolicyView) -> PolicyStatus:
    return PolicyStatus(
        policy_id=policy.snapshot.policy_id,
        algo=policy.algo,
        version=policy.snapshot.version,
        updates=policy.updates,
        env_steps=policy.env_steps,
        mean_return=policy.mean_return,
        learning_rate=policy.learning_rate,
        paused=policy.paused,
    )
