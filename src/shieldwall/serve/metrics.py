"""What Prometheus is told. No label holds a client's text, so the number of series is bounded."""

import time
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from shieldwall.serve.model import Answers

SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)
SIZES = (1, 2, 4, 8, 16, 32, 64, 128, 256)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.queue = Gauge("shieldwall_queue_requests", "Requests in progress.", registry=registry)
        self.reloads = Counter("shieldwall_reloads", "Reloads on SIGHUP.", ["outcome"], registry=registry)
        for outcome in ("ok", "failed"):
            self.reloads.labels(outcome)
        requests = Counter("shieldwall_requests", "Requests answered.", ["route", "status"], registry=registry)
        seconds = Histogram(
            "shieldwall_request_seconds", "Time to answer.", ["route"], registry=registry, buckets=SECONDS
        )
        self._requests, self._seconds = cache(requests.labels), cache(seconds.labels)
        self._batches = Histogram("shieldwall_batch_requests", "Requests in a batch.", registry=registry, buckets=SIZES)
        self._samples = Counter("shieldwall_samples", "Samples answered.", ["output"], registry=registry)
        self._abstained = Counter("shieldwall_abstentions", "Labels of -1.", registry=registry)
        self._flagged = Counter("shieldwall_flags", "Samples that the detector flagged.", registry=registry)

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._requests(route, status).inc()
        self._seconds(route).observe(seconds)

    def count_batch(self, requests: int, answers: Answers) -> None:
        self._batches.observe(requests)
        for name, values in answers.items():
            self._samples.labels(name).inc(len(values))
        if "label" in answers:
            self._abstained.inc(int((answers["label"] < 0).sum()))
        if "flag" in answers:
            self._flagged.inc(int(answers["flag"].sum()))


class Measured:
    """Middleware that counts and times every request."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start, status = time.perf_counter(), 500

        async def noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            return await self._app(scope, receive, noting_status)
        finally:
            route = getattr(scope.get("endpoint"), "__name__", "none")
            self._metrics.count_request(route, status, time.perf_counter() - start)
