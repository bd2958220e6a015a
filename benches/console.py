"""Times each view of the console in Chromium, with 100,000 people and ten million events.

docs/performance.md has the method, and harness.py the set-up. Exits 1 if a view takes over a second.
"""

import os
import shutil
import sqlite3
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta
from statistics import median

from harness import Node, require
from playwright.sync_api import Page, sync_playwright

PEOPLE, DAYS, GATES, ROUNDS = 100_000, 50, 50, 3
EVENTS = """
    WITH RECURSIVE days(start) AS (SELECT :start UNION ALL SELECT start + 86400 FROM days LIMIT :days),
        punches(hour, direction) AS (VALUES (9, 'in'), (18, 'out'))
    INSERT INTO events (
        id, captured_at, recorded_at, expires_at, trace_id, gate, zone, purpose, direction, decision, reason,
        person, attendance, late, input, as_of, peak, cached
    )
    SELECT CAST(printf('%08x%02x%06x', start, hour, number) AS BLOB), 1000 * (start + 3600 * hour - 1500) + 18 * number,
        1000 * start, 0, printf('%016x%08x%08x', start, hour, number), 'g' || (number % :gates), 'default', 'access',
        direction, 'allow', 'matched', key, 1, 0, 'credential', 0, 0, 0
    FROM days CROSS JOIN punches CROSS JOIN people"""
EVERYONE_INSIDE = """
    INSERT INTO passages (person, zone, at, direction, gate, is_local) SELECT key, 'default', :now, 'in', 'g0', 1 FROM people"""
# Until nothing that the user came for is still loading. A table's later pages may be.
TIME_TO_USE = """async ([view, wanted]) => {
    location.hash = '/none';
    await new Promise(done => setTimeout(done, 500));
    const began = performance.now();
    location.hash = view;
    await new Promise(done => { onhashchange = () => setTimeout(done) });
    const isReady = () => document.querySelector(`main :is(${wanted})`) && !document.querySelector('.waiting, .days[aria-busy=true]');
    do await new Promise(requestAnimationFrame); while (!isReady() && performance.now() - began < 30000);
    return document.querySelector('[role=alert]') ? Infinity : performance.now() - began;
}"""


def views() -> dict[str, str]:
    """Each view, and an element that it must show."""
    month = f"month={datetime.now(UTC).replace(day=1) - timedelta(days=1):%Y-%m}"
    tables = f"""records records?person=p99999 records?gate=g7 people people?search=Person+99999 people?group=team+7
        recognition attendance?{month} attendance?{month}&tab=totals attendance?{month}&group=team+7 rota?{month}
        leave?{month} rules audit edge"""
    others = "overview alarms visitors doors person?id=p99999 import recognition?tab=alike requests cache models keys"
    others += " slow config tokens backups webhooks"
    lists = {"live": ".feed li", "muster": ".roll li"}
    return lists | dict.fromkeys(tables.split(), "tbody tr") | dict.fromkeys(others.split(), "section, .empty")


def prepare(node: Node) -> None:
    """Writes the events directly into the stopped node's store."""
    now = datetime.now(UTC)
    node.admin.put("/v1/shifts/default", json={"hours": ["09:00-18:00"]}).raise_for_status()
    for gate in range(GATES):
        node.admin.post("/v1/gates", json={"id": f"g{gate}", "counts_attendance": True}).raise_for_status()
    for first in range(0, PEOPLE, 20_000):
        rows = (f"p{it},Person {it},team {it % 200},{it + 1}\n" for it in range(first, first + 20_000))
        node.admin.post("/v1/roster", content="id,name,group,card\n" + "".join(rows), timeout=600).raise_for_status()
    leave = (f"p{it},annual,{now.date().replace(day=1) - timedelta(days=1 + it % 27)}\n" for it in range(0, PEOPLE, 20))
    node.admin.post("/v1/leave", content="id,type,from\n" + "".join(leave), timeout=600).raise_for_status()
    node.stop()
    start = int((now.replace(hour=0, minute=0, second=0) - timedelta(days=DAYS)).timestamp())
    with closing(sqlite3.connect(node.data / "menshen.db", isolation_level=None)) as store:
        store.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -3000000")
        store.execute(EVENTS, {"start": start, "days": DAYS, "gates": GATES})
        store.execute(EVERYONE_INSIDE, {"now": int(now.timestamp() * 1000)})
        store.execute("UPDATE counting_periods SET since = 0")
    node.start()


def measure(page: Page) -> bool:
    print("| View | Median ms | Slowest |\n|---|---|---|")
    medians = []
    for view, wanted in views().items():
        times = [page.evaluate(TIME_TO_USE, [f"/{view}", wanted]) for _ in range(ROUNDS)]
        medians.append(median(times))
        print(f"| {view} | {median(times):.0f} | {max(times):.0f} |", flush=True)
    return bool(max(medians) <= 1000)


def main() -> bool:
    require("chromium")
    os.environ["TZ"] = "UTC"
    with Node(gates=True) as node:
        prepare(node)
        with sync_playwright() as playwright:
            flags = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
            page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags).new_page()
            page.goto(f"{node.admin.base_url}{node.admin.post('/v1/session/links').json()['path']}")
            page.wait_for_url("**/#/overview")
            return measure(page)


if __name__ == "__main__":
    sys.exit(not main())
