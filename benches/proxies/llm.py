"""Streams chats through Menshen, nginx, HAProxy and LiteLLM, with lost connections, refusals and an upgrade.

It exits 1 if Menshen misses a target. docs/performance.md has the method, and ../harness.py the set-up. It needs root,
two cores, and on PATH ip, openssl, nginx, haproxy (3.2 or later) and litellm. It runs Cargo first, unless CHATS names
the built load program.
"""

import argparse
import ctypes
import json
import os
import shutil
import signal
import subprocess
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

import psutil
import rig
from delay import p99
from report import number

PROVIDER_PORTS, LITELLM_PORT = (24010, 24011), 24447
PROXY_CORE, LOAD_CORE = sorted(os.sched_getaffinity(0))[:2]
PR_SET_CHILD_SUBREAPER = 36
KEYS = 50
SHAPE = {"streams": 5000, "rounds": 2, "tokens": 120, "tokens_per_second": 4}
TOKENS = ("input_tokens", "cached_tokens", "output_tokens")
ROUTE = f"""
    [[site.route]]
    path = "/v1/"
    llm = true
    managed_keys = true
    resume = "60s"
    retry_on = [429, 500, 502, 503, 529]
    origins = {[f"http://127.0.0.1:{port}" for port in PROVIDER_PORTS]}
"""


@dataclass
class Proxy:
    port: int
    keys: list[str] = field(default_factory=lambda: ["sk-benchmark"])
    upgrade: Callable[[], object] | None = None
    billed: Callable[[], dict[str, int]] | None = None


@contextmanager
def direct(_: Path) -> Iterator[Proxy]:
    yield Proxy(PROVIDER_PORTS[0])


@contextmanager
def menshen(_: Path) -> Iterator[Proxy]:
    with rig.Node(extra=ROUTE) as node:

        def run(*words: str) -> Any:
            return json.loads(subprocess.check_output(node.command(*words, "--json")))

        def billed() -> dict[str, int]:
            # An old process saves its last counts as it exits.
            psutil.wait_procs([psutil.Process(node.process.pid)], timeout=90)
            return dict(run("usage", "--since", "1h")["total"])

        limits = ("--budget", "1b/day", "--tokens-per-minute", "10M")
        keys = [run("keys", "create", f"team{each}", *limits)["key"] for each in range(KEYS)]
        try:
            yield Proxy(node.port, keys, lambda: run("upgrade"), billed)
        finally:
            end_descendants()


@contextmanager
def nginx(folder: Path) -> Iterator[Proxy]:
    def upgrade() -> None:
        pid_file = folder / "nginx.pid"
        old = int(pid_file.read_text())
        os.kill(old, signal.SIGUSR2)
        rig.wait_until(lambda: pid_file.exists() and pid_file.read_text() not in ("", f"{old}\n"))
        os.kill(old, signal.SIGQUIT)

    # The new binary is found by this path.
    subprocess.run([str(shutil.which("nginx")), *rig.nginx(folder, "nginx-llm.conf")[1:]], check=True)
    yield Proxy(rig.NGINX_PORT, upgrade=upgrade)


@contextmanager
def haproxy(folder: Path) -> Iterator[Proxy]:
    with rig.peer("HAProxy", rig.HAPROXY_PORT, ["haproxy", "-db", "-f", "haproxy-llm.cfg"], folder) as server:
        yield Proxy(server.port, upgrade=lambda: os.kill(server.pid, signal.SIGUSR2))


@contextmanager
def litellm(folder: Path) -> Iterator[Proxy]:
    """It has no way to replace its process without ending streams, so it is spared the upgrade."""
    command = f"env LITELLM_LOCAL_MODEL_COST_MAP=True LITELLM_LOG=ERROR litellm --host 127.0.0.1 --port {LITELLM_PORT}"
    command += " --config litellm.yaml --ssl_keyfile_path server.pem --ssl_certfile_path server.pem"
    with rig.peer("LiteLLM", LITELLM_PORT, command.split(), folder) as server:
        try:
            yield Proxy(server.port)
        finally:
            end_descendants()


PROXIES = {"direct": direct, "nginx": nginx, "HAProxy": haproxy, "LiteLLM": litellm, "Menshen": menshen}


def end_descendants() -> None:
    processes = psutil.Process().children(recursive=True)
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(processes)


