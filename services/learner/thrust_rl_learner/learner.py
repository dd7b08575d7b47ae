"""A whole learner: its run directory, its server and its training thread."""

import dataclasses
import logging
import os
import threading
from concurrent.futures import Future, wait
from functools import cache
from typing import Any

from thrust_rl_core import DEFAULT_ADDRESS, run_files
from thrust_rl_core.config import Config
from thrust_rl_core.errors import UsageError
from thrust_rl_core.transport.channels import split_address
from thrust_rl_core.v1.admin_pb2 import ControlMessage, Status
from thrust_rl_core.v1.learner_pb2 import Finished
from thrust_rl_learner.messages.inbox import Inbox
from thrust_rl_learner.messages.view import Totals, View, ViewFeed
from thrust_rl_learner.runtime.devices import choose_device
from thrust_rl_learner.runtime.group import Group
from thrust_rl_learner.runtime.process import tuned_process
from thrust_rl_learner.runtime.torchrun import local_rank, size_from_torchrun
from thrust_rl_learner.server.auth import Tokens
from thrust_rl_learner.server.fleet.fleet import Fleet
from thrust_rl_learner.server.grpc_server import PortBusy, Server
from thrust_rl_learner.storage.run import Run
from thrust_rl_learner.storage.run_directory import RunDirectory
from thrust_rl_learner.training.local_source import LocalSource
from thrust_rl_learner.training.loop import Host, TrainingLoop

logger = logging.getLogger(__name__)

Outcome = dict[str, Any]


class Learner:
    """Builds the training thread and the network thread, and connects them. `start` begins to train."""

    def __init__(self, config: Config, with_simulators: bool = False, study_id: str = "") -> None:
        """Take the run directory and the port. `with_simulators`, as under `train`, any port will do.

        A trial of a study does not tell simulators that it has finished, so they stay for the next.
        """
        if config.search and not config.population:
            raise UsageError("a plain run has nothing to search with", "Use tune, or add --population.")
        tokens = Tokens.for_address(config.listen, config.insecure)
        self.tokens = tokens = tokens if config.insecure else tokens.completed()
        self.group = _join_group(config)
        self.run = self._open_run(config, with_simulators, study_id)
        self.fleet_size = fleet_size = self.run.config.simulators if with_simulators else None
        self._inbox = Inbox()
        self._feed = ViewFeed()
        self._ended: Future[Outcome] = Future()
        self._thread: threading.Thread | None = None
        try:
            if self.group.size > 1 and fleet_size == 0:
                raise UsageError("several learners need simulators of their own", "Leave --simulators 0 out.")
            self._loop = TrainingLoop(self.run, self.group, self._inbox, self._feed)
            finished = self.run.record.finished
            if finished:
                result = finished["result"]
                self._feed.publish(View(Totals.from_dict(result), result["policy_version"]))
            self._fleet = Fleet(self.run, self._inbox, self._feed.latest, fleet_size)
            self._server = Server(
                self.run, self._fleet, self._inbox, self._feed, self.group, tokens, self._ended
            )
            if finished:
                self._stay_finished(finished["result"])
            host, port = split_address(config.listen)
            address = f"{host}:{port and port + local_rank()}"
            self.address = self._listen(address, any_port=fleet_size is not None)
            self.own_address = self._server.own_address
        except BaseException:
            self.run.close(failed=True)
            raise

    @property
    def ended(self) -> bool:
        return self._ended.done()

    def start(self, host: Host, source: LocalSource | None = None) -> None:
        self._thread = threading.Thread(None, self._train, "thrust-rl-training", [host, source], daemon=True)
        self._thread.start()

    def wait(self, seconds: float) -> bool:
        """Return whether the run has ended, after waiting this long at most."""
        return bool(wait([self._ended], seconds).done)

    def outcome(self) -> Outcome:
        """Wait for the end, and return the result or raise the failure."""
        outcome, best = self._ended.result(), self.run.record.best
        return outcome | {"run_dir": str(self.run.path), "best": run_files.score_of_best(best)}

    def status(self) -> Status:
        return self._server.call(self._server.reporter.status)

    def control(self, message: ControlMessage) -> Future[Any]:
        """Carry out an admin control for a caller in this process."""
        return self._server.control(message)

    @property
    def view(self) -> View:
        return self._feed.latest

    def stop(self, reason: str = "interrupted") -> None:
        """Save and stop. Any other reason than the default finishes the run."""
        self._inbox.stop(reason)

    def abandon(self) -> None:
        """Give up the save in progress. The run stays as its last checkpoint has it."""
        self.run.abandon()

    def close(self, failed: bool = False) -> None:
        if self._thread and not self.run.abandoned:
            self.stop()
            self._thread.join()
        self._server.stop()
        self.run.close(failed)
        self.group.close()

    def _open_run(self, config: Config, reads_code: bool, study_id: str) -> Run:
        group = self.group
        if group.size == 1:
            return RunDirectory(config, reads_code, study_id)
        if int(os.environ.get("TORCHELASTIC_MAX_RESTARTS", 0)) and not (config.run_dir or config.run_root):
            raise UsageError("after a restart, the learners must find their run again", "Give --run-dir.")
        open_once = cache(lambda: RunDirectory(config, reads_code, study_id))
        description = group.from_leader(lambda: open_once().describe())
        return open_once() if group.leads else Run.following(description, config, group.rank, study_id)

    def _listen(self, address: str, any_port: bool) -> str:
        try:
            return self._server.start(address)
        except PortBusy:
            if not any_port:
                raise
        free = self._server.start(f"{split_address(address)[0]}:0")
        logger.log(logging.INFO if address == DEFAULT_ADDRESS else logging.WARNING, "%s is busy", address)
        return free

    def _stay_finished(self, outcome: Outcome) -> None:
        logger.info(
            "this run is finished (%s). To go on, change a limit or pass --reopen.", outcome["reason"]
        )
        self._inbox.close()
        self._fleet.stop(self._finished(outcome["reason"]))
        self._ended.set_result(outcome)

    def _finished(self, reason: str) -> Finished | None:
        return None if reason == "interrupted" or self.run.study_id else Finished(reason=reason)

    def _train(self, host: Host, source: LocalSource | None) -> None:
        try:
            with tuned_process():
                reason = self._loop.run(host, source)
            view = self._feed.latest
            outcome = {"reason": reason, **dataclasses.asdict(view.totals), "policy_version": view.version}
            outcome["evaluation"] = view.evaluation and {
                field.name: getattr(view.evaluation, field.name)
                for field in view.evaluation.DESCRIPTOR.fields
            }
            if reason != "interrupted":
                self.run.mark_finished(outcome)
            self._server.call(lambda: self._fleet.stop(self._finished(reason)))
        except BaseException as error:
            if not self.run.abandoned:  # or the server may be gone
                self._server.call(lambda: self._fleet.stop(None))
            self._ended.set_exception(error)
        else:
            self._ended.set_result(outcome)


def _join_group(config: Config) -> Group:
    """Join the learners that torchrun has started, if it has."""
    if size_from_torchrun() == 1:
        return Group()
    from thrust_rl_learner.runtime.torch_group import TorchGroup

    return TorchGroup(config.group_timeout, choose_device(config.device))
