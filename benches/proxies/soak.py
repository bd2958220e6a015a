"""A 30-minute soak test beside nginx: streams, cached traffic and faces, with loss, NAT rebinds and reloads.

docs/endurance.md has the method. It needs what main.py does, and nftables.
usage: python benches/proxies/soak.py [MINUTES]
"""

import asyncio
import itertools
import os
import random
import re
import signal
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import suppress
from statistics import median

import http3
import httpx
import rig
from aiohttp import web
from delay import p99
from rig import EVENT_ORIGIN_PORT, NGINX_PORT, NODE_PORT, Node, Server, rss_kib, test_data

MINUTES = float(sys.argv[1]) if len(sys.argv) > 1 else 30
TOKENS = [b"data: token %d\n\n" % number for number in range(60)]
# nginx's config neither buffers nor times out this prefix.
PATH = "/events/tokens"
LOSS = "add table inet soak; add chain inet soak in { type filter hook input priority 0; }; " + "; ".join(
    f"add rule inet soak in th {end} {{ {NODE_PORT}, {NODE_PORT + 1}, {NGINX_PORT} }} numgen random mod 100 0 drop"
    for end in ("dport", "sport")
)


async def generate(request: web.Request) -> web.StreamResponse:
    response = web.StreamResponse(headers={"content-type": "text/event-stream", "cache-control": "no-store"})
    with suppress(ConnectionError):
        await response.prepare(request)
        for token in TOKENS:
            await response.write(token)
            await asyncio.sleep(0.1)
    return response


class Soak:
    def __init__(self) -> None:
        self.end = time.monotonic() + 60 * MINUTES
        # By server and protocol: each stream's time to first byte, or None if it did not complete.
        self.streams: dict[tuple[str, str], list[float | None]] = defaultdict(list)
        self.others: list[bool] = []

    def goes_on(self) -> bool:
        return time.monotonic() < self.end

    async def over_quic(self, server: Server) -> None:
        async def stream(client: http3.Client) -> bool:
            await asyncio.sleep(random.uniform(0, 0.5))
            began, reply = time.monotonic(), await client.get(PATH, timeout=20)
            if reply is None:
                return False
            is_whole = reply.is_complete and reply.body == b"".join(TOKENS)
            self.streams[server.name, "HTTP/3"].append(reply.first_byte_at - began if is_whole else None)
            return is_whole

        async def move(client: http3.Client) -> bool:
            await asyncio.sleep(random.uniform(1, 5))
            if random.random() < 0.3 and not client.is_closed:
                await client.rebind()
            return True

        async def use(client: http3.Client) -> None:
            for _ in range(10):
                if not self.goes_on() or not all(
                    await asyncio.gather(move(client), *(stream(client) for _ in range(4)))
                ):
                    return

        while self.goes_on():
            try:
                async with http3.connect(server.port) as client:
                    await use(client)
            except (TimeoutError, ConnectionError):
                print(f"{server.name} did not shake hands", flush=True)
                self.streams[server.name, "HTTP/3"].append(None)

    async def over_tcp(self, server: Server) -> None:
        async with httpx.AsyncClient(http2=True, verify=False, trust_env=False, timeout=20) as client:
            while self.goes_on():
                await asyncio.sleep(random.uniform(0, 0.5))
                began, body, first = time.monotonic(), b"", None
                with suppress(httpx.HTTPError):
                    async with client.stream("GET", server.url(PATH)) as reply:
                        async for piece in reply.aiter_bytes():
                            body, first = body + piece, first or time.monotonic() - began
                self.streams[server.name, "HTTP/2"].append(first if body == b"".join(TOKENS) else None)

    async def the_rest(self, node: Node) -> None:
        """Sends hits, misses, large bodies and faces over short-lived connections."""
        gate, photos = node.add_gate(), sorted(test_data("faces/strangers").rglob("*.jpg"))
        for turn in itertools.takewhile(lambda _: self.goes_on(), itertools.count()):
            async with httpx.AsyncClient(
                base_url=f"https://127.0.0.1:{node.port}",
                http2=turn % 2 == 0,
                verify=False,
                trust_env=False,
                timeout=30,
            ) as client:
                paths = ["/hit/1k", "/pass/1k", f"/hit/1k?{turn % 100}", "/hit/1m", "/pass/1m"]
                frame = random.choice(photos).read_bytes() + str(turn).encode()
                asked = [
                    client.post("/v1/recognize?purpose=attendance", content=frame, headers=gate),
                    *map(client.get, paths),
                ]
                for reply in await asyncio.gather(*asked, return_exceptions=True):
                    self.others.append(isinstance(reply, httpx.Response) and reply.is_success)
                    if not self.others[-1]:
                        print(f"Another request gave {reply!r}", flush=True)
            await asyncio.sleep(0.3)

    async def watch(self, nodes: list[Node], nginx: Server) -> list[tuple[float, ...]]:
        """Samples the first node every 5 s, and reloads every server each minute."""
        samples: list[tuple[float, ...]] = []
        while self.goes_on():
            await asyncio.sleep(5)
            pid, metrics = nodes[0].process.pid, (await asyncio.to_thread(nodes[0].admin.get, "/metrics")).text
            tasks = re.findall(r"^menshen_worker_tasks (\d+)", metrics, re.MULTILINE)[0]
            samples.append((rss_kib(pid) / 1024, len(os.listdir(f"/proc/{pid}/fd")), float(tasks)))
            if len(samples) % 12 == 0:
                for node in nodes:
                    changed = re.sub(
                        r'read_timeout = "\d+s"', f'read_timeout = "{10 + len(samples)}s"', node.config.read_text()
                    )
                    node.config.write_text(changed)
                    self.others.append(await asyncio.to_thread(node.succeeds, "reload"))
                os.kill(nginx.pid, signal.SIGHUP)
        return samples


