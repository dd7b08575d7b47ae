"""Drawing runs side by side, and the history of a population."""

import io
import json
import logging
import math
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from thrust_rl_core import run_files
from thrust_rl_core.arrays import Array
from thrust_rl_core.config import Config
from thrust_rl_core.config.loading import flattened
from thrust_rl_core.config.section import Scope
from thrust_rl_core.errors import ThrustError, UsageError, printable, suggestion
from thrust_rl_core.files import write_for_user

FORMATS = ("png", "svg", "pdf")
_DASHES = ("-", "--", ":")
logger = logging.getLogger(__name__)

_COMPARED = (*sorted(Config.scoped(Scope.TRAINING) - {"seed"}), "simulators", "envs")
MOST_DIFFERENCES = 3
BAND_POINTS = 300
LOG_SPAN = 10  # an axis whose values differ by this factor is logarithmic
GREEDY = "eval/mean_return"


class Series(NamedTuple):
    directory: Path
    env_steps: Array
    seconds: Array
    values: Array


class Band(NamedTuple):
    x: Array
    mean: Array
    low: Array
    high: Array


def compare(directories: Sequence[Path], metric: str) -> list[tuple[str, list[Series]]]:
    """Return each set of runs, under a label that says how it differs from the others."""
    sets: dict[str, list[Series]] = {}
    names: set[str] = set()
    for directory in dict.fromkeys(each.expanduser().resolve() for each in directories):
        if not (directory / run_files.RECORD).is_file():
            raise UsageError(f"{directory} is not a run directory", "Name some, as in: thrust-rl plot runs/*")
        rows = run_files.read_metrics(directory)
        names.update(*rows)
        config = run_files.read_json(directory / run_files.CONFIG)
        settings = dict(flattened({name: config[name] for name in _COMPARED if name in config}))
        settings["env"] = re.sub(r".*[\\/](?=.*\.py:)", "", settings.get("env") or "")  # less its folder
        sets.setdefault(json.dumps(settings, sort_keys=True), []).append(_series(directory, rows, metric))
    empty = [each for runs in sets.values() for each in runs if not len(each.values)]
    sets = {key: full for key, runs in sets.items() if (full := [each for each in runs if len(each.values)])}
    if not sets:
        hint = suggestion(metric, names - {metric}) or " Pick another with --metric, such as reward_per_step."
        raise UsageError(f"no run has any {printable(metric)}.{hint}")
    for each in empty:
        logger.warning("left %s out, since it has no %s", each.directory, printable(metric))
    settings_of = [json.loads(key) for key in sets]
    pairs = zip(settings_of, sets.values(), strict=True)
    return [(_label(ours, settings_of, runs), runs) for ours, runs in pairs]


def band(xs: Sequence[Array], ys: Sequence[Array]) -> Band:
    """Return the mean and the range of curves, over the stretch that all of them cover."""
    start, end = max(x[0] for x in xs), min(x[-1] for x in xs)
    grid = np.linspace(start, end, BAND_POINTS if start <= end else 0)
    values = np.array([np.interp(grid, x, y) for x, y in zip(xs, ys, strict=True)])
    return Band(grid, values.mean(axis=0), values.min(axis=0), values.max(axis=0))


def _series(directory: Path, rows: list[dict[str, Any]], metric: str) -> Series:
    points: list[tuple[float, float, float]] = []
    for row in run_files.without_rolled_back(rows):
        if isinstance(value := row.get(metric), int | float) and math.isfinite(value):
            points.append((row["env_steps"], row.get("seconds", math.nan), value))
    return Series(directory, *np.reshape(points, (-1, 3)).T)


def _label(ours: dict[str, Any], everyones: list[dict[str, Any]], runs: list[Series]) -> str:
    defaults = dict(flattened(Config().model_dump(mode="json")))
    varying = [name for name in ours if any(other.get(name) != ours[name] for other in everyones)]
    varying.sort(key=lambda name: ("." in name, name))
    differences = [f"{key}={ours[key]}" for key in varying if key != "env" and ours[key] != defaults.get(key)]
    if len(differences) > MOST_DIFFERENCES:
        differences[MOST_DIFFERENCES:] = [f"in {runs[0].directory.name}"]
    name = ours["env"] or runs[0].directory.name
    seeds = f" ({len(runs)} seeds)" if len(runs) > 1 else ""
    return printable(", ".join([name, *differences]), 100) + seeds


def plot(
    *run_dirs: str | os.PathLike[str], out: str | os.PathLike[str], metric: str | None = None
) -> dict[str, Any]:
    """Draw a metric of some runs, by steps and by time. Return the path, and each curve's runs.

    By default it is the return of training, or its reward per step, below any greedy evaluations.
    """
    if (kind := Path(out).suffix.lower()[1:]) not in FORMATS:
        raise UsageError(f"cannot draw to {out}", "Name a file that ends in .png, .svg or .pdf.")
    if metric == "lineage":
        rounds = run_files.read_metrics(Path(*run_dirs[:1]).expanduser(), run_files.LINEAGE)
        if len(run_dirs) != 1 or not rounds:
            raise UsageError(
                "there is no lineage to draw", "Name one run of a population that has had a round."
            )
        return {"path": str(write_for_user(out, draw_lineage(rounds, kind))), "curves": []}
    directories = [Path(each).expanduser() for each in run_dirs]
    histories = {} if metric else {each.resolve(): run_files.read_metrics(each) for each in directories}
    has_returns = any(row.get("mean_return") is not None for rows in histories.values() for row in rows)
    metric = metric or ("mean_return" if has_returns else "reward_per_step")
    sets = compare(directories, metric)
    scores = {directory: _series(directory, rows, GREEDY) for directory, rows in histories.items()}
    evaluated = {directory: each for directory, each in scores.items() if len(each.values)}
    greedy = [[evaluated[run.directory] for run in runs if run.directory in evaluated] for _, runs in sets]
    name = "return in training, which explores" if metric == "mean_return" else metric.replace("_", " ")
    path = write_for_user(out, draw(sets, name, kind, greedy=greedy))
    curves = [{"label": label, "runs": [str(each.directory) for each in runs]} for label, runs in sets]
    return {"path": str(path), "curves": curves}


