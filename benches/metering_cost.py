"""Counts, with callgrind, the instructions that metering, metrics and traces add to a request.

It also checks, without callgrind and under full load, that the metered bytes equal h2load's own
count. Needs valgrind and an h2load with HTTP/3. harness.py has the set-up.
"""

import json
import re
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from harness import binary, require

REQUESTS = 4000
PROTOCOLS = {"HTTP/1.1": "http/1.1", "HTTP/2": "h2", "HTTP/3": "h3"}
# Metering's entry points on the request path, and its two background threads. Nested calls count once.
METERING = re.compile(
    r"meter::request_meter::RequestMeter::(start|set_site|meter_request_body|on_response|on_data)$"
    r"|meter::origin::(meter_body|\w+::record_poll)$"
    r"|drop_in_place<menshen_proxy::meter::request_meter::RequestMeter>$"
    r"|exchange::request_context::RequestContext::(start|lap)$"
    r"|diagnostics::service::Telemetry::(run_recorder|run_saver)$"
)


class Origin(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = 1 << 16

    def do_GET(self) -> None:
        body = bytes(1 << 20 if self.path.endswith("1m") else 1 << 10)
        self.send_response(200)
        self.send_header("Content-Type", "application/octet-stream")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "max-age=600")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


@contextmanager
def node(command: list[str], folder: Path, origin: int, workers: int) -> Iterator[tuple[int, str, str]]:
    """Runs a node, and gives its process id, URL and admin address."""
    route = f'[[site.route]]\norigins = ["http://127.0.0.1:{origin}"]\n'
    (folder / "menshen.toml").write_text(
        f'workers = {workers}\nadmin.address = "127.0.0.1:0"\n'
        '[[listener]]\naddress = "127.0.0.1:0"\n[[site]]\nhosts = ["*"]\n'
        f'{route}path = "/cached/"\ncache = true\n{route}path = "/proxied/"\n'
    )
    serve = [*command, "serve", "--json", "--config", "menshen.toml"]
    with subprocess.Popen(serve, cwd=folder, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout is not None
            banner = json.loads(process.stdout.readline())
            yield process.pid, f"https://{banner['listeners'][0]['address']}", banner["admin"]
        finally:
            process.kill()


def load(url: str, protocol: str, requests: int) -> int:
    """The body bytes that h2load counted."""
    streams = "1" if protocol == "http/1.1" else "8"
    command = ["h2load", f"--alpn-list={protocol}", f"-n{requests}", "-c4", f"-m{streams}", url]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    counted = re.search(r"\((\d+)\) data", report)
    assert counted and f"{requests} succeeded" in report, report
    return int(counted[1])


def instructions(profile: Path) -> tuple[int, int]:
    """Returns the total instruction count, and the part spent in calls into metering."""
    total = metering = 0
    caller = callee = ""
    lines = iter(profile.read_text().splitlines())
    for line in lines:
        kind, _, name = line.partition("=")
        if line.startswith("summary:"):
            total = int(line.split()[1])
        elif kind == "fn":
            caller = name
        elif kind == "cfn":
            callee = name
        elif kind == "calls":
            cost = next(lines).split()[1:]
            if cost and METERING.search(callee) and not METERING.search(caller):
                metering += int(cost[0])
    assert metering > 0, "no function of the meter was found by its name"
    return total, metering


def count_instructions(origin: int) -> None:
    callgrind = ["valgrind", "-q", "--tool=callgrind", "--compress-strings=no", "--callgrind-out-file=profile"]
    print(f"{'1 KiB':20}{'a request':>12}{'metering':>12}{'adds':>8}")
    with (
        tempfile.TemporaryDirectory() as folder,
        node([*callgrind, binary()], Path(folder), origin, 1) as (pid, url, _),
    ):
        cases = [(kind, name) for kind in ("cached", "proxied") for name in PROTOCOLS]
        for dump, (kind, name) in enumerate(cases, 1):
            # Enough to fill the ring of recent traces, so that the cost of eviction counts too.
            load(f"{url}/{kind}/1k", PROTOCOLS[name], 4200 if dump == 1 else 200)
            subprocess.run(["callgrind_control", "--zero", str(pid)], capture_output=True, check=True)
            load(f"{url}/{kind}/1k", PROTOCOLS[name], REQUESTS)
            subprocess.run(["callgrind_control", "--dump", str(pid)], capture_output=True, check=True)
            total, metering = instructions(Path(folder, f"profile.{dump}"))
            share = metering / (total - metering)
            print(f"{kind + ', ' + name:20}{total // REQUESTS:12}{metering // REQUESTS:12}{share:8.1%}")


def compare_bytes(origin: int) -> bool:
    with tempfile.TemporaryDirectory() as folder, node([binary()], Path(folder), origin, 2) as (_, url, admin):
        loads = [("cached/1k", 100_000), ("cached/1m", 500), ("proxied/1k", 2000), ("proxied/1m", 200)]
        runs = [(path, protocol, count) for path, count in loads for protocol in PROTOCOLS.values()]
        theirs = sum(count for *_, count in runs), sum(load(f"{url}/{path}", how, count) for path, how, count in runs)
        usage = [binary(), "usage", "--json", "--since", "1h", "--admin", admin]
        total = json.loads(subprocess.check_output(usage, cwd=folder))["total"]
    ours = total["requests"], total["bytes_out"]
    print(f"Requests and bytes, by h2load: {theirs}; by the meter: {ours}")
    return ours == theirs


def main() -> int:
    require("valgrind", "callgrind_control", "h2load")
    ThreadingHTTPServer.request_queue_size = 128
    origin = ThreadingHTTPServer(("127.0.0.1", 0), Origin)
    threading.Thread(target=origin.serve_forever, daemon=True).start()
    count_instructions(origin.server_port)
    return 0 if compare_bytes(origin.server_port) else 1


if __name__ == "__main__":
    raise SystemExit(main())
