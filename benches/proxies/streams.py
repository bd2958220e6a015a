"""Measures the memory of idle event streams, and the latency of one event's fan-out to many subscribers."""

import select
import socket
import ssl
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from statistics import median

import event_origin
import h2.connection
import httpx
from delay import insecure, p99
from report import Row
from rig import PROTOCOLS, Node, Server, load, rss_kib, servers, test_data

IDLE_STREAMS = 2000
STREAMS_PER_CONNECTION = 50
SUBSCRIBERS = 10_000


def kib_each(server: Server, protocol: str) -> float:
    """How much a fresh server's resident memory grows for each stream that has had one event."""
    load(PROTOCOLS[protocol], "-n1", server.url("/pass/1k"))
    before = rss_kib(server.pid)
    shape = [f"-n{IDLE_STREAMS}", f"-c{IDLE_STREAMS // STREAMS_PER_CONNECTION}", f"-m{STREAMS_PER_CONNECTION}"]
    with ExitStack() as stack:
        listener = stack.enter_context(event_origin.listen())
        command = ["h2load", PROTOCOLS[protocol], *shape, server.url("/events/")]
        clients = stack.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL))
        stack.callback(clients.kill)
        for _ in range(IDLE_STREAMS):
            stack.enter_context(event_origin.accept_stream(listener)).sendall(event_origin.CHUNK)
        time.sleep(2)
        if clients.poll() is not None:
            sys.exit(f"{server.name} closed its idle streams")
        return (rss_kib(server.pid) - before) / IDLE_STREAMS


def idle() -> Iterator[Row]:
    for protocol in ("HTTP/2", "HTTP/3"):
        with servers() as fresh:
            sizes = {server.name: kib_each(server, protocol) for server in fresh if server.speaks(protocol)}
        yield Row(protocol, sizes, 12 / sizes["Menshen"], 1)


def subscribe(port: int, token: str, streams: int) -> ssl.SSLSocket:
    """Opens one connection with this many event streams: HTTP/1.1 for a single stream, otherwise HTTP/2."""
    plain = socket.create_connection(("127.0.0.1", port), 10)
    connection = insecure("h2" if streams > 1 else "http/1.1").wrap_socket(plain)
    if streams > 1:
        client = h2.connection.H2Connection()
        client.initiate_connection()
        client.increment_flow_control_window(1 << 30)
        head = {":method": "GET", ":scheme": "https", ":authority": "a", ":path": "/v1/events", "authorization": token}
        for stream in range(streams):
            client.send_headers(2 * stream + 1, list(head.items()), end_stream=True)
        connection.sendall(client.data_to_send())
    else:
        connection.sendall(f"GET /v1/events HTTP/1.1\r\nHost: a\r\nAuthorization: {token}\r\n\r\n".encode())
    read_until(connection, b": connected", streams)
    return connection


def read_until(connection: ssl.SSLSocket, mark: bytes, count: int) -> None:
    seen = b""
    while seen.count(mark) < count:
        seen += connection.recv(1 << 16) or sys.exit("the node closed a feed")


def arrivals(connections: dict[int, ssl.SSLSocket], poll: select.epoll, streams: int) -> list[float]:
    """Returns the event's arrival time on each connection. Single streams are read only after all are ready."""
    times: dict[int, float] = {}
    while len(times) < len(connections):
        for descriptor, _ in poll.poll(10) or sys.exit("an event did not arrive"):
            if streams > 1 and descriptor not in times:
                read_until(connections[descriptor], b"event: decision", streams)
            times.setdefault(descriptor, time.perf_counter())
    if streams == 1:
        for connection in connections.values():
            read_until(connection, b"event: decision", 1)
    return list(times.values())


def fan_out() -> Iterator[Row]:
    """Timed from just before a gate sends its frame, so recognition and the journal are included."""
    photos = sorted(test_data("faces/strangers").rglob("*.jpg"))
    for name, streams in (("HTTP/1.1, a connection each", 1), ("HTTP/2, 100 on a connection", 100)):
        with (
            Node(gates=True) as node,
            select.epoll() as poll,
            httpx.Client(verify=insecure("http/1.1"), trust_env=False) as gate,
        ):
            port, headers = node.port, node.add_gate()
            opened = (
                subscribe(port, node.admin.headers["authorization"], streams) for _ in range(SUBSCRIBERS // streams)
            )
            connections = {connection.fileno(): connection for connection in opened}
            for descriptor in connections:
                poll.register(descriptor, select.EPOLLIN | select.EPOLLET)
            times = []
            # The first, untimed round also drains any heartbeat and delays the next one.
            for photo in photos[:11]:
                frame, began = photo.read_bytes(), time.perf_counter()
                gate.post(f"https://127.0.0.1:{port}/v1/recognize", content=frame, headers=headers).raise_for_status()
                times.append(p99([(at - began) * 1000 for at in arrivals(connections, poll, streams)]))
                time.sleep(0.2)
                poll.poll(0, len(connections))
            for connection in connections.values():
                connection.close()
        yield Row(name, {"Menshen": median(times[1:])}, 100 / median(times[1:]), 1)
