"""Compares Menshen with nginx and HAProxy, end to end. Exits 1 if a target is missed.

docs/performance.md has the method, and ../harness.py the set-up. It needs root, and on PATH ip, openssl, and
HTTP/3 builds of nginx, haproxy and h2load. The part cost needs valgrind. The parts second-client, floor and growth
run Cargo first, unless CLIENT, BARE and IDLE name the built programs.
"""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path

import cost
import delay
import files
import growth
import loss
import metering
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
    "files": ("Thousand requests for 1 KiB, or MB of 1 MiB", files.static),
    "browser": ("Thousand requests, with a browser's headers", with_peers(throughput.browser)),
    "second-client": ("The same, from the second client", with_peers(throughput.second_client)),
    "floor": ("Thousand requests or MB, against bare crates", with_peers(throughput.floor)),
    "handshakes": ("New connections", with_peers(throughput.handshakes)),
    "latency": ("P99 under load, ms", with_peers(delay.under_load)),
    "loss": ("Seconds for 3 MiB over HTTP/3", with_peers(loss.transfers)),
    "events": ("An event's delay, µs", with_peers(delay.events)),
    "idle": ("KiB a stream", streams.idle),
    "fan-out": ("P99 of one event to every subscriber, ms", streams.fan_out),
}
# These measure Menshen alone, and print tables of their own.
OTHER_PARTS = ["cost", "metering", "growth"]
PROGRAMS = {"second-client": "client", "floor": "bare", "growth": "idle"}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*PARTS, *OTHER_PARTS], default=[*PARTS, *OTHER_PARTS])
    parser.add_argument("--growth", nargs="+", choices=growth.CASES, default=growth.CASES, help="that part's cases")
    parser.add_argument("--write-budget", action="store_true", help="make the part cost's figures its budget")
    parser.add_argument("--chart", type=Path, help="draw the parts small and large here, as SVG")
    args = parser.parse_args()
    rig.require("nginx", "haproxy", "h2load", "ip", "openssl")
    # Fail now, not after minutes of measuring.
    rig.binary()
    if "fan-out" in args.only:
        rig.test_data("models")
    if "cost" in args.only:
        rig.require("valgrind", "callgrind_control")
    # Build first: Cargo may need the network, and the new namespace has none.
    for name in PROGRAMS.keys() & args.only:
        rig.program(PROGRAMS[name])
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
    met = [row.is_met() for part in rows.values() for row in part]
    with rig.origin():
        if "cost" in args.only:
            met.append(cost.is_within_budget(args.write_budget))
        if "metering" in args.only:
            met.append(metering.agrees_with_client())
        if "growth" in args.only:
            print("\n| With | It costs |\n|---|---|")
            for name in args.growth:
                for case, figures in growth.CASES[name]():
                    print(f"| {case} | {figures} |", flush=True)
    return 0 if all(met) else 1


if __name__ == "__main__":
    raise SystemExit(main())