def draw(
    sets: Sequence[tuple[str, Sequence[Series]]],
    name: str,
    kind: str,
    clock: str = "seconds from the first step",
    greedy: Sequence[Sequence[Series]] = (),
) -> bytes:
    """Draw sets of runs, below the `greedy` evaluations of each set if there are any."""
    rows = [("greedy return", greedy)] * any(greedy) + [(name, [runs for _, runs in sets])]
    with _figure(10, 1 + 2.8 * len(rows) + 0.22 * len(sets)) as figure:
        from matplotlib.ticker import EngFormatter

        grid = figure.subplots(len(rows), 2, sharex="col", sharey="row", squeeze=False)
        titles = {"env_steps": "environment steps", "seconds": clock}
        for panels, (label, drawn) in zip(grid, rows, strict=True):
            for panel, axis in zip(panels, titles, strict=True):
                handles = [_draw_set(panel, axis, runs, index) for index, runs in enumerate(drawn) if runs]
            panels[0].set_ylabel(label)
        for panel, title in zip(grid[-1], titles.values(), strict=True):
            panel.set_xlabel(title)
            panel.set_xlim(left=0)
        grid[-1][0].xaxis.set_major_formatter(EngFormatter(sep=""))
        figure.legend(handles, [label for label, _ in sets], loc="outside lower center", frameon=False)
        figure.savefig(buffer := io.BytesIO(), format=kind)
    return buffer.getvalue()


def _draw_set(panel: Any, axis: str, runs: Sequence[Series], index: int) -> Any:
    """Draw the mean as far as every run goes, and the runs faintly. Return the line for the legend."""
    xs, ys, colour = [getattr(each, axis) for each in runs], [each.values for each in runs], f"C{index % 10}"
    x, y = xs[0], ys[0]
    if len(runs) > 1:
        for own_x, own_y in zip(xs, ys, strict=True):
            marker = "o" if len(own_x) == 1 else None
            panel.plot(own_x, own_y, color=colour, alpha=0.35, linewidth=0.6, marker=marker)
        x, y, low, high = band(xs, ys)
        panel.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0)
    dash = _DASHES[index // 10 % len(_DASHES)]
    return panel.plot(x, y, dash, color=colour, linewidth=2, marker="o" if len(x) == 1 else None)[0]


def draw_lineage(rows: Sequence[dict[str, Any]], kind: str) -> bytes:
    """Draw the rows of `lineage.jsonl`. A dotted line leads from a parent to its copy."""
    rounds = run_files.without_rolled_back(rows)
    names = ["score", *rounds[-1]["members"][0]["settings"]]
    with _figure(9, 1 + 2.2 * len(names)) as figure:
        for panel, name in zip(figure.subplots(len(names), sharex=True), names, strict=True):
            _draw_members(panel, name, rounds)
        figure.axes[-1].set_xlabel("environment steps")
        figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=8)
        figure.savefig(buffer := io.BytesIO(), format=kind)
    return buffer.getvalue()


def _draw_members(panel: Any, name: str, rounds: Sequence[dict[str, Any]]) -> None:
    steps = [row["env_steps"] for row in rounds]
    values = [[(each | each["settings"])[name] for each in row["members"]] for row in rounds]
    if not all(type(value) in (int, float) for row in values for value in row):
        values = [list(map(str, row)) for row in values]
    elif name != "score" and 0 < LOG_SPAN * min(map(min, values)) <= max(map(max, values)):
        panel.set_yscale("log")
    for index, own in enumerate(zip(*values, strict=True)):
        panel.plot(steps, own, "o", color=f"C{index}", markersize=4, label=f"member {index}")
        for before, after in pairwise(range(len(rounds))):
            parent = rounds[before]["members"][index]["copies"]
            start, dash = (own[before], "-") if parent is None else (values[before][parent], ":")
            panel.plot(steps[before : after + 1], [start, own[after]], dash, color=f"C{index}")
    panel.set_ylabel(name)


@contextmanager
def _figure(width: float, height: float) -> Iterator[Any]:
    try:
        from matplotlib import rc_context
        from matplotlib.figure import Figure
    except ImportError as error:
        raise ThrustError("drawing needs matplotlib", "Run: pip install matplotlib") from error
    # Labels are users' text.
    with rc_context({"text.parse_math": False, "axes.grid": True, "grid.alpha": 0.3, "savefig.dpi": 110}):
        yield Figure((width, height), layout="constrained")
