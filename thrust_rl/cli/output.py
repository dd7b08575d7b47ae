"""Standard output, which carries a command's result and nothing else."""

import errno
import json
import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from thrust_rl_core import logs
from thrust_rl_core.errors import printable


class Output:
    """Prints a command's result. With `as_json`, all else goes to standard error, even from C code."""

    def __init__(self, as_json: bool) -> None:
        self._as_json, self._stream = as_json, sys.stdout
        if as_json:
            sys.stdout.flush()
            self._stream = os.fdopen(os.dup(1), "w", encoding="utf-8")
            os.dup2(2, 1)

    def result(self, values: Mapping[str, Any], text: str) -> None:
        print(json.dumps(values) if self._as_json else text, file=self._stream, flush=True)


class RunOutput(Output):
    """The output of a command that trains or steps, which goes on when nobody reads it any more."""

    def __init__(self, as_json: bool) -> None:
        super().__init__(as_json)
        logs.ignore_lost_output()

    def result(self, values: Mapping[str, Any], text: str) -> None:
        try:
            super().result(values, text)
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EIO):
                raise
            with suppress(OSError):
                self._stream.close()  # or the exit would try to write it again


def facts_text(facts: Iterable[tuple[str, str]]) -> str:
    return "\n".join(printable(f"{name:<14} {value}", 2000) for name, value in facts)


def scores_text(status: Mapping[str, Any]) -> str:
    """Say what the latest evaluation scored, and then what training did."""
    training = f"Mean return in training, which explores: {number(status['mean_return'])}."
    if not (latest := status["evaluation"]):
        return training
    return f"Greedy return: {evaluation_text(latest)}. {training}"


def evaluation_text(result: Mapping[str, Any]) -> str:
    episodes = f"{result['episodes']} episode" + "s" * (result["episodes"] != 1)
    return f"{number(result['mean_return'])} over {episodes}, at version {result['policy_version']}"


def number(value: float | None) -> str:
    if value is None:
        return "none yet"
    return f"{value:,.1f}" if abs(value) >= 10 else f"{value:.3g}"
