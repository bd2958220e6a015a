"""Measures HTTP/3 transfers over a long and lossy path. The path to the origin is unimpaired."""

import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

from relay import relay
from report import Row
from rig import BODIES, NGINX_WIDE_PORT, PROTOCOLS, Server, request_times

ROUND_TRIP = 0.04
LOSSES = (0.01, 0.03)
# For each server. They all run at once, each on its own connection, and both servers get the same seeds.
TRANSFERS = 11


def transfer(path: str, more: list[str], port: int) -> float:
    return request_times(PROTOCOLS["HTTP/3"], "-n1", *more, f"https://127.0.0.1:{port}{path}")[0][1]


def transfers(servers: list[Server]) -> Iterator[Row]:
    paths = [(port, seed) for seed in range(TRANSFERS) for port in (NGINX_WIDE_PORT, servers[2].port)]
    with tempfile.NamedTemporaryFile() as body, ThreadPoolExecutor(len(paths)) as clients:
        Path(body.name).write_bytes(BODIES["3m"])
        for name, path, more in (("Download", "/pass/3m", []), ("Upload", "/upload", [f"--data={body.name}"])):
            for loss in LOSSES:
                with relay(paths, ROUND_TRIP, loss) as ports:
                    taken = list(clients.map(partial(transfer, path, more), ports))
                times = {"nginx": median(taken[::2]), "Menshen": median(taken[1::2])}
                case = f"{name}, {ROUND_TRIP * 1000:.0f} ms, {loss:.0%} loss each way"
                yield Row(case, times, times["nginx"] / times["Menshen"], 1)
