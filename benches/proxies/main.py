"""Compares Menshen with nginx and HAProxy, end to end. Exits 1 if a target is missed.

docs/performance.md has the method, and ../harness.py the set-up. It needs root, and on PATH ip, openssl, and
HTTP/3 builds of nginx, haproxy and h2load. The parts floor and growth run Cargo first.
"""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path

import delay
import growth
import report
import rig
import streams
import throughput
from report import Row

Part = Callable[[], Iterator[Row]]


def with_peers(part: Callable[[list[rig.Server]], Iterator[Row]]) -> Part:
    def run() -> Iterator[Row]:
        with rig.servers() as servers:
            yield from part(servers)

    return run


PARTS: dict[str, tuple[str, Part]] = {
    "small": ("Thousand requests", with_peers(throughput.small)),
    "large": ("MB", with_peers(throughput.large)),
    "browser": ("Thousand requests, with a browser's headers", with_peers(throughput.browser)),
    "floor": ("Against h3 and bare quinn", with_peers(throughput.floor)),
    "handshakes": ("New connections", with_peers(throughput.handshakes)),
    "latency": ("P99 under load, ms", with_peers(delay.under_load)),
    "events": ("An event's delay, µs", with_peers(delay.events)),
    "idle": ("KiB a stream", streams.idle),
    "fan-out": ("P99 of one event to every subscriber, ms", streams.fan_out),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*PARTS, "growth"], default=[*PARTS, "growth"])
    parser.add_argument("--chart", type=Path, help="draw the parts small and large here, as SVG")
    args = parser.parse_args()
    rig.require("nginx", "haproxy", "h2load", "ip", "openssl")
    # Fail now, not after minutes of measuring.
    rig.binary()
    if "fan-out" in args.only:
        rig.test_data("models")
    # Build first: Cargo may need the network, and the new namespace has none.
    if "floor" in args.only:
        rig.program("bare")
    if "growth" in args.only:
        rig.program("idle")
    rig.isolate()
    rows: dict[str, list[Row]] = {}
    for name, (title, part) in PARTS.items():
        if name in args.only:
            print(report.head(title))
            for row in part():
                print(row.line(), flush=True)
                rows.setdefault(name, []).append(row)
    if args.chart:
        args.chart.write_text(report.chart(rows.get("small", []) + rows.get("large", [])))
    if "growth" in args.only:
        print("\n| With | It costs |\n|---|---|")
        with rig.servers():
            for case, cost in growth.table():
                print(f"| {case} | {cost} |", flush=True)
    return 0 if all(row.is_met() for part in rows.values() for row in part) else 1


if __name__ == "__main__":
    raise SystemExit(main())
