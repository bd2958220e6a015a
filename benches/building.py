"""Benchmarks an import, and a search among ten million events.

docs/performance.md has the method, and harness.py the set-up. It needs two cores and 5 GB of disk.
Exits 1 if a target is missed.
"""

import json
import os
import random
import sqlite3
import ssl
import subprocess
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from statistics import median

import httpx
from harness import Node, test_data

STAFF, GATES, EVENTS, DAYS = 5000, 100, 10_000_000, 390
FILL = """
    WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n LIMIT :count)
    INSERT INTO events (
        id, captured_at, recorded_at, expires_at, trace_id, gate, zone, purpose, direction, decision, reason,
        person, attendance, late, input, as_of, model, liveness, score, threshold, peak, cached
    )
    SELECT CAST(printf('%016d', i) AS BLOB), :start + i * :step, :start + i * :step, :start + i * :step,
        printf('%032x', i), i % :gates, 'default', 'access', iif(i / :staff % 2, 'out', 'in'), 'allow', 'matched',
        (SELECT key FROM people WHERE number = 1 + i * 7919 % :staff), 1, 0, 'frames', 0, 'model', 'balanced',
        0.7, 0.5, 0, 0
    FROM n"""


def importing() -> bool:
    """The node and the command share one core. A gate on the other sends five attempts a second."""
    faces = test_data("faces")
    ids = [path.stem for folder in ("staff", "crowd") for path in sorted((faces / folder).iterdir())]
    frames = [path.read_bytes() for path in sorted((faces / "strangers").iterdir())]
    first, second, *_ = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [first])
    with Node(gates=True) as node:
        headers, roster = node.add_gate(liveness="balanced"), node.config.with_name("staff.csv")
        roster.write_text("id,name,consent\n" + "".join(f"{each},Person {each},yes\n" for each in ids))
        words = node.command("people", "import", roster, "--photos", faces, "--json")
        with roster.with_name("report").open("w+") as report:
            began = time.monotonic()
            command = subprocess.Popen(words, stdout=report)
            os.sched_setaffinity(0, [second])
            waits: list[float] = []
            shed = 0
            with httpx.Client(verify=ssl.create_default_context(cafile=node.data / "ca.pem"), trust_env=False) as gate:
                while command.poll() is None:
                    url, frame = f"https://localhost:{node.port}/v1/recognize", frames[len(waits) % len(frames)]
                    reply = gate.post(url, content=frame, headers=headers)
                    waits.append(reply.elapsed.total_seconds() * 1000)
                    shed += reply.status_code != 200
                    time.sleep(0.2)
            took = time.monotonic() - began
            report.seek(0)
            photos = json.load(report)["photos"]
    os.sched_setaffinity(0, [first, second])
    print(f"{len(ids):,} people in {took:.0f} s: {photos['added']:,} photos added, {len(photos['refused'])} refused")
    print(f"{len(waits)} attempts meanwhile: median {median(waits):.0f} ms, slowest {max(waits):.0f}, {shed} shed")
    return took < 75 and max(waits) < 800 and shed == 0


def fill(node: Node, start: datetime) -> None:
    """Writes events directly into the stopped node's store, and then rebuilds its indexes."""
    node.stop()
    with closing(sqlite3.connect(node.data / "menshen.db", isolation_level=None)) as store:
        store.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -500000")
        own = "SELECT name, sql FROM sqlite_schema WHERE type = 'index' AND tbl_name = 'events' AND sql NOT NULL"
        indexes = store.execute(own).fetchall()
        for name, _ in indexes:
            store.execute(f"DROP INDEX {name}")
        times = {"start": int(start.timestamp() * 1000), "step": DAYS * 86_400_000 // EVENTS}
        store.execute(FILL, {"count": EVENTS, "gates": GATES, "staff": STAFF, **times})
        for _, sql in indexes:
            store.execute(sql)
    with (node.data / "menshen.db").open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    node.start()


def searching() -> bool:
    """No query is repeated, and the store is first evicted from the page cache."""
    start, draw = datetime.now(UTC) - timedelta(days=DAYS), random.Random(1)
    slowest: dict[str, float] = {}
    with Node() as node:
        roster = "id,name\n" + "".join(f"p{each},Person {each}\n" for each in range(STAFF))
        node.admin.post("/v1/roster", content=roster).raise_for_status()
        fill(node, start)
        print(f"{EVENTS:,} events in {(node.data / 'menshen.db').stat().st_size / 1e9:.1f} GB")
        for case in ("A gate in one minute", "A person in one day", "Everything in one minute"):
            times, found = [], 0
            for _ in range(200):
                when = (start + timedelta(days=draw.uniform(1, DAYS))).isoformat()
                query = {"at": when}
                if "gate" in case:
                    query["gate"] = str(draw.randrange(GATES))
                elif "person" in case:
                    query = {"until": when, "person": f"p{draw.randrange(STAFF)}"}
                reply = node.admin.get("/v1/events/search", params=query).raise_for_status()
                times.append(reply.elapsed.total_seconds() * 1000)
                found += len(reply.json()["events"])
            slowest[case] = max(times)
            print(f"{case}: median {median(times):.1f} ms, slowest {max(times):.1f}; {found} events in 200 answers")
        print(f"Erasing a person: {node.admin.delete('/v1/people/p7').elapsed.total_seconds() * 1000:.0f} ms")
    return max(slowest.values()) < 100


if __name__ == "__main__":
    raise SystemExit(not all([importing(), searching()]))
