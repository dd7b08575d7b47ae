"""Tables as plain text."""

from collections.abc import Sequence
from typing import Any

from thrust_rl_core.errors import printable


def aligned(rows: Sequence[Sequence[str]], min_width: int = 0) -> list[str]:
    """Return a line for each row, with the first two columns to the left and the rest to the right."""
    from rich.console import Console  # only here, since every command loads this module
    from rich.table import Column, Table
    from rich.text import Text

    columns = (Column(justify="right" if i > 1 else "left", min_width=min_width) for i in range(len(rows[0])))
    table = Table.grid(*columns, padding=(0, 2))
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    lines = Console(width=10_000).render_lines(table, pad=False)
    return ["".join(part.text for part in line).rstrip() for line in lines]


def brief(value: Any) -> str:
    """Return a setting's value or a score, with no more digits than a reader needs."""
    return f"{value:.4g}" if isinstance(value, float) else "" if value is None else str(value)
