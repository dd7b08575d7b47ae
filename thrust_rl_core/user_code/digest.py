"""A digest of the user's environment and wrappers, by which an edit to their code is noticed.

It covers each named file or module and what that imports from beside it, or else the classes and functions
that a notebook or script defined. Comments, layout, paths, data files and installed packages do not count.
"""

import ast
import dis
import hashlib
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from importlib.machinery import PathFinder
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.user_code import importing

_INSTALLED = {"site-packages", "dist-packages"}


def code_digest(spec: EnvironmentSpec) -> str:
    """Return the digest, or nothing if there is no such code here. None of the code is run."""
    texts: list[str] = []
    for name in dict.fromkeys([spec.name, *spec.code]):
        if name in importing.provided:
            texts += _describe_object(importing.provided[name])
            name = str(getattr(importing.provided[name], "entry_point", "")).partition("<")[0]  # of an id
        if where := name.rpartition(":")[0]:
            try:
                texts += sorted(_sources(where))
            except (OSError, SyntaxError, ValueError, RecursionError):
                return ""  # importing it will say what is wrong
    return hashlib.sha256(ascii(texts).encode()).hexdigest()[:16] if texts else ""


def files_digest(spec: EnvironmentSpec) -> str:
    """Return the digest unless objects were handed over, since those cannot be edited during a run."""
    return "" if importing.provided.keys() & {spec.name, *spec.code} else code_digest(spec)


def was_edited(old_digest: str, new_digest: str) -> bool:
    """Return whether two digests are both known, and differ."""
    return bool(old_digest and new_digest) and old_digest != new_digest


def _sources(where: str) -> Iterator[str]:
    """Yield the source of a file or module, and of all that it imports from the same folder."""
    if where.endswith(".py"):
        waiting = [Path(where).expanduser().resolve()]
        root = waiting[0].parent
    elif top := PathFinder.find_spec(where.partition(".")[0], [*sys.path, str(Path.cwd())]):
        root = Path(next(iter(top.submodule_search_locations or [top.origin or ""]))).parent
        waiting = [] if _INSTALLED & set(root.parts) else list(_files_of(root, where))
    else:
        return
    seen = set(waiting)
    while waiting:
        path = waiting.pop()
        tree = ast.parse(path.read_bytes())
        yield ast.unparse(tree)
        for file in _imported_files(tree, path, root):
            if file not in seen:
                seen.add(file)
                waiting.append(file)


def _imported_files(tree: ast.Module, path: Path, root: Path) -> Iterator[Path]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _files_of(root, alias.name)
        elif isinstance(node, ast.Constant) and re.fullmatch(r"[\w.]+:\w+", str(node.value)):
            yield from _files_of(root, str(node.value).partition(":")[0])  # the entry point of an id
        elif isinstance(node, ast.ImportFrom) and node.level <= len(path.parents):
            for alias in node.names:
                folder = path.parents[node.level - 1] if node.level else root
                yield from _files_of(folder, f"{node.module or ''}.{alias.name}")


def _files_of(folder: Path, module: str) -> Iterator[Path]:
    """Yield the files below `folder` that importing a dotted name would run."""
    for part in filter(str.isidentifier, module.split(".")):
        yield from filter(Path.is_file, (folder / f"{part}.py", folder / part / "__init__.py"))
        folder /= part


def _describe_object(thing: Any) -> list[str]:
    """Describe the code and the constants that an object reaches. Lists and variables are left out."""
    first_pass = _Walk()
    first_pass.describe(thing)
    return _Walk([each for each in first_pass.seen.values() if isinstance(each, CodeType)]).describe(thing)


class _Walk:
    def __init__(self, codes: Sequence[CodeType] = ()) -> None:
        """Treat each name that one of the `codes` assigns to as a variable, and no part of the definition."""
        self.seen: dict[int, Any] = {}
        self._variables = {name for code in codes for name in _names(code, "STORE_ATTR", "STORE_GLOBAL")}
        methods = (code for code in codes if code.co_name != "__init__")
        self._state = {name for code in methods for name in _names(code, "STORE_ATTR")}

    def describe(self, thing: Any) -> list[str]:
        if isinstance(thing, int | float | str | bytes | None):
            return [repr(thing)]
        if id(thing) in self.seen:
            return []
        self.seen[id(thing)] = thing  # which keeps its id from being used again
        return [text for part in self._parts(thing) for text in self.describe(part)]

    def _parts(self, thing: Any) -> list[Any]:
        if isinstance(thing, tuple | dict):
            return list(thing.items() if isinstance(thing, dict) else thing)
        if isinstance(thing, partial):
            return [thing.func, thing.args, thing.keywords]
        if isinstance(thing, CodeType):
            return [thing.co_code, thing.co_names, thing.co_consts]
        kind = thing if isinstance(thing, type | FunctionType) else type(thing)
        is_own = kind.__module__ == "__main__" or "<" in kind.__qualname__
        if kind is not thing:  # an instance, which may be a method, a property, a wrapper or an id's entry
            names = ("__func__", "fget", "env", "entry_point")
            inner = [getattr(thing, name) for name in names if name in dir(thing)]
            attributes = getattr(thing, "__dict__", {}) if is_own else {}
            return [kind, *inner, *_members(attributes, self._state, "_")]
        if not is_own:
            return [kind.__qualname__]
        if isinstance(thing, type):
            return [thing.__bases__, *_members(vars(thing), self._variables, "__")]
        used = {name: thing.__globals__.get(name) for name in _names(thing.__code__, "LOAD_GLOBAL")}
        parts = [thing.__code__, thing.__defaults__, thing.__kwdefaults__]
        parts += _members(used, self._variables, "__")
        for cell in thing.__closure__ or ():
            with suppress(ValueError):  # it is empty
                parts.append(cell.cell_contents)
        return parts


def _members(values: Mapping[str, Any], variables: set[str], private: str) -> list[tuple[str, Any]]:
    """Return the named values that are neither variables nor, unless they are functions, private."""
    return [
        (name, value)
        for name, value in sorted(values.items())
        if name not in variables and (callable(value) or not name.startswith(private))
    ]


def _names(code: CodeType, *operations: str) -> Iterator[str]:
    """Yield the names that these operations use, in some code and the functions within it."""
    yield from (each.argval for each in dis.get_instructions(code) if each.opname in operations)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant, *operations)
