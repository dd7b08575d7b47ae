"""Write the tables of docs/configuration.md from the config classes, or with --check compare them."""

import ast
import inspect
import json
import sys
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from thrust_rl_core.config.loading import flattened
from thrust_rl_core.config.presets import HINDSIGHT_DEFAULTS, PRESETS
from thrust_rl_core.config.schema import Config
from thrust_rl_core.config.section import Section

PAGE = Path(__file__).parents[1] / "docs" / "configuration.md"
MARKER = "<!-- Generated from here on by `make docs`. -->\n"


def descriptions(section: type[Section]) -> dict[str, str]:
    sections = [each for each in reversed(section.mro()) if issubclass(each, Section)]
    return {
        field.target.id: " ".join(text.value.value.split())
        for each in sections
        for field, text in pairwise(ast.parse(inspect.getsource(each)).body[0].body)
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr)
    }


def tables(section: type[Section], path: str, classic: dict) -> Iterator[str]:
    def cell(value: object) -> str:
        return "unset" if value is None else f"`{json.dumps(value)}`"

    columns = ["Key", "Default", *(["`classic`"] if classic and path else []), "Meaning"]
    yield from ("", f"## `[{path}]`" if path else "## Top-level keys", "")
    yield from (f"| {' | '.join(columns)} |", "|" + " --- |" * len(columns))
    defaults, texts, inner = section(), descriptions(section), []
    for name in section.model_fields:
        value = getattr(defaults, name)
        if isinstance(value, Section):
            inner += tables(type(value), f"{path}.{name}".lstrip("."), classic.get(name, {}))
            continue
        preset = (
            [cell(classic[name]) if classic.get(name, value) != value else ""] if classic and path else []
        )
        yield f"| {' | '.join([f'`{name}`', cell(value), *preset, texts[name]])} |"
    yield from inner


def presets() -> Iterator[str]:
    yield from (
        "",
        "## Presets",
        "",
        "A preset is a named set of settings. The values of `classic` are in the tables above.",
        "The last row is not a preset, but turning that setting on changes these defaults in the same way.",
        "",
        "| Preset | Sets |",
        "| --- | --- |",
    )
    for name, settings in (PRESETS | {"hindsight.enabled": HINDSIGHT_DEFAULTS}).items():
        if name != "classic":
            cells = (f"`{key}={json.dumps(value)}`" for key, value in flattened(settings))
            yield f"| `{name}` | {', '.join(cells)} |"


def main() -> None:
    old = PAGE.read_text(encoding="utf-8")
    new = (
        old[: old.index(MARKER)]
        + MARKER
        + "\n".join([*tables(Config, "", PRESETS["classic"]), *presets()])
        + "\n"
    )
    if "--check" not in sys.argv:
        PAGE.write_text(new, encoding="utf-8")
    elif new != old:
        raise SystemExit("error: docs/configuration.md is out of date. Run: make docs")


if __name__ == "__main__":
    main()
