"""Tables as plain text."""

from collections.abc import Mapping, Sequence
from typing import Any


def aligned(rows: Sequence[tuple[str, ...]]) -> list[str]:
    """Return a line for each row, with the first two columns to the left and the rest to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    formats = [f"{'<' if index < 2 else '>'}{width}" for index, width in enumerate(widths)]
    return ["  ".join(map(format, row, formats)) for row in rows]


def brief(value: Any) -> str:
    """Return a setting's value or a score, with no more digits than a reader needs."""
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def trial_lines(trials: Sequence[Mapping[str, Any]], keys: Sequence[str]) -> list[str]:
    """Return a heading and a line for each trial. Widths are fixed, so that lines can be printed singly."""
    rows = [("trial", "state", "steps", "score", *keys)]
    for each in trials:
        score, values = "" if each["score"] is None else brief(each["score"]), each["settings"]
        settings = (brief(values.get(key, "default")) for key in keys)
        rows.append((str(each["number"]), each["state"], f"{each['env_steps']:,}", score, *settings))
    widths = [5, *(max(10, len(title)) for title in rows[0][1:])]
    return ["  ".join(map(str.rjust, row, widths)) for row in rows]
