"""Drawing runs side by side."""

import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from thrust_rl.comparison import Series, band, compare
from thrust_rl_core.errors import ThrustError, UsageError
from thrust_rl_core.files import write_for_user

FORMATS = ("png", "svg", "pdf")
_DASHES = ("-", "--", ":")


def plot(
    *run_dirs: str | os.PathLike[str], out: str | os.PathLike[str], metric: str = "mean_return"
) -> dict[str, Any]:
    """Draw a metric of some runs, by steps and by time. Return the path, and each curve's runs."""
    if (kind := Path(out).suffix.lower()[1:]) not in FORMATS:
        raise UsageError(f"cannot draw to {out}. Name a file that ends in .png, .svg or .pdf.")
    sets = compare([Path(each) for each in run_dirs], metric)
    path = write_for_user(out, draw(sets, metric.replace("_", " "), kind))
    curves = [{"label": label, "runs": [str(each.directory) for each in runs]} for label, runs in sets]
    return {"path": str(path), "curves": curves}


def draw(
    sets: Sequence[tuple[str, Sequence[Series]]],
    name: str,
    kind: str,
    clock: str = "seconds from the first step",
) -> bytes:
    try:
        from matplotlib import rc_context
        from matplotlib.figure import Figure
        from matplotlib.ticker import EngFormatter
    except ImportError as error:
        raise ThrustError("drawing needs matplotlib. Run: pip install matplotlib") from error

    with rc_context(
        {"text.parse_math": False, "axes.grid": True, "grid.alpha": 0.3}
    ):  # labels are users' text
        figure = Figure((10, 3.8 + 0.22 * len(sets)), layout="constrained")
        panels = figure.subplots(1, 2, sharey=True)
        titles = {"env_steps": "environment steps", "seconds": clock}
        for panel, (axis, title) in zip(panels, titles.items(), strict=True):
            handles = [_draw_set(panel, axis, runs, index) for index, (_, runs) in enumerate(sets)]
            panel.set_xlabel(title)
            panel.set_xlim(left=0)
        panels[0].set_ylabel(name)
        panels[0].xaxis.set_major_formatter(EngFormatter(sep=""))
        figure.legend(handles, [label for label, _ in sets], loc="outside lower center", frameon=False)
        figure.savefig(buffer := io.BytesIO(), format=kind, dpi=110)
    return buffer.getvalue()


def _draw_set(panel: Any, axis: str, runs: Sequence[Series], index: int) -> Any:
    """Draw the mean as far as every run goes, and the runs faintly. Return the line for the legend."""
    xs, ys, colour = [getattr(each, axis) for each in runs], [each.values for each in runs], f"C{index % 10}"
    x, y = xs[0], ys[0]
    if len(runs) > 1:
        for own_x, own_y in zip(xs, ys, strict=True):
            panel.plot(own_x, own_y, color=colour, alpha=0.35, linewidth=0.6)
        x, y, low, high = band(xs, ys)
        panel.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0)
    dash = _DASHES[index // 10 % len(_DASHES)]
    return panel.plot(x, y, dash, color=colour, linewidth=2, marker="o" if len(x) == 1 else None)[0]
