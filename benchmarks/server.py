"""Loads `shieldwall serve` with clients that each send one image at a time.

    python -m benchmarks.server DEFENSE DATA [--json-tensors]     with batching, and without
    python -m benchmarks.server DEFENSE DATA --soak MINUTES       errors and memory, with a SIGHUP every two minutes

The clients share the machine with the server, so they write prepared bytes to bare sockets.
"""

import argparse
import http.client
import json
import re
import selectors
import signal
import socket
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from itertools import cycle

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

import shieldwall as sw
from shieldwall.cli.printing import print_table
from shieldwall.tensors import as_inputs

IMAGES = 500


@dataclass
class Tally:
    seconds: float = 0
    latencies: list[float] = field(default_factory=list)
    errors: int = 0
    differing: int = 0
    """Labels that are not `predict`'s. Only a random defense may have any."""

    @property
    def rate(self):
        return len(self.latencies) / self.seconds


@contextmanager
def serving(defense, *options):
    command = [sys.executable, "-m", "shieldwall", "serve", defense, "--port=0", "--device=cpu", "--name=m", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = process.stderr.readline()
            if not (found := re.search(r":(\d+)/v2", line)):
                sys.exit(line + process.stderr.read())
            yield process, int(found[1])
        finally:
            process.terminate()
            print(process.stderr.read(), end="", file=sys.stderr)


def prepared(image, binary):
    tensor = {"name": "input", "shape": [1, *image.shape], "datatype": "FP32"}
    if binary:
        head = json.dumps({"inputs": [tensor | {"parameters": {"binary_data_size": image.nbytes}}]}).encode()
        body, extra = head + image.tobytes(), f"Inference-Header-Content-Length: {len(head)}\r\n"
    else:
        body, extra = json.dumps({"inputs": [tensor | {"data": image.ravel().tolist()}]}).encode(), ""
    lines = f"POST /v2/models/m/infer HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n{extra}\r\n"
    return lines.encode() + body


def load(port, cases, clients, seconds):
    """Each client sends its next request as soon as it has an answer. A dropped connection raises."""
    tally, start = Tally(), time.perf_counter()
    with selectors.DefaultSelector() as selector, ExitStack() as sockets:
        pending = {}

        def ask(client):
            request, label = next(cases)
            pending[client] = (time.perf_counter(), label, bytearray())
            client.sendall(request)

        for _ in range(clients):
            client = sockets.enter_context(socket.create_connection(("127.0.0.1", port)))
            selector.register(client, selectors.EVENT_READ)
            ask(client)
        while pending:
            if not (ready := selector.select(timeout=120)):
                raise TimeoutError(f"{len(pending)} requests were never answered.")
            for key, _ in ready:
                sent, label, response = pending[key.fileobj]
                if not (chunk := key.fileobj.recv(4096)):
                    raise ConnectionError("The server closed a connection.")
                response += chunk
                if not response.endswith(b"}"):
                    continue
                now = time.perf_counter()
                tally.latencies.append(now - sent)
                tally.errors += not response.startswith(b"HTTP/1.1 200")
                tally.differing += b'"data":[%d]' % label not in response
                del pending[key.fileobj]
                if now - start < seconds:
                    ask(key.fileobj)
    tally.seconds = time.perf_counter() - start
    return tally


def metrics(port):
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", "/metrics")
        families = text_string_to_metric_families(connection.getresponse().read().decode())
    return {" ".join([each.name, *each.labels.values()]): each.value for family in families for each in family.samples}


def compare(defense, cases, clients, seconds, rounds=3):
    """The two servers take turns, so that a drift in the machine's speed falls on both."""
    with serving(defense) as (_, batched), serving(defense, "--max-batch=1") as (_, unbatched):
        runs = {batched: [], unbatched: []}
        for port in runs:
            load(port, cases, clients, 0.5)
        for _ in range(rounds):
            for port, tallies in runs.items():
                tallies.append(load(port, cases, clients, seconds / rounds))
        rows = [["batching", "requests/s", "range", "median ms", "p99 ms", "batch", "alone ms", "errors", "differing"]]
        rates = {port: [tally.rate for tally in tallies] for port, tallies in runs.items()}
        for port, tallies in runs.items():
            latencies, counts = 1000 * np.concatenate([tally.latencies for tally in tallies]), metrics(port)
            rows.append(
                [
                    "on" if port == batched else "off",
                    f"{statistics.median(rates[port]):.0f}",
                    f"{min(rates[port]):.0f}-{max(rates[port]):.0f}",
                    *(f"{value:.1f}" for value in np.percentile(latencies, [50, 99])),
                    f"{counts['shieldwall_batch_requests_sum'] / counts['shieldwall_batch_requests_count']:.1f}",
                    f"{1000 * statistics.median(load(port, cases, 1, 0.5).latencies):.1f}",
                    sum(tally.errors for tally in tallies),
                    f"{sum(tally.differing for tally in tallies)} of {len(latencies)}",
                ]
            )
    print_table(rows)
    print(f"Batching gives {statistics.median(rates[batched]) / statistics.median(rates[unbatched]):.2f}x.")


def soak(defense, cases, clients, minutes):
    with serving(defense) as (process, port):
        # The reload begins a second into a minute, with requests in flight.
        signal.signal(signal.SIGALRM, lambda *_: process.send_signal(signal.SIGHUP))
        print("minute  requests  errors  differing  reloads  resident MiB")
        for minute in range(1, minutes + 1):
            signal.alarm(1 if minute % 2 == 0 else 0)
            tally, counts = load(port, cases, clients, 60), metrics(port)
            reloads, resident = counts["shieldwall_reloads_total ok"], counts["process_resident_memory_bytes"] / 2**20
            row = (
                f"{minute:6}{len(tally.latencies):10}{tally.errors:8}{tally.differing:11}{reloads:9.0f}{resident:14.1f}"
            )
            print(row, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("defense")
    parser.add_argument("data")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=9, help="for each server")
    parser.add_argument("--json-tensors", action="store_true", help="in place of binary ones")
    parser.add_argument("--soak", type=int, metavar="MINUTES")
    options = parser.parse_args()
    x = as_inputs(sw.data.load(options.data, "test").limited(IMAGES).samples[:])
    labels = sw.load(options.defense, "cpu").predict(x).tolist()
    cases = cycle(zip([prepared(image, not options.json_tensors) for image in x.numpy()], labels, strict=True))
    if options.soak:
        soak(options.defense, cases, options.clients, options.soak)
    else:
        compare(options.defense, cases, options.clients, options.seconds)


if __name__ == "__main__":
    main()
