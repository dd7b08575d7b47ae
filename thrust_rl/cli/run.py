"""The commands `train`, `tune`, `learner` and `simulator`."""

import logging
import shlex
import time
from contextlib import closing
from typing import TYPE_CHECKING, Any

import click

from thrust_rl.cli import options
from thrust_rl.cli.options import valued
from thrust_rl.cli.output import Output, RunOutput, evaluation_text, number, scores_text
from thrust_rl.display.tables import brief

if TYPE_CHECKING:
    from thrust_rl.api.train import Result
    from thrust_rl_core.config import Config


_ENDINGS = {
    "target": "Reached the target",
    "steps": "Reached the limit on steps",
    "time": "Reached the limit on time",
    "shutdown": "Shut down",
    "interrupted": "Interrupted",
}

_envs = valued("--envs", "N", "How many copies of the environment each simulator steps.")
_simulators = valued(
    "--simulators",
    "N",
    "How many simulator processes to start. With 0, the learner steps by itself. Default: 1.",
)
_inference = valued(
    "--inference", "simulator|learner", "Who runs the policy. Default: as the run says, or simulator."
)
_fail_if_interrupted = click.option(
    "--fail-if-interrupted",
    is_flag=True,
    help="Exit 1 after Ctrl-C or SIGTERM, so that a scheduler starts it again.",
)
_training = options.together(
    click.argument("env", required=False),
    valued(
        "--algo",
        "a2c|sac|ppo|dqn",
        "The algorithm, or your own as file.py:Name. Default: SAC for continuous actions, else A2C.",
    ),
    valued("--init-from", "SOURCE", "Start a new run from this policy.", type=click.Path()),
    valued(
        "--data",
        "DATA",
        "Learn from these steps too: a dataset, an .npz or a run. It may be repeated.",
        multiple=True,
        type=click.Path(),
    ),
    valued("--reward", "FILE.py:NAME", "Recompute the rewards of --data with this function."),
    options.switch("--keep-steps", "Store every step in the run directory, for a later --data."),
    valued(
        "--search",
        "KEY=VALUES",
        "A setting for tune or a population to vary, over a,b,c or low..high or low..high:log.",
        multiple=True,
    ),
    valued("--population", "N", "Train N members together, on one stream of steps."),
    valued("--lr", "RATE", "The learning rate."),
    valued("--seed", "S", "The seed of all randomness. Default: a random one."),
    options.device,
    valued("--steps", "N", "Stop after this many steps in all, such as 1e6."),
    valued("--max-time", "TIME", "Stop after this long, such as 90s or 60h."),
    valued("--target-return", "R", "Stop when the mean return reaches this."),
    options.switch(
        "--greedy-target", "Judge --target-return by greedy evaluation, not by training episodes."
    ),
    valued("--eval-every", "N", "Evaluate every N steps. Default: every minute."),
    valued("--return-window", "N", "How many episodes the mean return covers. Default: 100."),
    valued("--run-dir", "DIR", "Where the run is kept, and resumed from.", type=click.Path()),
    options.switch("--allow-changes", "Resume even though settings differ from the run's."),
    options.switch("--reopen", "Continue a run that was shut down."),
    valued("--listen", "HOST:PORT", "The address to serve at. Default: 127.0.0.1:50051."),
    valued("--prometheus", "HOST:PORT", "Serve metrics for Prometheus at this address."),
    options.switch("--insecure", "Let in whoever can reach the port, unless tokens are set."),
    valued("--tls-cert", "FILE", "Serve TLS with this certificate."),
    valued("--tls-key", "FILE", "The private key of that certificate."),
    valued("--tls-client-ca", "FILE", "Admit only clients whose certificate this one has signed."),
    _inference,
    options.configuration,
    _fail_if_interrupted,
    options.quiet,
    options.reporting,
)
POLL_SECONDS = 0.1


@click.command()
@_training
@_simulators
@_envs
def train(as_json: bool, quiet: bool, fail_if_interrupted: bool, **flags: Any) -> int:
    """Run a learner and simulators on this machine."""
    output, config = RunOutput(as_json), options.config_from(**flags)
    from thrust_rl.api.train import run_cluster

    return _report(output, run_cluster(config, progress=not quiet), fail_if_interrupted)


