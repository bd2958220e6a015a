"""Kills a node under load 200 times, and then checks that every acknowledged write survived.

docs/endurance.md has the method, and harness.py the set-up.  usage: python benches/crashes.py [KILLS]
"""

import itertools
import random
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from threading import Event
from typing import Any

import httpx
from harness import Node, test_data

KILLS = int(sys.argv[1]) if len(sys.argv) > 1 else 200
STAFF = sorted(test_data("faces/staff").iterdir())[:20]


class Load:
    def __init__(self, node: Node) -> None:
        self.over, self.numbers = Event(), itertools.count()
        self.admin = httpx.Client(base_url=node.admin.base_url, headers=node.admin.headers, trust_env=False)
        self.gate = httpx.Client(
            base_url=f"https://127.0.0.1:{node.port}", headers=node.add_gate(), verify=False, trust_env=False
        )
        self.answers: dict[str, str] = {}
        self.people: dict[str, bool] = {}
        self.wrong: list[str] = []

    def repeat(self, job: Callable[[], None]) -> None:
        while not self.over.wait(0.002):
            with suppress(httpx.HTTPError):
                job()

    def attempt(self, purpose: str) -> None:
        """Every frame is unique. If a response is lost, the attempt is retried with the same idempotency key."""
        who, key = random.choice(STAFF), str(next(self.numbers))
        query, frame = (
            (f"card={who.name}", b"")
            if purpose == "card"
            else (f"purpose={purpose}", max(who.iterdir()).read_bytes() + key.encode())
        )
        while not self.over.wait(0.01):
            with suppress(httpx.HTTPError):
                reply = self.gate.post(f"/v1/recognize?{query}", content=frame, headers={"idempotency-key": key})
                answer = reply.raise_for_status().json()
                self.answers[answer["trace_id"]] = answer["decision"]
                self.wrong += [key] if answer["decision"] == "allow" and answer["person"]["id"] != who.name else []
                return

    def enrol_or_erase(self) -> None:
        number = next(self.numbers)
        self.admin.put(f"/v1/people/n{number}", json={"name": "N"}).raise_for_status()
        if number % 3 == 0:
            self.admin.delete(f"/v1/people/n{number}").raise_for_status()
        self.people[f"n{number}"] = number % 3 != 0


def pages(node: Node, path: str, field: str, **query: str) -> Iterator[Any]:
    while True:
        page = node.admin.get(path, params=query).raise_for_status().json()
        yield from page[field]
        if not page["next"]:
            return
        query["after"] = page["next"]


def main() -> bool:
    random.seed(1)
    with Node(gates=True, workers=2) as node, ThreadPoolExecutor(8) as threads:
        for person in STAFF:
            node.enrol(person.name, sorted(person.iterdir())[:3])
            node.admin.put(f"/v1/people/{person.name}", json={"cards": [person.name]}).raise_for_status()
        load = Load(node)
        jobs: list[Callable[[], None]] = [
            partial(load.attempt, purpose) for purpose in ("card", "card", "access", *["attendance"] * 3)
        ]
        jobs.append(load.enrol_or_erase)
        running = [threads.submit(load.repeat, job) for job in jobs]
        try:
            for kill in range(KILLS):
                time.sleep(random.uniform(0, 0.6))
                node.stop()
                if kill % 4 == 0:
                    # Kill it again during recovery.
                    with subprocess.Popen(
                        [*node.serve, node.config], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
                    ) as early:
                        time.sleep(random.uniform(0, 0.1))
                        early.kill()
                node.start()
        finally:
            load.over.set()
        [each.result() for each in running]
        while "menshen_pending_captures 0" not in node.admin.get("/metrics").text:
            time.sleep(0.5)
        time.sleep(2)
        events = pages(node, "/v1/events/search", "events", since="1d")
        final = Counter(event["trace_id"] for event in events if event["decision"] != "pending")
        people = {person["id"] for person in pages(node, "/v1/people", "people")}
        is_audit_whole = node.succeeds("audit", "verify")
    lost = sum(final[trace] != 1 for trace in load.answers)
    undone = sum((person in people) != stays for person, stays in load.people.items())
    print(f"{KILLS} kills. Answers: {dict(Counter(load.answers.values()))}, of which {lost} have not one final event")
    print(f"{len(load.people)} people added or erased, {undone} undone. Admitted as someone else: {len(load.wrong)}")
    print(f"The audit log is whole: {is_audit_whole}")
    return bool(load.answers and load.people and is_audit_whole and not (lost or undone or load.wrong))


if __name__ == "__main__":
    raise SystemExit(not main())
