"""Counts a request's user-space instructions and heap allocations with callgrind, against budget.json.

Each figure is the difference between a run of 2N requests and one of N, on as many connections, which leaves
out the handshakes. Only the worker and the recorder count: the other threads work by the clock.
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from rig import Node, Server, load
from throughput import Case, cases

BUDGET = Path(__file__).with_name("budget.json")
TOLERANCE = 0.05
# So that a budget of no allocations allows for a buffer that grows now and then.
SLACK = 0.1
REQUESTS = 960
# Enough to fill the ring of recent traces, so that the cost of eviction counts too.
WARM_UP = 4200
# Longer than the recorder sleeps.
RECORDER_SECONDS = 0.25
CALLGRIND = [
    "valgrind",
    "-q",
    "--tool=callgrind",
    "--separate-threads=yes",
    "--separate-recs=1",
    "--compress-strings=no",
]
# In both patterns, nested calls count once.
ALLOCATOR = re.compile(r"^_?mi_\w*alloc|^(malloc|calloc|realloc|posix_memalign|aligned_alloc)$")
INSIDE_ALLOCATOR = re.compile(rf"^_?mi_|{ALLOCATOR.pattern}")
# Metering's entry points on the request path, and its recorder thread.
METERING = re.compile(
    r"meter::request_meter::RequestMeter::(start|set_site|meter_request_body|on_response|on_data)$"
    r"|meter::origin::(meter_body|\w+::record_poll)$"
    r"|drop_in_place<menshen_proxy::meter::request_meter::RequestMeter>$"
    r"|exchange::request_context::RequestContext::(start|lap)$"
    r"|diagnostics::service::Telemetry::run_recorder$"
)


def read(profile: Path) -> Counter[str]:
    """One thread's instructions, the part of them spent in calls into metering, and its allocations."""
    counts: Counter[str] = Counter()
    caller = callee = ""
    lines = iter(profile.read_text().splitlines())
    for line in lines:
        kind, _, value = line.partition("=")
        if line.startswith("totals:"):
            counts["instructions"] = int(line.split()[1])
        elif kind == "fn":
            caller = value
        elif kind == "cfn":
            callee = value
        elif kind == "calls":
            cost = next(lines).split()[1:]
            if cost and METERING.search(callee) and not METERING.search(caller):
                counts["metering"] += int(cost[0])
            if ALLOCATOR.search(callee) and not INSIDE_ALLOCATOR.search(caller):
                counts["allocations"] += int(value.split()[0])
    return counts


def count(server: Server, folder: Path, case: Case, requests: int) -> Counter[str]:
    """Makes the requests, and returns the counts since the last call."""
    load(f"-n{requests}", *case.arguments(server))
    time.sleep(RECORDER_SECONDS)
    subprocess.run(["callgrind_control", "--dump", str(server.pid)], capture_output=True, check=True)
    threads = []
    for profile in folder.glob("profile.*"):
        threads.append(read(profile))
        profile.unlink()
    worker, *others = sorted(threads, key=lambda counts: -counts["instructions"])
    return sum((counts for counts in others if counts["metering"]), worker)


def per_request(server: Server, folder: Path, case: Case) -> dict[str, float]:
    # The first requests of a kind fill pools and tables.
    count(server, folder, case, REQUESTS // 3)
    short, long = (count(server, folder, case, requests) for requests in (REQUESTS, 2 * REQUESTS))
    if not long["metering"] or not long["allocations"]:
        sys.exit("the meter's or the allocator's functions were not found by name; is the binary stripped?")
    return {name: (long[name] - short[name]) / REQUESTS for name in ("instructions", "allocations", "metering")}


def is_within_budget(rewrite: bool) -> bool:
    budget: dict[str, dict[str, float]] = {} if rewrite else json.loads(BUDGET.read_text())
    rows, is_within = cases("1k") + cases("1k", as_browser=True), True
    print("\n| A request | Instructions | Budget | Allocations | Budget | Metering's instructions | It adds |")
    print(f"{'|---' * 7}|")
    with tempfile.TemporaryDirectory() as folder:
        node = Node()
        node.serve = [*CALLGRIND, f"--callgrind-out-file={folder}/profile", *node.serve]
        with node:
            server = Server.of("Menshen", node)
            load(f"-n{WARM_UP}", *rows[1].arguments(server))
            for case in rows:
                spent, cells = per_request(server, Path(folder), case), [case.full_name()]
                for name, digits in (("instructions", None), ("allocations", 1)):
                    figure = round(spent[name], digits)
                    if rewrite:
                        budget.setdefault(case.full_name(), {})[name] = figure
                    allowed = budget[case.full_name()][name]
                    fits = figure <= max(allowed * (1 + TOLERANCE), allowed + SLACK)
                    cells += [f"{figure:,}" if fits else f"**{figure:,}**", f"{allowed:,}"]
                    is_within &= fits
                share = spent["metering"] / (spent["instructions"] - spent["metering"])
                print(f"| {' | '.join(cells)} | {spent['metering']:,.0f} | {share:.1%} |", flush=True)
    if rewrite:
        BUDGET.write_text(json.dumps(budget, indent=2) + "\n")
    return is_within
