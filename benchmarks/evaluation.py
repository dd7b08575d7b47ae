"""Does evaluation keep to its share at 5 s a step, and how much sooner does a fleet play it?"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import harness
import thrust_rl

GUESS = f"{harness.HERE.parent / 'tests/support/plants.py'}:Guess"
CLOCK = 2500  # times as fast as that of a plant at 5 s a step
QUIET = {"listen": "127.0.0.1:0", "progress": False, "seed": 0}


def share() -> None:
    evaluation = {"interval": 60 / CLOCK}
    for length, steps in ((10, 5000), (3000, 5000), (3000, 40_000)):
        for simulators in (1, 8):
            with tempfile.TemporaryDirectory() as folder:
                arguments = {"length": length, "step": 5 / CLOCK, "log": f"{folder}/log"}
                terms = {"steps": steps, "simulators": simulators, "evaluation": evaluation}
                result = thrust_rl.train(GUESS, env_args=arguments, run_dir=f"{folder}/run", **terms, **QUIET)
                counted = Path(folder, "log").stat().st_size - result.env_steps
            print(
                f"episodes of {length:,}, {simulators} simulators, {result.env_steps:,} steps: "
                f"eval_steps {result.eval_steps:,}, and the environment counted {counted:,}",
                flush=True,
            )


def seconds_to_evaluate(simulators: int) -> float:
    """Time the evaluation of a run's last policy, from the moment at which `status` tells of it."""
    seen: list[float] = []

    def watch(run: thrust_rl.Running) -> None:
        if run.status["verdict"].startswith("finishing"):
            seen.append(time.monotonic())

    with tempfile.TemporaryDirectory() as folder:
        terms = {
            "steps": 600 * simulators,
            "simulators": simulators,
            "evaluation": {"share": 1, "interval": "1h"},
        }
        arguments = {"length": 50, "step": 0.04}
        result = thrust_rl.train(GUESS, env_args=arguments, run_dir=folder, callback=watch, **terms, **QUIET)
    assert result.evaluation and result.evaluation["episodes"] == 10
    return seen[-1] - seen[0]


def fleet() -> None:
    pairs = [(seconds_to_evaluate(1), seconds_to_evaluate(10)) for _ in range(3)]
    print("seconds on 1 and on 10 simulators:", ", ".join(f"{one:.1f} and {ten:.1f}" for one, ten in pairs))
    harness.judge("times sooner", statistics.median(one / ten for one, ten in pairs), 5)


if __name__ == "__main__":
    cases, parser = {"share": share, "fleet": fleet}, argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(cases)}; by default all")
    print(harness.machine())
    for name in parser.parse_args().cases or cases:
        cases[name]()
