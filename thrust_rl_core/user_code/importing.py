"""The importing and calling of a user's class or function, by its name."""

import importlib
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from thrust_rl_core.errors import ArgumentError, EnvironmentFailure, ThrustError, UsageError, suggestion
from thrust_rl_core.secret_arguments import scrubbed

# Objects that were handed to the Python API and cannot be imported, by the names that stand for them.
provided: dict[str, Any] = {}
_imported: dict[str, tuple[Path, bytes]] = {}  # modules from a file's folder, as they were imported


@contextmanager
def providing(objects: Mapping[str, Any]) -> Iterator[None]:
    provided.update(objects)
    try:
        yield
    finally:
        for name in objects:
            provided.pop(name, None)


def forget_edited_files() -> None:
    """Have files that were edited since their import imported anew, as a new process would see them."""
    if any(not path.is_file() or path.read_bytes() != source for path, source in _imported.values()):
        while _imported:  # all of them, since they may hold names from one another
            sys.modules.pop(_imported.popitem()[0], None)


@contextmanager
def user_code(what: str) -> Iterator[None]:
    """Report whatever the block raises as a failure of the user's code, with its traceback."""
    try:
        yield
    except ThrustError:
        raise
    except (Exception, SystemExit) as error:
        problem = scrubbed(f"{what} raised {type(error).__name__}: {error}")
        raise EnvironmentFailure(problem, trace=scrubbed(_trace(error))) from error


def _trace(error: BaseException) -> str:
    """Format a traceback without our own leading frames."""
    frame = error.__traceback__
    ours = ("thrust_rl", "contextlib", "importlib")
    while frame and frame.tb_next and frame.tb_frame.f_globals.get("__name__", "").startswith(ours):
        frame = frame.tb_next
    return "".join(traceback.format_exception(type(error), error, frame))


def build(
    name: str, maker: Callable[..., Any], *given: Any, arguments: Mapping[str, Any], setting: str
) -> Any:
    """Call a user's class or factory. `setting` is where they would correct its `arguments`."""
    with building(name), checking_arguments(name, maker, given, arguments, setting):
        return maker(*given, **arguments)


@contextmanager
def building(name: str) -> Iterator[None]:
    """Do as `user_code` does, but report a missing package as a `UsageError`."""
    with user_code(f"building {name}"):
        try:
            yield
        except ModuleNotFoundError as error:
            raise UsageError(f"{name} needs a package that is not installed: {error}") from error


@contextmanager
def checking_arguments(
    name: str, maker: Callable[..., Any], given: Sequence[Any], arguments: Mapping[str, Any], setting: str
) -> Iterator[None]:
    """Report a `TypeError` as an `ArgumentError`, if it came from arguments that `maker` refused."""
    try:
        yield
    except TypeError as error:
        if not refused_arguments(error, maker, given, arguments):
            raise
        raise ArgumentError(scrubbed(f"cannot build {name}: {error}"), f"Check {setting}.") from error


def refused_arguments(
    error: TypeError, function: Callable[..., Any], given: Sequence[Any], arguments: Mapping[str, Any]
) -> bool:
    """Return whether a call failed because its arguments do not fit, and not because of a bug inside it."""
    try:
        inspect.signature(function).bind(*given, **arguments)
    except (TypeError, ValueError):
        return True
    # One that went to a `**kwargs` may have been refused where it was passed on.
    return any(f"unexpected keyword argument {name!r}" in str(error) for name in arguments)


def find(name: str) -> Callable[..., Any]:
    """Return the class or function that `module:name` or `file.py:name` stands for."""
    if name in provided:
        return provided[name]  # type: ignore[no-any-return]
    where, _, item = name.rpartition(":")
    if not where:
        raise UsageError(f"cannot find {name}", "Write it as module:name, or file.py:name.")
    module = module_at(where)
    if not callable(found := getattr(module, item, None)):
        raise UsageError(f"{where} does not define {item}.{suggestion(item, vars(module))}")
    return found  # type: ignore[no-any-return]


def module_at(where: str) -> ModuleType:
    if where == "__main__":
        raise UsageError(
            "this names something that a notebook or script defined, which cannot be imported",
            "Pass the class itself in Python, or put it in a file and name it as file.py:Name.",
        )
    # A file may parse the command line. In a simulator's process that is empty, so it is here too.
    arguments, sys.argv[1:] = sys.argv[1:], []
    try:
        with user_code(f"importing {where}"):
            return _import_file(Path(where)) if where.endswith(".py") else _import_module(where)
    finally:
        sys.argv[1:] = arguments


def _import_module(name: str) -> ModuleType:
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    if not all(part.isidentifier() for part in name.split(".")):
        raise UsageError(f"{name} is not a module's name", "Write module:name, or file.py:name.")
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise UsageError(f"cannot import {name}: {error}", "Install it, or check the name.") from error


def _import_file(path: Path) -> ModuleType:
    path = path.expanduser().resolve()
    if not path.is_file():
        raise UsageError(f"there is no file {path}", "Check the path in the name.")
    for name in (path.stem, f"{path.stem}_from_file"):
        if getattr(sys.modules.get(name), "__file__", None) == str(path):
            return sys.modules[name]
    name = f"{path.stem}_from_file" if path.stem in sys.modules else path.stem
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec
    sys.path.insert(0, str(path.parent))  # so that it can import its neighbours, as a script can
    earlier = set(sys.modules)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        # Cached bytecode goes by size and whole seconds, and so can hide an edit.
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    for each in sys.modules.keys() - earlier:
        file = Path(getattr(sys.modules[each], "__dict__", {}).get("__file__") or "")
        if file.suffix == ".py" and path.parent in file.parents[: each.count(".") + 2]:
            _imported[each] = (file, file.read_bytes())
    return module
