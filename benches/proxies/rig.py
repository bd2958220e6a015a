"""Menshen, nginx and HAProxy with one worker each, on a private loopback with 1,500-byte packets."""

import json
import os
import random
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import median

sys.path.append(str(Path(__file__).resolve().parents[1]))

from harness import (
    EVENT_ORIGIN_PORT,
    NODE_PORT,
    ROOT,
    START_SECONDS,
    STATIC_ORIGIN_PORT,
    Node,
    binary,
    isolate,
    process_tree,
    require,
    rss_kib,
    test_data,
)

# The scripts in this folder reach harness.py through this module.
__all__ = [
    "EVENT_ORIGIN_PORT",
    "NODE_PORT",
    "STATIC_ORIGIN_PORT",
    "Node",
    "binary",
    "isolate",
    "require",
    "rss_kib",
    "test_data",
]

# As in the configs under peers/.
NGINX_PORT, NGINX_WIDE_PORT, HAPROXY_PORT = 24443, 24444, 24446
PROTOCOLS = {"HTTP/1.1": "--h1", "HTTP/2": "--alpn-list=h2", "HTTP/3": "--alpn-list=h3"}
# Fixed, because the servers' defaults differ.
CRYPTO = ["--tls13-ciphers=TLS_AES_128_GCM_SHA256", "--groups=X25519"]
# The origin's files.
BODIES = {name: random.Random(0).randbytes(size) for name, size in (("1k", 1 << 10), ("1m", 1 << 20), ("3m", 3 << 20))}


@dataclass
class Server:
    name: str
    port: int
    pid: int

    @staticmethod
    def of(name: str, node: Node) -> "Server":
        return Server(name, node.port, node.process.pid)

    def url(self, path: str) -> str:
        return f"https://127.0.0.1:{self.port}{path}"

    def speaks(self, protocol: str) -> bool:
        """The second node differs from the first only in its QUIC stack."""
        return self.name != "s2n-quic" or protocol == "HTTP/3"

    def cpu_seconds(self) -> float:
        """Reads the scheduler's CPU time, which is in nanoseconds; /proc's stat has only ticks."""
        threads = [thread for each in process_tree(self.pid) for thread in Path(f"/proc/{each.pid}/task").iterdir()]
        return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


@cache
def program(bench: str) -> str:
    """Builds one of the Rust programs in benches/, unless a variable such as BARE names a built one."""
    if built := os.environ.get(bench.upper()):
        require(built)
        return built
    require("cargo")
    build = f"cargo build --profile dist --message-format=json -p menshen -p benches --bench {bench}".split()
    messages = map(json.loads, subprocess.check_output(build, cwd=ROOT, stderr=subprocess.DEVNULL).splitlines())
    return next(str(each["executable"]) for each in messages if each.get("target", {}).get("name") == bench)


def self_signed_pem() -> bytes:
    """Generates a P-256 key, the type that a node uses, and its certificate."""
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=a -keyout - -out -"
    return subprocess.check_output(command.split(), stderr=subprocess.DEVNULL)


@contextmanager
def bare_server(layer: str, bytes_or_origin_port: int) -> Iterator[Server]:
    with tempfile.NamedTemporaryFile() as pem:
        Path(pem.name).write_bytes(self_signed_pem())
        command = [program("bare"), layer, "24442", str(bytes_or_origin_port), pem.name]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            try:
                assert process.stdout is not None
                yield Server(layer, 24442, int(process.stdout.readline()))
            finally:
                process.kill()


def wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + START_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"a server was not ready in {START_SECONDS} s")
        time.sleep(0.05)


@contextmanager
def peer(name: str, port: int, command: list[str], folder: Path) -> Iterator[Server]:
    def is_listening() -> bool:
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    if is_listening():
        sys.exit(f"{name} needs port {port}, which is in use")
    log = folder / f"{name}.log"
    with log.open("wb") as stderr, subprocess.Popen(command, cwd=folder, stdout=stderr, stderr=stderr) as process:
        try:
            wait_until(lambda: is_listening() or process.poll() is not None)
            if process.poll() is not None:
                sys.exit(f"{name} did not start (is it built with HTTP/3?):\n{log.read_text()}")
            yield Server(name, port, process.pid)
        finally:
            process.terminate()


def nginx(folder: Path, config: str) -> list[str]:
    return ["nginx", "-p", str(folder), "-e", "stderr", "-c", config]


@contextmanager
def origin() -> Iterator[Path]:
    """Runs the static origin, and gives the folder that holds its files and the peers' configs."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        shutil.copytree(Path(__file__).with_name("peers"), folder, dirs_exist_ok=True)
        # The copy has the source folder's permissions, and may come to hold a private key.
        folder.chmod(0o700)
        (folder / "bodies").mkdir()
        for name, body in BODIES.items():
            (folder / "bodies" / name).write_bytes(body)
        with peer("origin", STATIC_ORIGIN_PORT, nginx(folder, "origin.conf"), folder):
            yield folder


@contextmanager
def peers() -> Iterator[list[Server]]:
    """nginx and HAProxy, in front of the static origin."""
    with origin() as folder:
        (folder / "server.pem").write_bytes(self_signed_pem())
        with (
            peer("nginx", NGINX_PORT, nginx(folder, "nginx.conf"), folder) as first,
            peer("HAProxy", HAPROXY_PORT, ["haproxy", "-db", "-f", "haproxy.cfg"], folder) as second,
        ):
            yield [first, second]


@contextmanager
def servers() -> Iterator[list[Server]]:
    """The peers and a node on each QUIC stack, all freshly started."""
    with peers() as others, Node() as quinn, Node(NODE_PORT + 1, quic="s2n-quic") as s2n:
        yield [*others, Server.of("Menshen", quinn), Server.of("s2n-quic", s2n)]


def h2load(*arguments: str) -> tuple[int, int]:
    """Returns how many requests it made, and their responses' body bytes. None may fail."""
    report = subprocess.check_output(["h2load", *CRYPTO, *arguments], text=True, timeout=300)
    counts = re.search(r"(\d+) succeeded, 0 failed.*\((\d+)\) data", report, re.DOTALL)
    if not counts or counts[1] == "0":
        sys.exit(f"h2load {' '.join(arguments)}\n{report}")
    return int(counts[1]), int(counts[2])


def load(*arguments: str) -> int:
    return h2load(*arguments)[0]


def request_times(*arguments: str) -> list[tuple[float, float]]:
    """Runs h2load, and returns each request's start and duration in seconds. That excludes the handshake."""
    with tempfile.NamedTemporaryFile() as log:
        load(f"--log-file={log.name}", *arguments)
        rows = [line.split() for line in Path(log.name).read_text().splitlines()]
        return [(int(row[0]) / 1e6, int(row[2]) / 1e6) for row in rows]


def per_cpu_second(server: Server, *arguments: str) -> float:
    before = server.cpu_seconds()
    requests = load(*arguments)
    return requests / (server.cpu_seconds() - before)


def in_turns(among: Sequence[Server], rounds: int, measure: Callable[[Server], float]) -> dict[str, float]:
    """Returns each server's median. They alternate, so that changes in machine speed affect all equally."""
    results = [[measure(server) for server in among] for _ in range(rounds)]
    return {server.name: median(column) for server, column in zip(among, zip(*results))}