class Footprint:
    """The CPU time and peak memory of a proxy's old and new processes together, sampled each second."""

    def __init__(self, load_pid: int) -> None:
        self.load_pid, self.stopped = load_pid, threading.Event()
        self.seconds: dict[int, float] = {}
        self.idle_bytes = self.peak_bytes = self.sample()
        self.idle_seconds = sum(self.seconds.values())
        threading.Thread(target=self.watch, daemon=True).start()

    def sample(self) -> int:
        resident = 0
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                if process.pid != self.load_pid:
                    self.seconds[process.pid] = sum(process.cpu_times()[:2])
                    resident += process.memory_info().rss
        return resident

    def watch(self) -> None:
        while not self.stopped.wait(1):
            self.peak_bytes = max(self.peak_bytes, self.sample())

    def stop(self) -> dict[str, float]:
        self.stopped.set()
        self.sample()
        return {"cpu": sum(self.seconds.values()) - self.idle_seconds, "bytes": self.peak_bytes - self.idle_bytes}


def measure(proxy: Proxy, args: argparse.Namespace) -> dict[str, Any]:
    shape = [f"--{name.replace('_', '-')}={getattr(args, name)}" for name in SHAPE]
    command = ["taskset", "-c", str(LOAD_CORE), rig.program("chats"), str(proxy.port), *shape]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as load:
        assert load.stdin and load.stdout
        footprint = Footprint(load.pid)
        load.stdin.write("\n".join(proxy.keys))
        load.stdin.close()
        load.stdout.readline()
        if proxy.upgrade:
            proxy.upgrade()
        result: dict[str, Any] = json.loads(load.stdout.readline()) | footprint.stop()
    if proxy.billed:
        billed = proxy.billed()
        result["misbilled"] = billed["estimated_tokens"] + sum(abs(billed[name] - result[name]) for name in TOKENS)
    return result


def figures(result: dict[str, Any], streams: int) -> dict[str, str]:
    questions, waits = result["questions"], result["first_token_ms"] or [float("nan")] * 2
    return {
        "First token beyond the provider's time, ms: P50": number(median(waits)),
        "P99": number(p99(waits)),
        "Answered, %": f"{100 * result['answered'] / questions:.2f}",
        "With no token repeated or lost, %": f"{100 * result['whole'] / questions:.2f}",
        f"Generations paid for, for {questions:,} questions": f"{result['generations']:,}",
        "Tokens billed wrongly": str(result.get("misbilled", "")),
        "CPU per event, µs": number(result["cpu"] / max(result["events"], 1) * 1e6),
        "CPU per answer, ms": number(result["cpu"] / max(result["answered"], 1) * 1e3),
        "Peak memory per stream, KiB": number(result["bytes"] / streams / 1024),
    }


def misses(results: dict[str, dict[str, Any]]) -> list[str]:
    ours, bare, peer = (results.get(name) for name in ("Menshen", "direct", "nginx"))
    if not ours:
        return []
    targets = {
        "99.9% complete": ours["whole"] >= 0.999 * ours["questions"],
        "no token repeated or lost": ours["whole"] == ours["answered"],
        "no generation paid for twice": ours["generated_twice"] == 0,
        "the providers' totals billed": ours["misbilled"] == 0,
        "under 1 ms added": not bare or median(ours["first_token_ms"]) - median(bare["first_token_ms"]) < 1,
        "no more CPU than nginx": not peer or ours["cpu"] / ours["events"] <= peer["cpu"] / peer["events"],
    }
    return [name for name, is_met in targets.items() if not is_met]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PROXIES, default=PROXIES)
    for name, default in SHAPE.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=int, default=default)
    args = parser.parse_args()
    rig.require("ip", "openssl", *{name.lower() for name in args.only} - {"direct", "menshen"})
    rig.binary()
    rig.program("chats")
    rig.isolate()
    # Daemons and upgraded processes then stay among this script's descendants.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    results = {}
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(shutil.copytree(Path(__file__).with_name("peers"), Path(temporary, "peers")))
        (folder / "server.pem").write_bytes(rig.self_signed_pem())
        for name in args.only:
            os.sched_setaffinity(0, {PROXY_CORE})
            try:
                with PROXIES[name](folder) as proxy:
                    os.sched_setaffinity(0, {LOAD_CORE})
                    results[name] = measure(proxy, args)
            finally:
                end_descendants()
            print(name, "errors:", dict(Counter(results[name]["errors"])), flush=True)
    columns = [figures(result, args.streams) for result in results.values()]
    print(f"\n| | {' | '.join(results)} |\n{'|---' * (len(results) + 1)}|")
    for row in columns[0]:
        print(f"| {row} | {' | '.join(column[row] for column in columns)} |")
    for target in (missed := misses(results)):
        print("Missed:", target)
    return 1 if missed else 0


if __name__ == "__main__":
    raise SystemExit(main())