async def run(nodes: list[Node], servers: list[Server]) -> bool:
    origin, soak = web.Application(), Soak()
    origin.router.add_get(PATH, generate)
    await (runner := web.AppRunner(origin)).setup()
    await web.TCPSite(runner, "127.0.0.1", EVENT_ORIGIN_PORT).start()
    clients = [soak.over_quic(server) for server in servers for _ in range(3)]
    clients += [soak.over_tcp(server) for server in servers if server.speaks("HTTP/2") for _ in range(4)]
    samples, _ = await asyncio.gather(soak.watch(nodes, servers[0]), asyncio.gather(soak.the_rest(nodes[0]), *clients))

    is_good = all(soak.others)
    print(f"{sum(soak.others)} of {len(soak.others)} other requests and reloads succeeded")
    for (name, protocol), all_of_them in sorted(soak.streams.items()):
        waits = [1000 * wait for wait in all_of_them if wait is not None]
        print(
            f"{name}, {protocol}: {len(waits)} of {len(all_of_them)} whole; first byte {median(waits):.1f} ms, P99 {p99(waits):.0f}"
        )
        is_good &= name == "nginx" or len(waits) == len(all_of_them)
    sixth = len(samples) // 6
    for what, values in zip(("MiB resident", "Descriptors", "Tasks"), zip(*samples)):
        sixths = [median(values[at * sixth : (at + 1) * sixth]) for at in range(6)]
        print(f"{what}, by sixths of the time:", *(f"{value:.0f}" for value in sixths))
        is_good &= sixths[5] <= 1.15 * max(sixths[1:3])
    return is_good


def main() -> bool:
    random.seed(1)
    rig.require("nginx", "haproxy", "ip", "nft", "openssl")
    rig.isolate()
    with rig.peers() as (nginx, _), Node(workers=2, gates=True) as quinn, Node(NODE_PORT + 1, 2, "s2n-quic") as s2n:
        subprocess.run(["nft", LOSS], check=True)
        return asyncio.run(run([quinn, s2n], [nginx, Server.of("Menshen", quinn), Server.of("s2n-quic", s2n)]))


if __name__ == "__main__":
    raise SystemExit(not main())
