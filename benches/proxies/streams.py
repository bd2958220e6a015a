"""The memory of idle event streams, and one event to many subscribers."""

import re
import resource
import select
import socket
import ssl
import subprocess
import sys
import time
from collections.abc import Iterator
from statistics import median

import h2.connection
import httpx
from delay import insecure, p99
from report import Row
from rig import H2LOAD, SHARED, Node, Server, servers

IDLE_STREAMS = 2000
SUBSCRIBERS = 10_000


def kib_each(server: Server, protocol: str) -> float:
    probe = [sys.executable, str(SHARED / "acceptance/probe_sse_rss.py"), f"127.0.0.1:{server.port}"]
    options = [f"--pid={server.pid}", f"--protocol={protocol}", f"--streams={IDLE_STREAMS}", f"--h2load={H2LOAD}"]
    report = subprocess.run([*probe, *options, "--max-kib=999"], capture_output=True, text=True, check=True).stdout
    found = re.search(r"([\d.]+) KiB each", report)
    assert found, report
    return float(found[1])


def idle() -> Iterator[Row]:
    for protocol, name in (("h2", "HTTP/2"), ("h3", "HTTP/3")):
        with servers() as fresh:
            sizes = {server.name: kib_each(server, protocol) for server in fresh if server.speaks(name)}
        yield Row(name, sizes, 12 / sizes["Menshen"], 1)


def subscribe(port: int, token: str, streams: int) -> ssl.SSLSocket:
    """One connection, with its streams open: over HTTP/1.1 if there is one."""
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
    """When each connection had the event. Where that is one read, all reads wait until all have come."""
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
    """From just before a gate sends its frame, so recognition and the journal count too."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    photos = sorted((SHARED / "faces/strangers").rglob("*.jpg"))
    for name, streams in (("HTTP/1.1, a connection each", 1), ("HTTP/2, 100 on a connection", 100)):
        with Node(gates=True) as node, select.epoll() as poll, httpx.Client(verify=insecure("http/1.1")) as gate:
            port, headers = node.address[1], node.add_gate(rights=["events"])
            opened = (subscribe(port, headers["authorization"], streams) for _ in range(SUBSCRIBERS // streams))
            connections = {connection.fileno(): connection for connection in opened}
            for descriptor in connections:
                poll.register(descriptor, select.EPOLLIN | select.EPOLLET)
            times = []
            # The first also clears any heartbeat, and puts off the next.
            for photo in photos[:11]:
                frame, began = photo.read_bytes(), time.perf_counter()
                gate.post(f"https://127.0.0.1:{port}/v1/recognize", content=frame, headers=headers).raise_for_status()
                times.append(p99([(at - began) * 1000 for at in arrivals(connections, poll, streams)]))
                time.sleep(0.2)
                poll.poll(0, len(connections))
            for connection in connections.values():
                connection.close()
        yield Row(name, {"Menshen": median(times[1:])}, 100 / median(times[1:]), 1)
