"""Benchmarks a fleet: how fast changes propagate, a new edge with 100,000 people, and 200 edges.

docs/performance.md has the method, and harness.py the set-up. It needs nats-server, openssl and 8 GB of memory.
Exits 1 if a target is missed.
"""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import Any, Self

import httpx
from harness import ROOT, binary, cpu_seconds, populate, require, rss_kib, test_data

NATS = "127.0.44.1"
EDGES, SECONDS = 200, 30
CONFIG = """workers = 1
admin.address = "127.0.0.1:0"
listener = [{{ address = "127.0.0.1:0", tls = false }}]
site = [{{ hosts = ["*"], route = [{{ path = "/v1/", service = "gates" }}] }}]
recognition = {{ models = "{models}", threads = 1 }}
[fleet]
role = "{role}"
nats = ["tls://{nats}:4222"]
nats_ca = "../nats.pem"
nats_user = "{user}"
nats_password = "secret"
join_token_file = "join.token"
"""
WEB = httpx.Client(trust_env=False, timeout=60, limits=httpx.Limits(max_keepalive_connections=2 * EDGES))


def seconds_until(holds: Callable[[], object], pause: float = 0.005) -> float:
    began = time.monotonic()
    while not holds():
        assert time.monotonic() - began < 600
        time.sleep(pause)
    return time.monotonic() - began


class Node:
    def __init__(self, fleet: "Fleet", name: str, token: str = "", models: bool = True, people: int = 0) -> None:
        folder, (role, user) = fleet.folder / name, ("edge", "edge-default") if token else ("centre", "centre")
        folder.mkdir()
        (folder / "join.token").write_text(token)
        (folder / "m.toml").write_text(
            CONFIG.format(models=test_data("models") if models else "none", role=role, user=user, nats=NATS)
        )
        if people:
            (folder / "data").mkdir()
            populate(folder / "m.toml", people)
        self.process = fleet.spawn([binary(), "serve", "--json", "--config", "m.toml"], folder)
        assert self.process.stdout
        banner = json.loads(self.process.stdout.readline())
        self.admin, self.gates = f"http://{banner['admin']}", f"http://{banner['listeners'][0]['address']}"
        self.owner = {"authorization": "Bearer " + (folder / "data/admin.token").read_text().strip()}

    def call(self, method: str, path: str, **options: Any) -> Any:
        return WEB.request(method, f"{self.admin}/v1/{path}", headers=self.owner, **options).raise_for_status().json()

    def is_ready(self) -> bool:
        return bool(WEB.get(f"{self.admin}/readyz").is_success)

    def admits(self, token: str, query: str = "", frame: bytes = b"") -> bool:
        headers = {"authorization": f"Bearer {token}"}
        reply = WEB.post(f"{self.gates}/v1/recognize?{query}", content=frame, headers=headers)
        return bool(reply.json().get("decision") == "allow")


class Fleet(ExitStack):
    def __init__(self, people: int) -> None:
        super().__init__()
        self.people = people

    def __enter__(self) -> Self:
        require("nats-server", "openssl")
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        own = f"-subj /CN=nats -addext subjectAltName=IP:{NATS} -addext basicConstraints=CA:FALSE"
        making = f"openssl req -x509 -newkey rsa:2048 -nodes {own} -keyout nats.key -out nats.pem"
        subprocess.run(making.split(), cwd=self.folder, check=True, capture_output=True)
        os.environ.update({f"NATS_{user}_PASSWORD": "secret" for user in ("CENTRE", "DEFAULT", "NORTH")})
        self.nats = self.spawn(["nats-server", "-c", str(ROOT / "deploy/nats.conf"), "--addr", NATS], self.folder)
        self.centre = Node(self, "centre", people=self.people)
        self.centre.call("PUT", "zones/default", json={"liveness": "off"})
        self.gate: str = self.centre.call("POST", "gates", json={"id": "lobby"})["token"]
        seconds_until(self.centre.is_ready)
        return self

    def spawn(self, words: list[str], folder: Path) -> subprocess.Popen[bytes]:
        log = self.enter_context((folder / "log").open("w"))
        process = self.enter_context(subprocess.Popen(words, cwd=folder, stdout=subprocess.PIPE, stderr=log))
        self.callback(process.kill)
        return process

    def edge(self, name: str, models: bool = True) -> Node:
        return Node(self, name, self.centre.call("POST", "nodes", json={"id": name})["token"], models)

    def cores(self, during: Callable[[], object]) -> str:
        pids, began = [self.centre.process.pid, self.nats.pid], time.monotonic()
        before = [cpu_seconds(pid) for pid in pids]
        during()
        shares = [
            (cpu_seconds(pid) - then) / (time.monotonic() - began) for pid, then in zip(pids, before, strict=True)
        ]
        return f"the centre {shares[0]:.1%} of a core, NATS {shares[1]:.1%}"


