"""Measures request latency under load, and the delay that a proxy adds to a server-sent event."""

import socket
import ssl
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from statistics import median, quantiles

import event_origin
from report import Row
from rig import PROTOCOLS, Server, in_turns, load, request_times
from throughput import PATHS, shape

CONNECTIONS = 32
RUNS = 5
WARM_UP_SECONDS = 0.3
EVENTS = 2000


def p99(values: list[float]) -> float:
    return quantiles(values, n=100)[98]


def paced(protocol: str, rate: float, path: str, server: Server) -> float:
    """Returns the P99 of one second in which all the connections are open and warm.

    h2load times each connection's requests from the end of its handshake. The connections therefore open one by
    one. Opened together, they would send in one burst to the server whose handshakes are fastest.
    """
    # HTTP/1.1 carries one request at a time, so it needs many connections to sustain the rate.
    connections, streams, gap = (500, 1, 0.001) if protocol == "HTTP/1.1" else (CONNECTIONS, 100, 0.003)
    settled = connections * gap + WARM_UP_SECONDS
    pace = [f"-c{connections}", f"-m{streams}", f"--rps={rate / connections:.2f}", f"-n{int(rate * (settled + 1))}"]
    opening = ["-r1", f"--rate-period={gap * 1000:.0f}ms"]
    times = request_times(PROTOCOLS[protocol], *pace, *opening, server.url(path))
    start = min(times)[0] + settled
    return p99([taken for began, taken in times if start <= began < start + 1]) * 1000


def under_load(servers: list[Server]) -> Iterator[Row]:
    """h2load sends at half of nginx's capacity, without waiting for responses."""
    for kind, folder in PATHS.items():
        for protocol in PROTOCOLS:
            path = f"{folder}/1k"
            rate = load(*shape(protocol, 32), "-D1s", servers[0].url(path)) / 2
            times = in_turns([servers[0], servers[2]], RUNS, partial(paced, protocol, rate, path))
            yield Row(f"{kind.title()}, {protocol}, {rate:,.0f}/s", times, times["nginx"] / times["Menshen"], 1)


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
