"""The client of a running learner's admin service."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import grpc

from thrust_rl.api.messages import Json, Source, as_json
from thrust_rl_core import DEFAULT_ADDRESS, run_files
from thrust_rl_core.errors import NotFoundError, ThrustError, Unreachable, UsageError, printable
from thrust_rl_core.files import write_for_user
from thrust_rl_core.limits import check_learning_rate
from thrust_rl_core.policy.snapshot import Snapshot, SnapshotAssembler
from thrust_rl_core.run_files import policy_file
from thrust_rl_core.transport.channels import FROM_LEARNER, Endpoint, Metadata, split_addresses
from thrust_rl_core.transport.keepalive import KeepAlive
from thrust_rl_core.transport.tls import ClientTls
from thrust_rl_core.transport.tokens import ADMIN_TOKEN, SIMULATOR_TOKEN, read_token
from thrust_rl_core.v1 import admin_pb2 as pb
from thrust_rl_core.v1.learner_pb2 import DescribeRequest, SnapshotRequest, WatchRequest

STATUS_SECONDS = 10.0
CONTROL_SECONDS = 300.0
_UNREACHED = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.UNIMPLEMENTED, grpc.StatusCode.CANCELLED)
_ERRORS = {
    grpc.StatusCode.UNAVAILABLE: Unreachable,
    grpc.StatusCode.DEADLINE_EXCEEDED: Unreachable,
    grpc.StatusCode.CANCELLED: Unreachable,
    grpc.StatusCode.INVALID_ARGUMENT: UsageError,
    grpc.StatusCode.NOT_FOUND: NotFoundError,
}


class Admin:
    """A connection to a learner. Each control returns once it has taken effect.

    `token` and `tls` default to the `THRUST_RL_*` variables. A learner of your own account needs no token.
    `timeout` is how long a call may take. Without one, a control may take five minutes, and `pull` as long
    as it makes progress.
    """

    def __init__(
        self,
        address: str = DEFAULT_ADDRESS,
        *,
        token: str | None = None,
        tls: ClientTls | None = None,
        timeout: float | None = None,
    ) -> None:
        token = token or read_token(ADMIN_TOKEN) or read_token(SIMULATOR_TOKEN)
        address = split_addresses(address)[0]  # any learner of a group answers for all
        self._endpoint = Endpoint(address, token, tls or ClientTls.from_variables(), "admin")
        self.address = address
        self._timeout, self._pull_timeout = CONTROL_SECONDS if timeout is None else timeout, timeout
        self._status_timeout = min(self._timeout, STATUS_SECONDS)
        self._channel = self._endpoint.open_channel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._channel.close()

    def status(self, with_curve: bool = False) -> Json:
        """Return what `thrust-rl status --json` prints, and on request the return over the whole run."""
        with self._explained():
            request = pb.StatusRequest(with_curve=with_curve)
            return as_json(self._endpoint.call(self._channel.admin.GetStatus, request, self._status_timeout))

    def watch_stats(self, interval: float = 1.0, policy: str | None = None) -> Iterator[Json]:
        """Yield the stats of recent updates, at most one in each interval, until the learner stops."""
        with self._explained():
            request = WatchRequest(policy_id=policy, interval_seconds=interval)
            call = self._channel.admin.WatchStats(request, None, self._greet())
            try:
                yield from map(as_json, call)
            finally:
                call.cancel()

    def pause(self, policy: str | None = None) -> Json:
        """Pause the run, or the updates of one of its policies."""
        return self._control(pause=pb.Pause(), policy_id=policy)

    def resume(self, policy: str | None = None) -> Json:
        return self._control(resume=pb.Resume(), policy_id=policy)

    def shutdown(self) -> Json:
        """Save a checkpoint and finish the run."""
        return self._control(shutdown=pb.Shutdown())

    def set_learning_rate(self, rate: float, policy: str | None = None) -> Json:
        message = pb.SetLearningRate(rate=check_learning_rate(rate))
        return self._control(set_learning_rate=message, policy_id=policy)

    def set_env(self, /, **arguments: Any) -> Json:
        """Change arguments of the environment, from each copy's next episode on."""
        return self._control(set_environment=set_environment(arguments))

    def save(self, path: Source) -> Json:
        """Save a checkpoint at a path inside the learner's run directory."""
        return self._control(save_checkpoint=pb.SaveCheckpoint(path=os.fspath(path)))

    def load(self, path: Source) -> Json:
        """Go back to a checkpoint inside the learner's run directory."""
        return self._control(load_checkpoint=pb.LoadCheckpoint(path=os.fspath(path)))

    def pull(self, file: Source, version: int | None = None, policy: str | None = None) -> Json:
        """Write the latest snapshot, or the given version, to a file on this machine.

        Of several policies, it takes the one that is named, or else the latest of each.
        """
        try:
            snapshots = [self._snapshot(policy, version)]
        except UsageError:
            if policy or version is not None:
                raise
            snapshots = [self._snapshot(each["policy_id"], None) for each in self.status()["policies"]]
        path, version = write_for_user(file, policy_file(snapshots)), max(each.version for each in snapshots)
        return {"message": f"wrote version {version} to {path}", "path": str(path), "policy_version": version}

    def _snapshot(self, policy: str | None, version: int | None) -> Snapshot:
        request = SnapshotRequest(policy_id=policy, version=version)
        assembler = SnapshotAssembler()
        data = None
        with self._explained(), closing(self._endpoint.open_channel(for_transfers=True)) as channel:
            pieces = channel.learner.GetSnapshot(request, self._pull_timeout, self._greet())
            with closing(KeepAlive(self._endpoint, pieces.cancel)) as keep_alive:
                for piece in pieces:
                    keep_alive.note_progress()
                    data = assembler.add(piece)
        if data is None:
            raise ThrustError("the learner sent only part of the snapshot", "Try again.")
        return Snapshot.parse(data)

    def _control(self, **kind: Any) -> Json:
        with self._explained():
            request = pb.ControlMessage(**kind)
            return as_json(self._endpoint.call(self._channel.admin.Control, request, self._timeout))

    def _greet(self) -> Metadata:
        """Return the metadata for a stream, once a plain call has shown that the learner takes it."""
        self._endpoint.call(self._channel.learner.Describe, DescribeRequest(), self._status_timeout)
        return self._endpoint.metadata

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as error:
            code, details = error.code(), printable(error.details() or "", 1000)
            is_from_learner = any(each.key == FROM_LEARNER for each in error.trailing_metadata() or ())
            if code == grpc.StatusCode.DEADLINE_EXCEEDED:
                details = f"the learner at {self.address} did not answer in time. Check it, and --learner."
            elif code in _UNREACHED and not is_from_learner:
                details = self._endpoint.explain(error)
                self._channel.close()
                self._channel = self._endpoint.open_channel()
            raise _ERRORS.get(code, ThrustError)(details) from error


def set_environment(arguments: Json) -> pb.SetEnvironment:
    try:
        return pb.SetEnvironment(arguments_json=json.dumps(arguments, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise UsageError(f"an argument cannot be sent: {error}", "Give values that fit JSON.") from error


def follow(
    admin: Admin, interval: float, patience: float, with_curve: bool
) -> Iterator[tuple[Json, float | None]]:
    """Yield a status in each interval until the run is finished, with its age if the learner is away."""
    status, seen_at = admin.status(with_curve), time.monotonic()
    yield status, None
    while not status["finished"]:
        time.sleep(interval)
        try:
            status, seen_at, age = admin.status(with_curve), time.monotonic(), None
        except Unreachable:
            status = status | _result_on_disk(status)
            age = None if status["finished"] else time.monotonic() - seen_at
            if age is not None and age > patience:
                raise
        yield status, age


def _result_on_disk(status: Json) -> Json:
    """Return how the run ended, if its directory is here, since a learner may exit between two polls."""
    with suppress(ThrustError):
        record = run_files.read_record(Path(status["run_dir"]))
        if record.run_id == status["run_id"] and record.finished:
            result = dict(record.finished["result"])
            return {"finished": result.pop("reason"), **result}
    return {}
