"""A status as one screen. What users and simulators wrote goes in as `Text`, so it is never markup."""

import math
from collections.abc import Sequence
from datetime import timedelta

import numpy as np
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from thrust_rl.api.messages import Json
from thrust_rl.cli.output import number
from thrust_rl.cli.status_text import busy_text, losses_of
from thrust_rl_core.errors import printable

BLOCKS, PLAIN_BLOCKS = " ▁▂▃▄▅▆▇█", "  ...:::#"
AXIS_WIDTH = 9
MOST_ADVICE, MOST_POLICIES, MOST_INFO = 2, 3, 6
_STATE_STYLES = {"training": "green", "paused": "yellow", "waiting": "yellow"}


def dashboard(status: Json, console: Console, absence: str = "") -> RenderableType:
    """Lay a status out to fit the screen. `absence` says why the status is an old one."""
    heading = _heading(status, absence)
    busy = _line(f"busy: {busy_text(status)}", "dim")
    middle: list[RenderableType] = [_facts(status), _line(status["verdict"], "bold"), busy]
    notes = [_line(note, "yellow") for note in [*status["advice"][:MOST_ADVICE], *losses_of(status)[-1:]]]
    spare = console.height - len(console.render_lines(Group(heading, *middle, *notes))) - 3
    height = max(3, min(12, spare - len(status["simulators"]) - 1, spare - 1), min(6, spare - 3))
    blocks = PLAIN_BLOCKS if console.options.ascii_only else BLOCKS
    curves = {"greedy": "evaluation_curve", "training": "curve", "step rew.": "reward_curve"}
    drawn = (name for name, key in curves.items() if len(status[key]) > (name == "greedy"))
    name = next(drawn, "training")
    curve = _curve(name, status[curves[name]], max(1, console.width - AXIS_WIDTH - 1), height, blocks)
    return Group(heading, *curve, *middle, _simulators(status["simulators"], max(1, spare - height)), *notes)


def _line(text: str, style: str = "") -> Text:
    return Text(printable(text, 500), style, no_wrap=True, overflow="ellipsis")


def _heading(status: Json, absence: str) -> Text:
    style = "bold red" if absence else _STATE_STYLES.get(status["state"], "")
    state = _line(absence or status["state"], style)
    age = timedelta(seconds=round(status["seconds"]))
    rest = "  ".join(filter(None, (str(age), status["algo"], status["device"], status["env"])))
    return Text.assemble(state, "  ", _line(rest, "bold"), no_wrap=True, overflow="ellipsis")


def _curve(name: str, points: Sequence[Json], width: int, height: int, blocks: str) -> list[Text]:
    points = [each for each in points if math.isfinite(each["mean_return"])]
    if not points:
        return [Text("The return is drawn here once steps have come.", "dim"), *[Text()] * height]
    steps, returns = [each["env_steps"] for each in points], [each["mean_return"] for each in points]
    values = np.interp(np.linspace(0, steps[-1], width), steps, returns).tolist()
    low, high = min(returns), max(returns)
    eighths = [1 + round((value - low) / (high - low or 1) * (8 * height - 1)) for value in values]
    labels = {height - 1: number(high), height // 2: name, 0: number(low)}
    rows = []
    for row in reversed(range(height)):
        label = f"{labels.get(row, '')[:AXIS_WIDTH]:>{AXIS_WIDTH}} "
        bars = "".join(blocks[min(8, max(0, each - 8 * row))] for each in eighths)
        rows.append(Text.assemble((label, "dim"), (bars, "cyan")))
    return [*rows, Text(f"{'':{AXIS_WIDTH}} 0{f'{steps[-1]:,} steps':>{max(0, width - 1)}}", "dim")]


def _facts(status: Json) -> Table:
    evaluation, rate, ratio = status["evaluation"] or {}, status["learning_rate"], status["compression"]
    cells = [
        ("greedy return", number(evaluation.get("mean_return"))),
        ("in training", number(status["mean_return"])),
        ("step reward", number(status["reward_per_step"])),
        ("steps/s", f"{status['steps_per_second']:,.0f}"),
        ("episodes", f"{status['episodes']:,}"),
        ("updates", f"{status['updates']:,}"),
        ("lag", number(status["policy_lag"])),
        ("dropped", f"{status['dropped_steps'] / (status['env_steps'] or 1):.1%}"),
        ("learning rate", "none yet" if rate is None else f"{rate:g}"),
        ("network", f"{status['bytes_per_second'] / 1e3:,.0f} kB/s"),
        ("compression", "none yet" if ratio is None else f"{ratio:.2f}x"),
        ("version", f"{status['policy_version']:,}"),
    ]
    info = [(printable(name)[:20], number(value)) for name, value in status["info"].items()][:MOST_INFO]
    cells += info + [("", "")] * (-len(info) % 3)
    for stats in status["stats"][:MOST_POLICIES]:
        owner = f"{stats['policy_id'][:10]} " if len(status["policies"]) > 1 else ""
        cells += [
            (f"{owner}entropy", number(stats["entropy"])),
            ("policy loss", number(stats["policy_loss"])),
            ("value loss", number(stats["value_loss"])),
        ]
    table = Table.grid(padding=(0, 1), expand=True)
    for _ in range(3):
        table.add_column(style="dim", no_wrap=True)
        table.add_column(ratio=1, no_wrap=True)
    for start in range(0, len(cells), 3):
        table.add_row(*(_line(text) for cell in cells[start : start + 3] for text in cell))
    return table


def _simulators(simulators: list[Json], room: int) -> Table:
    """List those in trouble first, since not all may fit."""
    table = Table(box=None, pad_edge=False, expand=True, header_style="dim", collapse_padding=True)
    table.add_column("simulator", no_wrap=True, max_width=12)
    table.add_column("host", no_wrap=True, max_width=14)
    for name in ("steps/s", "version", "dropped", "seen"):
        table.add_column(name, justify="right", no_wrap=True)
    table.add_column("error", ratio=1, no_wrap=True, style="red")
    ranked = sorted(
        simulators, key=lambda each: (not each["last_error"], each["last_seen_seconds"] < 5, each["id"])
    )
    shown = ranked if len(ranked) <= room else ranked[: room - 1]
    for each in shown:
        figures = (f"{each[key]:,.0f}" for key in ("steps_per_second", "policy_version", "dropped_steps"))
        cells = (each["id"], each["host"], *figures, f"{each['last_seen_seconds']:.0f} s", each["last_error"])
        table.add_row(*map(_line, cells))
    if len(shown) < len(ranked):
        table.add_row(f"{len(ranked) - len(shown):,} more")
    return table
