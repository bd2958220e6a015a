"""Measures the cost of sites, routes, cached objects and idle connections, at a typical count and ten times that."""

import json
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from rig import Server, binary, load, per_cpu_second, program, rss_kib
from throughput import shape

ROUTE = '[[site.route]]\npath = "{}"\norigins = ["http://127.0.0.1:24000"]\ncache = true\n'
ANY_SITE = '[[site]]\nhosts = ["*"]\n'
# Two rounds of keep-alives.
IDLE_SECONDS = 30


@contextmanager
def node(tables: str) -> Iterator[tuple[Server, Path]]:
    with tempfile.TemporaryDirectory() as folder:
        top = 'workers = 1\nadmin.address = "127.0.0.1:0"\n[[listener]]\naddress = "127.0.0.1:24450"\n'
        Path(folder, "menshen.toml").write_text(top + tables)
        serve = [binary(), "serve", "--json", "--config", "menshen.toml"]
        with subprocess.Popen(serve, cwd=folder, stdout=subprocess.PIPE) as process:
            try:
                assert process.stdout is not None
                json.loads(process.stdout.readline())
                yield Server("Menshen", 24450, process.pid), Path(folder)
            finally:
                process.kill()


def mib(server: Server) -> float:
    return rss_kib(server.pid) / 1024


def hits(server: Server, *more: str) -> str:
    rate = max(per_cpu_second(server, *shape("HTTP/2", 32), "-D1s", *more) for _ in range(3))
    return f"{rate / 1000:.0f} thousand hits a CPU-second"


def configured(count: int) -> Iterator[tuple[str, str]]:
    sites = "".join(f'[[site]]\nhosts = ["s{n}.test"]\n{ROUTE.format("/")}' for n in range(count))
    routes = ANY_SITE + "".join(ROUTE.format(path) for path in ["/", *(f"/hit/{n}/" for n in range(1, count))])
    for name, tables in (("sites", sites), ("routes in one site", routes)):
        began = time.monotonic()
        with node(tables) as (server, _):
            start = f"starts in {time.monotonic() - began:.2f} s; {mib(server):.0f} MiB"
            yield f"{count:,} {name}", f"{start}; {hits(server, '-H:authority: s7.test', server.url('/hit/1k'))}"


def cached(count: int) -> Iterator[tuple[str, str]]:
    with node(f'[cache]\nmemory = "8GiB"\ndisk = 0\n{ANY_SITE}{ROUTE.format("/")}') as (server, folder):
        (folder / "urls").write_text("".join(f"{server.url('/hit/1k')}?{n}\n" for n in range(count)))
        each_once = ["--alpn-list=h2", "-m32", f"-n{count}", f"-i{folder / 'urls'}"]
        before = mib(server)
        load(*each_once)
        size, rate = (mib(server) - before) * 1024 / count, per_cpu_second(server, *each_once)
        yield f"{count:,} cached objects of 1 KiB", f"{size:.1f} KiB each; {rate / 1000:.0f} thousand hits a CPU-second"


def idle(transport: str, count: int) -> Iterator[tuple[str, str]]:
    with node(ANY_SITE + ROUTE.format("/")) as (server, folder):
        before = mib(server)
        command = [program("idle"), transport, str(count), f"127.0.0.1:{server.port}", str(folder / "data/ca.pem")]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as clients:
            assert clients.stdout is not None and clients.stdout.readline() == "open\n"
            began = server.cpu_seconds()
            time.sleep(IDLE_SECONDS)
            share, size = (server.cpu_seconds() - began) / IDLE_SECONDS, (mib(server) - before) * 1024 / count
            alive = int(clients.communicate()[0])
    yield (
        f"{count:,} idle {transport.upper()} connections",
        f"{size:.1f} KiB each; {share:.1%} of a core; {count - alive} lost",
    )


CASES: dict[str, Callable[[], Iterator[tuple[str, str]]]] = {
    **{f"sites-{count}": partial(configured, count) for count in (1000, 10_000)},
    **{f"objects-{count}": partial(cached, count) for count in (100_000, 1_000_000)},
    **{f"tcp-{count}": partial(idle, "tcp", count) for count in (1500, 15_000)},
    **{f"quic-{count}": partial(idle, "quic", count) for count in (10_000, 100_000)},
}
