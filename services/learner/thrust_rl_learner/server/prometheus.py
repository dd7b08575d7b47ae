"""The status as a Prometheus endpoint."""

import logging
import socket
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler

from prometheus_client import CollectorRegistry, make_wsgi_app
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import ThreadingWSGIServer
from prometheus_client.registry import Collector

from thrust_rl_core.errors import ThrustError
from thrust_rl_core.transport.channels import split_address
from thrust_rl_core.v1.admin_pb2 import Status
from thrust_rl_learner.server.auth import Tokens

logger = logging.getLogger(__name__)

_COUNTERS = {
    "env_steps": "Steps that were accepted.",
    "dropped_steps": "Those of them that could not be used.",
    "eval_steps": "The steps that evaluations have taken beside them.",
    "refused_steps": "Steps that were refused.",
    "episodes": "Episodes that have ended.",
    "updates": "Updates of any policy.",
}
_GAUGES = {
    "mean_return": "The mean return of the latest episodes.",
    "reward_per_step": "The mean reward of the latest steps.",
    "steps_per_second": "Steps accepted in a second.",
    "bytes_per_second": "Bytes of steps received in a second.",
    "compression": "The size of steps unpacked, over their size on the wire.",
    "policy_version": "The highest version of any policy.",
    "policy_lag": "How many updates old a step is when it is used.",
    "learning_rate": "The first policy's learning rate.",
    "learner_busy": "The share of time that the learner trains.",
    "simulators_busy": "The share of time that the average simulator steps.",
    "link_busy": "The share of time that the average simulator waits for a slow transfer.",
    "queued_steps": "Steps that have yet to be trained on.",
    "generation": "Starts and loads so far.",
}
_OF_A_POLICY = ("total_loss", "policy_loss", "value_loss", "entropy", "kl_divergence")
_OF_A_SIMULATOR = ("steps_per_second", "dropped_steps", "last_seen_seconds")
_CHOICES = {"state": ("waiting", "training", "paused"), "bottleneck": ("learner", "simulators", "network")}


class _StatusCollector(Collector):
    def __init__(self, status: Callable[[], Status]) -> None:
        self._status = status
        self._counts: dict[str, int] = {}
        self._last: Status | None = None
        self._scraping = threading.Lock()

    def collect(self) -> Iterator[Metric]:
        with self._scraping:
            status = self._status()
            counts = self._count(status)
        for name, text in _COUNTERS.items():
            yield CounterMetricFamily(f"thrust_rl_{name}", text, counts[name])
        for name, text in _GAUGES.items():
            if not Status.DESCRIPTOR.fields_by_name[name].has_presence or status.HasField(name):
                yield _gauge(name, text, [], [([], getattr(status, name))])
        for name, choices in _CHOICES.items():
            rows = [([each], each == getattr(status, name)) for each in choices]
            yield _gauge(name, f"1 for the current {name}.", [name], rows)
        yield _gauge("simulators", "Simulators that are connected.", [], [([], len(status.simulators))])
        rows = [([key], mean) for key, mean in status.info.items()]
        yield _gauge("info", "Means of the environment's info.", ["key"], rows)
        if status.HasField("evaluation"):
            score = status.evaluation.mean_return
            yield _gauge("evaluation_return", "Of the latest evaluation.", [], [([], score)])
        for name in _OF_A_POLICY:
            rows = [([each.policy_id], getattr(each, name)) for each in status.stats if each.HasField(name)]
            yield _gauge(name, "Of the latest update.", ["policy"], rows)
        for name in _OF_A_SIMULATOR:
            rows = [([each.id, each.host], getattr(each, name)) for each in status.simulators]
            yield _gauge(f"simulator_{name}", "Of one simulator.", ["simulator", "host"], rows)

    def _count(self, status: Status) -> dict[str, int]:
        """Return the counters. A load moves the run's totals, which Prometheus would take for work."""
        last, self._last = self._last, status
        if last is None or not last.env_steps:
            self._counts = {name: getattr(status, name) for name in _COUNTERS}
        elif last.generation == status.generation:
            gains = {name: max(0, getattr(status, name) - getattr(last, name)) for name in _COUNTERS}
            self._counts = {name: self._counts[name] + gain for name, gain in gains.items()}
        return self._counts


def _gauge(name: str, text: str, labels: list[str], rows: Iterable[tuple[list[str], float]]) -> Metric:
    family = GaugeMetricFamily(f"thrust_rl_{name}", text, labels=labels)
    for values, number in rows:
        family.add_metric(values, number)
    return family


class _Handler(WSGIRequestHandler):
    timeout = 10

    def log_message(self, format: str, *args: Any) -> None:
        logger.debug(format, *args)


class Exporter:
    """Serves the status to Prometheus over HTTP. A scrape needs whatever token `status` does."""

    def __init__(self, address: str, insecure: bool, status: Callable[[], Status]) -> None:
        self._tokens, registry = Tokens.for_address(address, insecure), CollectorRegistry()
        registry.register(_StatusCollector(status))
        self._metrics = make_wsgi_app(registry)
        host, port = split_address(address)

        class Server(ThreadingWSGIServer):
            address_family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET

            def handle_error(self, request: Any, client_address: Any) -> None:
                logger.debug("a scrape failed", exc_info=True)

        try:
            self._server = Server((host.strip("[]"), port), _Handler)
        except OSError as error:
            raise ThrustError(
                f"cannot serve metrics on {address}: {error.strerror}", "Give --prometheus another address."
            ) from error
        self._server.set_app(self._answer)
        threading.Thread(target=self._server.serve_forever, name="thrust-rl-metrics", daemon=True).start()
        logger.info("serving metrics at http://%s:%d/metrics", host, self._server.server_port)

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, request: dict[str, Any], start: Callable[..., Any]) -> Iterable[bytes]:
        if refusal := self._tokens.refusal("metrics", request.get("HTTP_AUTHORIZATION", "")):
            start("401 Unauthorized", [("Content-Type", "text/plain"), ("WWW-Authenticate", "Bearer")])
            return [refusal[1].encode()]
        body: Iterable[bytes] = self._metrics(request, start)
        return body
