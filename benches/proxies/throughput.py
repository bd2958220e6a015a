"""Measures requests, bytes and new connections per second of server CPU time."""

import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from statistics import median

from report import Row
from rig import BODIES, PROTOCOLS, STATIC_ORIGIN_PORT, Server, bare_server, in_turns, load, per_cpu_second, program

# Many and short, because a shared machine's speed drifts within seconds.
ROUNDS, ROUND_SECONDS = 9, 0.4
HANDSHAKE_ROUNDS = 5
TARGET, BROWSER_TARGET = 1.2, 1.1
ALPN = {"HTTP/1.1": "http/1.1", "HTTP/2": "h2", "HTTP/3": "h3"}
# For each of the origin's files: its size in words, the requests in flight, and one response in the row's unit.
SIZES = {"1k": ("1 KiB", 32, 0.001), "1m": ("1 MiB", 4, 1.048576)}
PATHS = {"cached": "/hit", "proxied": "/pass"}
BROWSER = {
    "user-agent": "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36",
    "accept": "image/avif,image/webp,image/apng,image/svg+xml,image/*,*/*;q=0.8",
    "accept-encoding": "gzip, deflate, br, zstd",
    "accept-language": "zh-CN,zh;q=0.9,en;q=0.8",
    "cookie": "session=7f3c9a1e5b2d48e6a0c4f8b1d3e5a7c9; theme=dark; seen=1766649600.1766736000",
    "priority": "u=1, i",
    "referer": "https://shop.test/catalogue/spring?page=2",
    "sec-ch-ua": '"Chromium";v="140", "Not=A?Brand";v="24"',
    "sec-ch-ua-mobile": "?0",
    "sec-ch-ua-platform": '"Linux"',
    "sec-fetch-dest": "image",
    "sec-fetch-mode": "no-cors",
    "sec-fetch-site": "same-origin",
}


def connections(protocol: str, in_flight: int) -> int:
    return in_flight if protocol == "HTTP/1.1" else 4


def shape(protocol: str, in_flight: int) -> list[str]:
    count = connections(protocol, in_flight)
    return [PROTOCOLS[protocol], f"-c{count}", f"-m{in_flight // count}"]


@dataclass(frozen=True)
class Case:
    size: str
    kind: str
    protocol: str
    as_browser: bool = False
    by_second_client: bool = False

    def __str__(self) -> str:
        return f"{SIZES[self.size][0]} {self.kind}, {self.protocol}"

    def full_name(self) -> str:
        return f"{self}, browser headers" if self.as_browser else str(self)

    def url(self, server: Server) -> str:
        return server.url(f"{PATHS[self.kind]}/{self.size}")

    def headers(self) -> list[str]:
        return [f"{name}: {value}" for name, value in BROWSER.items() if self.as_browser]

    def arguments(self, server: Server) -> list[str]:
        """For h2load, which also needs a count or a duration."""
        headers = [f"-H{header}" for header in self.headers()]
        return [*shape(self.protocol, SIZES[self.size][1]), *headers, self.url(server)]

    def run(self, server: Server, seconds: float) -> int:
        """Returns how many requests were made. With no time, each stream makes one."""
        in_flight = SIZES[self.size][1]
        if not self.by_second_client:
            return load(f"-D{seconds * 1000:.0f}ms" if seconds else f"-n{in_flight}", *self.arguments(server))
        count = connections(self.protocol, in_flight)
        numbers = map(str, (count, in_flight // count, seconds))
        command = [program("client"), ALPN[self.protocol], self.url(server), *numbers, *self.headers()]
        return int(subprocess.check_output(command, input=BODIES[self.size]))


def cases(size: str, as_browser: bool = False) -> list[Case]:
    return [Case(size, kind, protocol, as_browser) for kind in PATHS for protocol in PROTOCOLS]


def compare(among: list[Server], case: Case) -> dict[str, float]:
    """Subtracts the cost of opening the connections, which would show in so short a round."""

    def spend(server: Server, seconds: float) -> tuple[int, float]:
        before = server.cpu_seconds()
        return case.run(server, seconds), server.cpu_seconds() - before

    _, in_flight, unit = SIZES[case.size]
    # These runs also fill the cache and open the connections to the origin.
    opening = {server.name: median(spend(server, 0)[1] for _ in range(3)) for server in among}

    def rate(server: Server) -> float:
        requests, seconds = spend(server, ROUND_SECONDS)
        return unit * (requests - in_flight) / (seconds - opening[server.name])

    return in_turns(among, ROUNDS, rate)


def against_peers(servers: list[Server], rows: list[Case], target: float) -> Iterator[Row]:
    for case in rows:
        rates = compare([server for server in servers if server.speaks(case.protocol)], case)
        yield Row(str(case), rates, rates["Menshen"] / max(rates["nginx"], rates["HAProxy"]), target)


def small(servers: list[Server]) -> Iterator[Row]:
    return against_peers(servers, cases("1k"), TARGET)


def large(servers: list[Server]) -> Iterator[Row]:
    return against_peers(servers, cases("1m"), TARGET)


def browser(servers: list[Server]) -> Iterator[Row]:
    return against_peers(servers, cases("1k", as_browser=True), BROWSER_TARGET)


def second_client(servers: list[Server]) -> Iterator[Row]:
    rows = [replace(case, by_second_client=True) for case in cases("1k", as_browser=True)]
    return against_peers(servers, rows, BROWSER_TARGET)


def floor(servers: list[Server]) -> Iterator[Row]:
    """Compares Menshen with the least that the usual crates can do. ../bare.rs describes the layers."""
    over_quic = [Case("1k", "cached", "HTTP/3"), Case("1k", "cached", "HTTP/3", True), Case("1m", "cached", "HTTP/3")]
    for case, layer, target in (
        (Case("1k", "proxied", "HTTP/1.1"), "proxy", 1.0),
        (Case("1m", "proxied", "HTTP/1.1"), "proxy", 1.0),
        (Case("1k", "cached", "HTTP/1.1"), "hyper", 1.0),
        (Case("1k", "cached", "HTTP/2"), "h2", 1.0),
        *((case, layer, target) for case in over_quic for layer, target in (("h3", 1.0), ("quinn", 0.85))),
    ):
        with bare_server(layer, STATIC_ORIGIN_PORT if layer == "proxy" else len(BODIES[case.size])) as bare:
            rates = compare([servers[2], bare], case)
        yield Row(f"{case.full_name()}: {rates[layer]:,.1f} on {layer}", rates, rates["Menshen"] / rates[layer], target)


def connection_rate(protocol: str, server: Server) -> float:
    """Each connection makes a full handshake and one cached request."""
    pace = ["-c1000", "-n1000", "-r10", "--rate-period=10ms"]
    return per_cpu_second(server, PROTOCOLS[protocol], *pace, server.url("/hit/1k"))


def handshakes(servers: list[Server]) -> Iterator[Row]:
    for name, protocol in (("TLS", "HTTP/1.1"), ("QUIC", "HTTP/3")):
        among = [server for server in servers if server.speaks(protocol)]
        rates = in_turns(among, HANDSHAKE_ROUNDS, partial(connection_rate, protocol))
        yield Row(name, rates, rates["Menshen"] / rates["nginx"], 1.0)
