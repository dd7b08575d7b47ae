"""The answer to `status`: counters, recent rates, and what holds the run back."""

import time
from collections import deque
from typing import NamedTuple

from thrust_rl_core.errors import printable
from thrust_rl_core.v1.admin_pb2 import PolicyStatus, SimulatorStatus, Status
from thrust_rl_learner.fleet import Fleet
from thrust_rl_learner.member import Member
from thrust_rl_learner.run import Run
from thrust_rl_learner.trainer import Trainer
from thrust_rl_learner.view import PolicyView

SAMPLE_SECONDS = 0.5
SAMPLES = 8
SHORT_SEGMENT = 8


class _Work(NamedTuple):
    """A simulator's running totals."""

    steps: int = 0
    dropped: int = 0
    segments: int = 0
    busy_seconds: float = 0.0


class _Sample(NamedTuple):
    time: float
    env_steps: int
    idle_seconds: float
    work: dict[Member, _Work]


class StatusReporter:
    def __init__(self, run: Run, fleet: Fleet, trainer: Trainer) -> None:
        self._run, self._fleet, self._trainer = run, fleet, trainer
        self._generation = fleet.view.generation
        self._samples = deque([self._sample()], maxlen=SAMPLES)

    def tick(self) -> None:
        self._sample_if_due()
        if self._trainer.group.size > 1:
            self._trainer.exchange.fleet = self._own_status()

    def status(self) -> Status:
        self._sample_if_due()
        run, view, status = self._run, self._fleet.view, self._own_status()
        for peer in view.peers.values():
            if peer.simulators and not status.simulators:
                status.bottleneck = peer.bottleneck
            status.simulators.extend(peer.simulators)
            status.lost_simulators.extend(peer.lost_simulators)
            status.advice.extend(line for line in peer.advice if line not in status.advice)
            status.refused_steps += peer.refused_steps
        generation = view.generation
        stepping = status.simulators or (self._fleet.size == 0 and generation)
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
                evaluation=view.evaluation,
                policies=map(_policy_row, view.policies.values()),
                learners=self._trainer.group.size,
            )
        )
        return status

    def _own_status(self) -> Status:
        """Return the part that is measured on this learner's own simulators."""
        fleet, view, rank = self._fleet, self._fleet.view, self._trainer.group.rank
        then, now = self._samples[0], self._sample()
        seconds = max(now.time - then.time, 1e-3)
        recent = {
            member: _Work(*(a - b for a, b in zip(work, then.work.get(member, _Work()), strict=True)))  # type: ignore[arg-type]
            for member, work in now.work.items()
        }
        local = fleet.size == 0 and view.generation is not None
        learner_idle = (now.idle_seconds - then.idle_seconds) / seconds
        bottleneck = "learner" if view.paused or local else _bottleneck(learner_idle, recent, seconds)
        return Status(
            steps_per_second=(now.env_steps - then.env_steps) / seconds,
            bottleneck=bottleneck,
            simulators=[
                _row(member, work.steps / seconds, now.time, rank) for member, work in recent.items()
            ],
            lost_simulators=[_row(member, 0, now.time, rank) for member in fleet.lost.values()],
            refused_steps=fleet.refused_steps,
            advice=self._advice(bottleneck, recent),
        )

    def _sample_if_due(self) -> None:
        if self._fleet.view.generation is not self._generation:
            self._generation = self._fleet.view.generation
            self._samples.clear()
        if not self._samples or time.monotonic() - self._samples[-1].time >= SAMPLE_SECONDS:
            self._samples.append(self._sample())

    def _sample(self) -> _Sample:
        now = time.monotonic()
        work = {
            member: _Work(member.env_steps, member.dropped_steps, member.segments, member.busy_seconds)
            for member in self._fleet.connected.values()
        }
        return _Sample(now, self._fleet.view.totals.env_steps, self._trainer.inbox.idle_seconds(now), work)

    def _advice(self, bottleneck: str, recent: dict[Member, _Work]) -> list[str]:
        view = self._fleet.view
        if view.generation is None or view.paused:
            return []
        algo = view.generation.algo
        on_policy = algo in ("a2c", "ppo")
        advice = [
            f"{member} is too slow beside the others, and most of its steps are dropped. "
            f"Raise {algo}.batch_size or {algo}.max_policy_lag, or stop it."
            for member, work in recent.items()
            if on_policy
            and work.dropped > work.steps / 2
            and not any(each.paused for each in view.policies.values())
        ][:5]
        advice += [f"{member} has {member.difference}." for member in recent if member.difference][:5]
        if bottleneck == "network":
            setting = (
                f"{algo}.batch_size" if on_policy else "sac.slack_steps" if algo == "sac" else "the budget"
            )
            advice.append(f"The learner and the simulators both wait for messages. Raise {setting}.")
        steps, segments = (
            sum(work.steps for work in recent.values()),
            sum(work.segments for work in recent.values()),
        )
        long_episodes = view.totals.env_steps > 2 * SHORT_SEGMENT * view.totals.episodes
        if (
            on_policy
            and long_episodes
            and steps < SHORT_SEGMENT * segments
            and not view.generation.flow.lock_step
        ):
            advice.append(
                f"Segments average {steps / segments:.1f} steps, and under {SHORT_SEGMENT} learn worse. "
                f"Lower --envs, or raise {algo}.batch_size."
            )
        return advice


def _bottleneck(learner_idle: float, recent: dict[Member, _Work], seconds: float) -> str:
    """Name whichever side is mostly busy. If neither is, time goes to the way between them."""
    if not recent:
        return "simulators"
    simulators_busy = sum(work.busy_seconds for work in recent.values()) / len(recent) / seconds
    if 1 - learner_idle >= max(0.5, min(simulators_busy, 0.9)):
        return "learner"
    # A simulator that has sent nothing lately is still at work on its credit.
    return (
        "simulators"
        if simulators_busy >= 0.5 or not all(w.busy_seconds for w in recent.values())
        else "network"
    )


def _row(member: Member, steps_per_second: float, now: float, rank: int) -> SimulatorStatus:
    return SimulatorStatus(
        id=member.id,
        host=member.host,
        env=member.env,
        copies=member.copies,
        env_steps=member.env_steps,
        dropped_steps=member.dropped_steps,
        refused_steps=member.refused_steps,
        steps_per_second=steps_per_second,
        policy_version=member.version,
        last_seen_seconds=now - member.last_seen,
        last_error=member.last_error,
        difference=member.difference,
        learner=rank,
        can_evaluate=member.can_evaluate,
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
