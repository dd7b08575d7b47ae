"""The rules that name a run's bottleneck and give advice. They do no I/O."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from thrust_rl_core.config import Config, OnPolicyConfig
from thrust_rl_learner.algorithms.specs import AlgorithmSpec, advice_for_slow_steps
from thrust_rl_learner.messages.view import View
from thrust_rl_learner.server.fleet.session import SimulatorSession

SHORT_TRACE = 8
MOST_NAMED = 5
TIMED_SECONDS = 1.0  # of stepping, so that a slow first step is not taken for a slow environment


class Work(NamedTuple):
    """What a simulator has done, in all or lately."""

    steps: int = 0
    dropped: int = 0
    busy_seconds: float = 0.0

    def since(self, earlier: "Work") -> "Work":
        return Work._make(now - then for now, then in zip(self, earlier, strict=True))


def step_seconds(works: Collection[Work]) -> float | None:
    """Return the mean time of a step, or None if too little stepping was timed to tell."""
    steps, seconds = sum(work.steps for work in works), sum(work.busy_seconds for work in works)
    return seconds / steps if steps and seconds >= TIMED_SECONDS else None


def find_bottleneck(learner_busy: float, simulators_busy: float) -> str:
    """Name whichever side is mostly busy. If neither is, time goes to the way between them."""
    if learner_busy >= max(0.5, min(simulators_busy, 0.9)):
        return "learner"
    return "simulators" if simulators_busy >= 0.5 else "network"


def verdict(name: str, spec: AlgorithmSpec, link_busy: float = 0.0) -> str:
    if name == "learner":
        return "learner-bound: more simulators will not help"
    if name == "simulators":
        return "simulator-bound: more simulators will help, given cores for them"
    if link_busy >= 0.5:
        return (
            "network-bound: simulators wait for snapshots or steps to cross a slow link. "
            "Use a faster link, a smaller network or smaller observations"
        )
    return f"network-bound: both sides wait for messages, so raise {spec.budget_setting}"


def advice_on_speed(config: Config, view: View, recent: Collection[Work]) -> str | None:
    if view.paused or not (view.generation and (seconds := step_seconds(recent))):
        return None
    spaces = view.generation.policy_specs.spaces.values()
    return advice_for_slow_steps(config, view.generation.spec.name, spaces, seconds)


def advice(config: Config, view: View, recent: Mapping[SimulatorSession, Work]) -> list[str]:
    if view.generation is None or view.paused:
        return []
    lines = [f"{session} has {session.difference}." for session in recent if session.difference][:MOST_NAMED]
    lines += [cause for policy in view.policies.values() for cause in policy.causes][: 2 * MOST_NAMED]
    lacks_evaluator = recent and not view.peers and not any(each.can_evaluate for each in recent)
    if config.evaluation.decides_target and lacks_evaluator:
        lines.append(
            "No simulator can evaluate, so the target is never checked. Start `thrust-rl simulator`."
        )
    algo, settings = view.generation.spec.name, view.generation.spec.settings(config)
    if not isinstance(settings, OnPolicyConfig):
        return lines
    remedy = f"Raise {algo}.batch_size or {algo}.max_policy_lag"
    if not any(each.paused for each in view.policies.values()):
        slow = [session for session, work in recent.items() if work.dropped > work.steps / 2]
        problem = "is too slow beside the others, and most of its steps are dropped"
        lines += [f"{session} {problem}. {remedy}, or stop it." for session in slow[:MOST_NAMED]]
    extras = [policy.losses.extras for policy in view.policies.values() if policy.losses]
    # The limit is below the setting where many copies share the lag limit. In lock-step none is applied.
    limit = min((each.get("trace_limit", SHORT_TRACE) for each in extras), default=SHORT_TRACE)
    cuts_episodes = view.totals.env_steps > limit * view.totals.episodes
    if limit < min(SHORT_TRACE, settings.trace_length) and cuts_episodes:
        problem = f"With this many copies, a reward reaches back only {limit:g} steps"
        lines.append(f"{problem}. {remedy}, or run fewer copies.")
    return lines