@click.command()
@_training
@valued("--trials", "N", "How many trials to run. Default: 20, or one for each combination.")
@_simulators
@_envs
def tune(as_json: bool, quiet: bool, fail_if_interrupted: bool, **flags: Any) -> int:
    """Search for good settings. The limits hold for each trial, and the same command resumes a study."""
    output, config = RunOutput(as_json), options.config_from(**flags)
    from thrust_rl.tuning.tune import run_tuning

    report = run_tuning(config, progress=not quiet)
    if (best := report["best"]) is None:
        output.result(report, f"Interrupted. To go on, repeat the command with --run-dir {report['run_dir']}")
        return int(fail_if_interrupted)
    settings = ", ".join(f"{key}={brief(value)}" for key, value in best["settings"].items()) or "the defaults"
    output.result(
        report,
        f"The best is {best['run_dir']}, with {settings}.\nIt scored {number(best['score'])}, and "
        f"{number(best['fresh_score'])} on fresh seeds. Scoring took {report['eval_steps']:,} steps in all. "
        "To train with its settings:\n" + shlex.join(["thrust-rl", "train", "--config", best["config"]]),
    )
    return 0


@click.command()
@_training
def learner(as_json: bool, quiet: bool, fail_if_interrupted: bool, **flags: Any) -> int:
    """Run the learner alone, for simulators to join."""
    output, config = RunOutput(as_json), options.config_from(**flags)
    from thrust_rl.api.train import run_learner

    return _report(output, run_learner(config, progress=not quiet), fail_if_interrupted)


@click.command()
@valued(
    "--learner",
    "HOST:PORT",
    "The learner's address, or several with commas between them. Default: 127.0.0.1:50051.",
)
@valued("--env", "ENV", "The environment. Default: the learner's, if that is a registered id.")
@_envs
@_inference
@valued("--processes", "N", "How many simulator processes to start. Default: 1.")
@valued("--connect-timeout", "TIME", "How long to wait for a learner at first. Default: 60s.")
@options.reconnect_timeout
@options.switch("--accept-env-args", "Take the environment's arguments from the learner, as set-env needs.")
@options.client_tls
@options.configuration
@_fail_if_interrupted
@options.reporting
def simulator(as_json: bool, fail_if_interrupted: bool, **flags: Any) -> int:
    """Step an environment for a learner, until its run is finished."""
    output, config = RunOutput(as_json), options.config_from(**flags)

    try:
        _run_simulators(config)
    except KeyboardInterrupt:
        output.result({"reason": "interrupted"}, "Interrupted.")
        return int(fail_if_interrupted)
    output.result({"reason": "finished"}, "The run is finished.")
    return 0


def _run_simulators(config: "Config") -> None:
    """Keep simulator processes stepping until the run is finished."""
    from thrust_rl_simulator.settings import Settings
    from thrust_rl_simulator.supervision.supervisor import Supervisor

    level = logging.getLogger(__name__).getEffectiveLevel()
    with closing(Supervisor(Settings.of(config), config.processes, level)) as supervisor:
        while supervisor.running():
            time.sleep(POLL_SECONDS)


def _report(output: Output, result: "Result", fail_if_interrupted: bool) -> int:
    from thrust_rl_learner.runtime.torchrun import is_leader

    if is_leader():
        output.result(vars(result), _summary(result))
    return int(fail_if_interrupted and result.reason == "interrupted")


def _summary(result: "Result") -> str:
    more = f" and {result.eval_steps:,} of evaluation" if result.eval_steps else ""
    lines = [
        f"{_ENDINGS[result.reason]} after {result.env_steps:,} steps{more}, "
        f"in {result.episodes:,} episodes and {result.seconds:.1f} s.",
        scores_text(vars(result)),
    ]
    if result.best and result.best["policy_version"] != result.policy_version:
        best = evaluation_text(result.best)
        lines.append(f"The last policy is version {result.policy_version}. best.policy scored {best}.")
    return "\n".join([*lines, f"The run is in {result.run_dir}"])
