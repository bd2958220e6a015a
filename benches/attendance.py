"""Benchmarks exporting and closing a month's attendance for 5,000 people.

docs/performance.md has the method, and harness.py the set-up.
Exits 1 if an export takes over 5 s, or the node over 200 MiB.
"""

import os
import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime, timedelta

from harness import Node, peak_rss_bytes

STAFF, DAYS = 5000, 90
SHIFTS: dict[str, dict[str, object]] = {
    "default": {"hours": ["mon-fri 09:00-18:00"], "breaks": ["12:00-13:00"]},
    "flex": {"hours": ["mon-fri 07:00-20:00"], "core": ["10:00-16:00"], "daily_minutes": 480},
    "split": {"hours": ["mon-fri 09:00-12:00, 13:00-18:00"]},
}
# Four punches on each weekday, each up to a quarter of an hour from its time.
FILL = """
    WITH RECURSIVE days(start) AS (SELECT :start UNION ALL SELECT start + 86400 FROM days LIMIT :days),
        punches(hour, direction) AS (VALUES (9, 'in'), (12, 'out'), (13, 'in'), (18, 'out'))
    INSERT INTO events (
        id, captured_at, recorded_at, expires_at, trace_id, gate, zone, purpose, direction, decision, reason,
        person, attendance, late, input, as_of, peak, cached
    )
    SELECT CAST(printf('%010d%02d%04d', start, hour, number) AS BLOB), 1000 * (start + 3600 * hour + random() % 900),
        1000 * start, 0, printf('%016x%08x%08x', start, hour, number), 'lobby', 'default', 'access', direction,
        'allow', 'matched', key, 1, 0, 'credential', 0, 0, 0
    FROM days CROSS JOIN punches CROSS JOIN people WHERE strftime('%w', start, 'unixepoch') NOT IN ('0', '6')"""


def prepare(node: Node, first: date) -> None:
    """Writes the punches directly into the stopped node's store."""
    for name, shift in SHIFTS.items():
        node.admin.put(f"/v1/shifts/{name}", json=shift).raise_for_status()
    node.admin.post("/v1/gates", json={"id": "lobby", "counts_attendance": True}).raise_for_status()
    rows = (f"p{each},Person {each},team {each % 50},{list(SHIFTS)[each % 3]}\n" for each in range(STAFF))
    node.admin.post("/v1/roster", content="id,name,group,shift\n" + "".join(rows), timeout=300).raise_for_status()
    leave = (f"p{each},annual,{first + timedelta(days=each % 28)}\n" for each in range(STAFF))
    node.admin.post("/v1/leave", content="id,type,from\n" + "".join(leave), timeout=300).raise_for_status()
    node.stop()
    start = datetime.now(UTC).replace(hour=0, minute=0, second=0) - timedelta(days=DAYS)
    with closing(sqlite3.connect(node.data / "menshen.db", isolation_level=None)) as store:
        store.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -500000")
        store.execute(FILL, {"start": int(start.timestamp()), "days": DAYS})
    node.start()


def export(node: Node, month: str, state: str) -> bool:
    """Each export runs on a freshly started node, with its store evicted from the page cache."""
    fits = True
    for kind in ("xlsx", "csv"):
        node.stop()
        with (node.data / "menshen.db").open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        node.start()
        reply = node.admin.get("/v1/attendance", params={"month": month, "format": kind}, timeout=300)
        seconds, peak = reply.raise_for_status().elapsed.total_seconds(), peak_rss_bytes(node.process.pid) >> 20
        print(f"{state}, as {kind}: {seconds:.1f} s, {peak} MiB at most, {len(reply.content):,} bytes")
        fits &= seconds < 5 and peak < 200
    return fits


def main() -> bool:
    os.environ["TZ"] = "UTC"
    first = (datetime.now(UTC).date().replace(day=1) - timedelta(days=1)).replace(day=1)
    month = f"{first:%Y-%m}"
    with Node() as node:
        prepare(node, first)
        while_open = export(node, month, "Open")
        closed = node.admin.post(f"/v1/months/{month}/close", json={}, timeout=300).raise_for_status()
        print(f"Closing: {closed.elapsed.total_seconds():.1f} s")
        return export(node, month, "Closed") and while_open


if __name__ == "__main__":
    raise SystemExit(not main())
