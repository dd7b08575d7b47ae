"""Keeping simulator processes at work, and leaving none behind."""

import itertools
import logging
import time
from dataclasses import dataclass
from pathlib import Path

from thrust_rl_core.errors import EnvironmentFailure, ThrustError, UsageError
from thrust_rl_core.user_code.digest import files_digest, was_edited
from thrust_rl_simulator.settings import Settings
from thrust_rl_simulator.supervision.output_log import OutputLog
from thrust_rl_simulator.supervision.process import REBUILD_DUE, SimulatorProcess

logger = logging.getLogger(__name__)

FIRST_PAUSE_SECONDS = 0.1
LONGEST_PAUSE_SECONDS = 30.0


@dataclass(eq=False)
class _Slot:
    output: OutputLog | None
    process: SimulatorProcess | None = None
    start_at: float = 0.0
    failures: int = 0  # in a row, with no proof between them that the environment can work
    last_failure: str = ""


class Supervisor:
    """Replaces a process whose environment raises, hangs or crashes. Call `running` a few times a second."""

    def __init__(self, settings: Settings, count: int, log_level: int, logs: Path | None = None) -> None:
        """Supervise `count` processes. With a folder of `logs`, what each prints goes to a file there."""
        self._settings, self._log_level = settings, log_level
        self._outputs = [OutputLog(logs / f"simulator-{index}.log") for index in range(count) if logs]
        self._slots = [_Slot(output) for output in self._outputs or itertools.repeat(None, count)]
        self._failure: ThrustError | None = None
        self._finished, self._code_digest = False, ""
        self._trace_shown = False

    def running(self) -> bool:
        """Do what is due, and return whether any slot is left. If all have failed for good, raise why."""
        has_read_code = False
        for slot in list(self._slots):
            if slot.process is None:
                if time.monotonic() >= slot.start_at:
                    if not has_read_code:
                        self._follow_edit()
                    has_read_code = True
                    slot.process = SimulatorProcess(
                        self._settings, self._log_level, slot.last_failure, output=slot.output
                    )
            elif (ending := slot.process.poll()) is not None:
                process, slot.process = slot.process, None
                process.reap()
                self._after(slot, ending, process.proven)
        if self._finished:
            self._slots = [slot for slot in self._slots if slot.process]
        elif not self._slots and self._failure:
            raise self._failure
        return bool(self._slots)

    def close(self) -> None:
        processes = [slot.process for slot in self._slots if slot.process]
        self._slots = []
        for process in processes:
            process.ask_to_stop()
        asked_at = time.monotonic()
        for process in processes:
            process.reap(asked_at + process.stop_seconds)
        while self._outputs:
            self._outputs.pop().close()

    def _follow_edit(self) -> None:
        """If a new process would run edited code, replace the others too, whose task it ends."""
        spec, before = self._settings.environment, self._code_digest
        self._code_digest = files_digest(spec) if spec and len(self._slots) > 1 else ""
        for slot in self._slots if was_edited(before, self._code_digest) else ():
            if slot.process:
                slot.process.ask_to_stop()

    def _after(self, slot: _Slot, ending: str | ThrustError, proven: bool) -> None:
        if ending == REBUILD_DUE:
            slot.failures, slot.last_failure = 0, ""
        elif isinstance(ending, str):
            self._finished = True
            self._slots.remove(slot)
        elif not isinstance(ending, EnvironmentFailure):
            self._give_up(slot, ending)
        else:
            slot.failures, slot.last_failure = 0 if proven else slot.failures + 1, str(ending)
            if slot.failures >= self._settings.max_failures:
                message = f"the environment failed {slot.failures} times in a row, last because {ending}"
                self._give_up(slot, EnvironmentFailure(message, trace=ending.trace))
                return
            trace = f"\n{ending.trace.rstrip()}" if ending.trace and proven and not self._trace_shown else ""
            self._trace_shown |= bool(trace)
            logger.warning("rebuilding a simulator: %s%s", ending, trace)
            pause = FIRST_PAUSE_SECONDS * 2 ** min(slot.failures, 16)
            slot.start_at = time.monotonic() + min(pause, LONGEST_PAUSE_SECONDS)

    def _give_up(self, slot: _Slot, failure: ThrustError) -> None:
        self._slots.remove(slot)
        # If all are about to fail for one wrong setting, the error that follows says enough.
        others_work = any(other.process and other.process.proven for other in self._slots)
        if others_work or (self._slots and not isinstance(failure, UsageError)):
            logger.warning("a simulator has stopped for good, and the others go on: %s", failure)
        self._failure = failure