def a_large_campus() -> bool:
    staff = sorted(test_data("faces/staff").iterdir())[:20]
    with Fleet(100_000) as fleet:
        began, edge = time.monotonic(), fleet.edge("first")
        seconds_until(edge.is_ready, 0.1)
        first = time.monotonic() - began
        began, edge = time.monotonic(), fleet.edge("second")
        seconds_until(edge.is_ready, 0.1)
        second = time.monotonic() - began
        print(f"100,000 people: {first:.0f} s for a campus's first edge, {second:.0f} s for the next")
        print(f"That edge holds {rss_kib(edge.process.pid) >> 10} MiB")

        def enrol_and_erase(folder: Path) -> tuple[float, float]:
            path, photo = f"people/{folder.name}", min(folder.iterdir()).read_bytes()
            fleet.centre.call("PUT", path, json={"name": "A", "consent": True})
            fleet.centre.call("POST", f"{path}/photos", content=photo)
            enrolled = seconds_until(lambda: edge.admits(fleet.gate, frame=photo))
            fleet.centre.call("DELETE", path)
            return enrolled, seconds_until(lambda: not edge.admits(fleet.gate, frame=photo))

        waits = [enrol_and_erase(folder) for folder in staff]
        for name, times in zip(("An enrolment", "An erasure"), zip(*waits, strict=True), strict=True):
            print(f"{name} works at the edge in {median(times) * 1000:.0f} ms, {max(times) * 1000:.0f} at the most")
        return second < 60 and max(map(max, waits)) < 2


def many_edges() -> bool:
    """Real nodes without models, whose gates send cards."""
    with Fleet(500) as fleet:
        edges, centre = [fleet.edge(f"e{number}", models=False) for number in range(EDGES)], fleet.centre

        def nodes() -> Any:
            return centre.call("GET", "nodes")["nodes"]

        def swipe() -> None:
            began = time.monotonic()
            for turn in range(SECONDS * EDGES // 2):
                time.sleep(max(0, began + 2 * turn / EDGES - time.monotonic()))
                assert edges[turn % EDGES].admits(fleet.gate, f"card=c{turn % 500}")
            print(f"{SECONDS * EDGES / 2 / (time.monotonic() - began):.0f} events a second: ", end="")

        seconds_until(lambda: all(node["state"] == "current" for node in nodes()), 1)
        time.sleep(5)
        print(f"{EDGES} idle edges: {fleet.cores(lambda: time.sleep(SECONDS))}")
        print(fleet.cores(swipe))
        time.sleep(2)
        seconds_until(lambda: not any(node["unarchived_events"] for node in nodes()), 1)
        after: dict[str, str | None] = {}
        archived = 0
        while after != {"after": None}:
            page = centre.call("GET", "events/search", params={"since": "1h", **after})
            archived, after = archived + len(page["events"]), {"after": page["next"]}
        centre.call("DELETE", "people/p0")
        took = seconds_until(lambda: not centre.call("GET", "changes?limit=1")["changes"][0]["pending"], 0.1)
        print(f"{archived:,} of {SECONDS * EDGES // 2:,} events archived. All confirmed an erasure in {took:.1f} s.")
        print(f"The centre holds {rss_kib(centre.process.pid) >> 10} MiB, and NATS {rss_kib(fleet.nats.pid) >> 10}")
        return archived == SECONDS * EDGES // 2


if __name__ == "__main__":
    raise SystemExit(not all([a_large_campus(), many_edges()]))
