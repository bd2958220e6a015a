"""Measures request latency under load, and the delay that a proxy adds to a server-sent event."""

import socket
import ssl
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median, quantiles

import event_origin
from report import Row
from rig import PROTOCOLS, Server, in_turns, load
from throughput import PATHS, shape

CONNECTIONS = 32
EVENTS = 2000


def p99(values: list[float]) -> float:
    return quantiles(values, n=100)[98]


def paced(pace: list[str], path: str, server: Server) -> float:
    with tempfile.NamedTemporaryFile() as log:
        load(*pace, "--warm-up-time=1s", "-D1s", f"--log-file={log.name}", server.url(path))
        return p99([int(line.split()[2]) / 1000 for line in Path(log.name).read_text().splitlines()])


def under_load(servers: list[Server]) -> Iterator[Row]:
    """h2load sends at a fixed rate, without waiting for responses. The first second is excluded."""
    for kind, folder in PATHS.items():
        for protocol, flag in PROTOCOLS.items():
            path = f"{folder}/1k"
            capacity = load(*shape(protocol, 32), "-D2s", servers[0].url(path)) / 2
            # HTTP/1.1 carries one request at a time, so it needs many connections to sustain the rate.
            connections, streams = (1000, 1) if protocol == "HTTP/1.1" else (CONNECTIONS, 100)
            pace = [flag, f"-c{connections}", f"-m{streams}", f"--rps={capacity / 2 / connections:.2f}"]
            times = in_turns([servers[0], servers[2]], 3, partial(paced, pace, path))
            yield Row(f"{kind.title()}, {protocol}, {capacity / 2:,.0f}/s", times, times["nginx"] / times["Menshen"], 1)


def insecure(protocol: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols([protocol])
    return context


def events(servers: list[Server]) -> Iterator[Row]:
    """One thread is both origin and client, and times each event from its write to its read."""
    among = [server for server in servers if server.name in ("nginx", "Menshen")]
    with ExitStack() as stack:
        listener = stack.enter_context(event_origin.listen())
        ends = []
        for server in among:
            client = insecure("http/1.1").wrap_socket(socket.create_connection(("127.0.0.1", server.port), 5))
            stack.enter_context(client).sendall(b"GET /events/ HTTP/1.1\r\nHost: a\r\n\r\n")
            origin = stack.enter_context(event_origin.accept_stream(listener))
            ends.append((origin, client))
        times: list[list[float]] = [[] for _ in among]
        for _ in range(EVENTS):
            for (origin, client), taken in zip(ends, times):
                time.sleep(0.0005)
                began, seen = time.perf_counter(), b""
                origin.sendall(event_origin.CHUNK)
                while event_origin.EVENT not in seen:
                    seen += client.recv(4096)
                taken.append((time.perf_counter() - began) * 1e6)
    for case, figures in (("Median", map(median, times)), ("P99", map(p99, times))):
        named = {server.name: figure for server, figure in zip(among, figures)}
        yield Row(case, named, named["nginx"] / named["Menshen"], 1)
