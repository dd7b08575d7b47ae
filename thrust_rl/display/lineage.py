"""Drawing a population's history: each member's score and settings, and whom it copied."""

import io
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from thrust_rl_core.run_files import without_rolled_back

LOG_SPAN = 10  # an axis whose values differ by this factor is logarithmic


def draw_lineage(rows: Sequence[dict[str, Any]], kind: str) -> bytes:
    """Draw the rows of `lineage.jsonl`. A dotted line leads from a parent to its copy."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    rounds = without_rolled_back(rows)
    names = ["score", *rounds[-1]["members"][0]["settings"]]
    with rc_context({"text.parse_math": False, "axes.grid": True, "grid.alpha": 0.3}):
        figure = Figure((9, 1 + 2.2 * len(names)), layout="constrained")
        for panel, name in zip(figure.subplots(len(names), sharex=True), names, strict=True):
            _draw_panel(panel, name, rounds)
        figure.axes[-1].set_xlabel("environment steps")
        figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=8)
        figure.savefig(buffer := io.BytesIO(), format=kind, dpi=110)
    return buffer.getvalue()


def _draw_panel(panel: Any, name: str, rounds: Sequence[dict[str, Any]]) -> None:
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
