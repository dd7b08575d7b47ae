"""A status as plain text."""

import json

from thrust_rl.api.messages import Json
from thrust_rl.cli.output import evaluation_text, facts_text, number
from thrust_rl.display.tables import aligned, brief
from thrust_rl_core.errors import printable


def status_text(status: Json) -> str:
    rate = status["learning_rate"]
    facts = {
        "state": status["state"] + (" for a simulator" if status["state"] == "waiting" else ""),
        "run": "  ".join(filter(None, (status["env"], status["algo"], status["device"], status["run_dir"]))),
        **({"set-env": status["env_changes_json"]} if status["env_changes_json"] else {}),
        "steps": f"{status['env_steps']:,} ({status['steps_per_second']:,.0f}/s), "
        f"{status['queued_steps']:,} queued, {status['dropped_steps']:,} dropped, "
        f"{status['refused_steps']:,} refused",
        "greedy return": (evaluation_text(status["evaluation"]) if status["evaluation"] else "none yet")
        + f", after {status['eval_steps']:,} steps of evaluation",
        "mean return": f"{number(status['mean_return'])} in training, after {status['episodes']:,} episodes",
        "step reward": number(status["reward_per_step"]),
        **{name: number(value) for name, value in status["info"].items()},
        "updates": f"{status['updates']:,}, at policy version {status['policy_version']}",
        "learning rate": "not known yet" if rate is None else f"{rate:g}",
        "bottleneck": status["verdict"] or status["bottleneck"],
        "busy": busy_text(status),
        "simulators": str(len(status["simulators"]))
        + (f", over {status['learners']} learners" if status["learners"] > 1 else ""),
    }
    lines = facts_text(facts.items()).splitlines()
    if len(status["policies"]) > 1:
        lines += ["", *_policy_table(status["policies"])]
    if status["members"]:
        lines += ["", *_member_table(status["members"])]
    if status["simulators"]:
        lines += ["", *_simulator_table(status["simulators"])]
    errors = [f"{each['id']}: {each['last_error']}" for each in status["simulators"] if each["last_error"]]
    if notes := [*errors, *losses_of(status), *status["advice"]]:
        lines += ["", *notes]
    return "\n".join(printable(line, 2000) for line in lines)


def busy_text(status: Json) -> str:
    return f"learner {status['learner_busy']:.0%}, simulators {status['simulators_busy']:.0%}"


def losses_of(status: Json) -> list[str]:
    return [
        f"lost {each['id']} on {each['host']}, last heard from {each['last_seen_seconds']:,.0f} s ago"
        for each in status["lost_simulators"][-5:]
    ]


def _policy_table(policies: list[Json]) -> list[str]:
    rows = []
    for each in policies:
        algo = each["algo"] + (", paused" if each["paused"] else "")
        figures = (f"{each['env_steps']:,}", number(each["mean_return"]), f"{each['learning_rate']:g}")
        rows.append((each["policy_id"], algo, *figures, str(each["version"])))
    return aligned([("policy", "algo", "steps", "return", "rate", "version"), *rows])


def _member_table(members: list[Json]) -> list[str]:
    rows = [("member", "copy of", "score", *members[0]["settings"])]
    for index, each in enumerate(members):
        name, parent = f"{index}{', acting' * each['acting']}", brief(each["parent"])
        values = (brief(json.loads(value)) for value in each["settings"].values())
        rows.append((name, parent, number(each["score"]), *values))
    return aligned(rows)


def _simulator_table(simulators: list[Json]) -> list[str]:
    rows: list[tuple[str, ...]] = [("simulator", "host", "copies", "steps/s", "steps", "dropped", "version")]
    for each in simulators:
        counts = (f"{each[key]:,.0f}" for key in ("steps_per_second", "env_steps", "dropped_steps"))
        version = str(each["policy_version"])
        rows.append((each["id"], each["host"][:20], str(each["copies"]), *counts, version))
    return aligned(rows)


def plain_line(status: Json) -> str:
    stats = status["stats"][0] if status["stats"] else {}
    figures = {
        "state": status["state"],
        "steps": status["env_steps"],
        "steps/s": round(status["steps_per_second"]),
        "eval_steps": status["eval_steps"],
        "greedy": (status["evaluation"] or {}).get("mean_return"),
        "return": status["mean_return"],
        "reward_per_step": status["reward_per_step"],
        **{printable(name).replace(" ", "_"): value for name, value in status["info"].items()},
        **{name: stats.get(name) for name in ("policy_loss", "value_loss", "entropy")},
        "lag": status["policy_lag"],
        "compression": status["compression"],
        "dropped": status["dropped_steps"],
        "version": status["policy_version"],
        "simulators": len(status["simulators"]),
        "bottleneck": status["bottleneck"],
    }
    shown = {name: f"{each:.4g}" if isinstance(each, float) else each for name, each in figures.items()}
    return " ".join(f"{name}={'-' if each is None else each}" for name, each in shown.items())
