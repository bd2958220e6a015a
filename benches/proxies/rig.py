"""Menshen, nginx and HAProxy with one worker each, on a private loopback with 1,500-byte packets.

The peers' programs and configs are those of ../shared/acceptance.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import median

ROOT = Path(__file__).resolve().parents[2]
SHARED = Path(os.environ.get("MENSHEN_SHARED", ROOT.parent / "shared"))
BINARY = os.environ.setdefault("MENSHEN", str(ROOT / "target/release/menshen"))
sys.path.append(str(SHARED / "acceptance"))

import compare_proxies
import procstat

from node import Node

__all__ = ["Node", "compare_proxies", "procstat"]

H2LOAD = str(compare_proxies.BIN / "h2load")
PROTOCOLS = {"HTTP/1.1": "--h1", "HTTP/2": "--alpn-list=h2", "HTTP/3": "--alpn-list=h3"}
# Left to themselves the servers would choose differently.
CRYPTO = ["--tls13-ciphers=TLS_AES_128_GCM_SHA256", "--groups=X25519"]


@dataclass
class Server:
    name: str
    port: int
    pid: int

    def url(self, path: str) -> str:
        return f"https://127.0.0.1:{self.port}{path}"

    def speaks(self, protocol: str) -> bool:
        """The second node differs from the first only in its QUIC stack."""
        return self.name != "s2n-quic" or protocol == "HTTP/3"

    def cpu_seconds(self) -> float:
        """From the scheduler's count, which is in nanoseconds where /proc's stat is in ticks."""
        threads = [thread for pid in procstat.family(self.pid) for thread in Path(f"/proc/{pid}/task").iterdir()]
        return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


@cache
def program(bench: str) -> str:
    """Builds one of the Rust programs in benches/."""
    build = ["cargo", "build", "--release", "--message-format=json", "-p", "menshen", "-p", "benches", "--bench", bench]
    messages = map(json.loads, subprocess.check_output(build, cwd=ROOT, stderr=subprocess.DEVNULL).splitlines())
    return next(str(each["executable"]) for each in messages if each.get("target", {}).get("name") == bench)


@contextmanager
def bare_server(body_bytes: int) -> Iterator[Server]:
    with tempfile.NamedTemporaryFile() as pem:
        key = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=a -keyout - -out -"
        Path(pem.name).write_bytes(subprocess.check_output(key.split(), stderr=subprocess.DEVNULL))
        with subprocess.Popen([program("bare"), "24442", str(body_bytes), pem.name], stdout=subprocess.PIPE) as process:
            try:
                assert process.stdout is not None
                yield Server("Bare quinn", 24442, int(process.stdout.readline()))
            finally:
                process.kill()


def isolate() -> None:
    compare_proxies.use_ethernet_mtu()


@contextmanager
def servers() -> Iterator[list[Server]]:
    """Freshly started, in front of one origin."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        peers = compare_proxies.start_peers(stack, folder)
        started = [Server(name, *peers[name.lower()]) for name in ("nginx", "HAProxy")]
        for name, port, quic in (("Menshen", 24440, "quinn"), ("s2n-quic", 24441, "s2n-quic")):
            started.append(Server(name, port, stack.enter_context(Node(port, quic=quic)).process.pid))
        yield started


def load(*arguments: str) -> int:
    """Runs h2load, and returns how many requests it made. None may fail."""
    report = subprocess.check_output([H2LOAD, *CRYPTO, *arguments], text=True, timeout=300)
    counts = re.search(r"(\d+) succeeded, 0 failed", report)
    if not counts or counts[1] == "0":
        sys.exit(f"h2load {' '.join(arguments)}\n{report}")
    return int(counts[1])


def per_cpu_second(server: Server, *arguments: str) -> float:
    before = server.cpu_seconds()
    requests = load(*arguments)
    return requests / (server.cpu_seconds() - before)


def in_turns(among: Sequence[Server], rounds: int, measure: Callable[[Server], float]) -> dict[str, float]:
    """Each server's median. They take turns, so that a machine whose speed drifts treats them alike."""
    results = [[measure(server) for server in among] for _ in range(rounds)]
    return {server.name: median(column) for server, column in zip(among, zip(*results))}
