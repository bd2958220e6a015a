"""Measures requests, bytes and new connections per second of server CPU time."""

from collections.abc import Iterator, Sequence

from report import Row
from rig import PROTOCOLS, Server, bare_server, in_turns, load, per_cpu_second

ROUNDS = 5
SECONDS = "-D1s"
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


def shape(protocol: str, in_flight: int) -> list[str]:
    connections = in_flight if protocol == "HTTP/1.1" else 4
    return [PROTOCOLS[protocol], f"-c{connections}", f"-m{in_flight // connections}"]


def compare(among: list[Server], path: str, arguments: list[str], scale: float = 1) -> dict[str, float]:
    return in_turns(among, ROUNDS, lambda server: scale * per_cpu_second(server, *arguments, server.url(path)))


def bodies(
    servers: list[Server], size: str, in_flight: int, scale: float, target: float, more: Sequence[str] = ()
) -> Iterator[Row]:
    for kind, folder in PATHS.items():
        path = f"{folder}/1{size[0].lower()}"
        for protocol in PROTOCOLS:
            arguments = [*shape(protocol, in_flight), *more]
            among = [server for server in servers if server.speaks(protocol)]
            for server in among:
                load(*arguments, "-n64", server.url(path))
            rates = compare(among, path, [*arguments, SECONDS], scale)
            ratio = rates["Menshen"] / max(rates["nginx"], rates["HAProxy"])
            yield Row(f"1 {size} {kind}, {protocol}", rates, ratio, target)


def small(servers: list[Server]) -> Iterator[Row]:
    return bodies(servers, "KiB", 32, 0.001, 1.2)


def browser(servers: list[Server]) -> Iterator[Row]:
    return bodies(servers, "KiB", 32, 0.001, 1.2, [f"-H{name}: {value}" for name, value in BROWSER.items()])


def large(servers: list[Server]) -> Iterator[Row]:
    return bodies(servers, "MiB", 4, 1.048576, 1.0)


def floor(servers: list[Server]) -> Iterator[Row]:
    """Compares Menshen's HTTP/3 cache hits with servers that send a fixed response: h3, and bare QUIC."""
    headers = [f"-H{name}: {value}" for name, value in BROWSER.items()]
    for case, path, size, arguments, scale in (
        ("1 KiB, thousand requests", "/hit/1k", 1 << 10, shape("HTTP/3", 32), 0.001),
        ("1 KiB with a browser's headers", "/hit/1k", 1 << 10, shape("HTTP/3", 32) + headers, 0.001),
        ("1 MiB, MB", "/hit/1m", 1 << 20, shape("HTTP/3", 4), 1.048576),
    ):
        for layer, target in (("h3", 1.0), ("quinn", 0.85)):
            with bare_server(layer, size) as bare:
                rates = compare([servers[2], bare], path, [*arguments, SECONDS], scale)
            yield Row(f"{case}: {rates[layer]:,.1f} on {layer}", rates, rates["Menshen"] / rates[layer], target)


def handshakes(servers: list[Server]) -> Iterator[Row]:
    """Each connection makes a full handshake and one cached request."""
    for name, protocol in (("TLS", "HTTP/1.1"), ("QUIC", "HTTP/3")):
        arguments = [PROTOCOLS[protocol], "-c1000", "-n1000", "-r10", "--rate-period=10ms"]
        among = [server for server in servers if server.speaks(protocol)]
        rates = compare(among, "/hit/1k", arguments)
        yield Row(name, rates, rates["Menshen"] / rates["nginx"], 1.0)
