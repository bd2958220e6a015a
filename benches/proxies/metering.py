"""Checks, under full load on two workers, that the metered requests and bytes equal h2load's own count."""

import json
import subprocess

from rig import Node, Server, h2load
from throughput import cases

REQUESTS = {("1k", "cached"): 100_000, ("1m", "cached"): 500, ("1k", "proxied"): 2000, ("1m", "proxied"): 200}


def agrees_with_client() -> bool:
    with Node(workers=2) as node:
        server = Server.of("Menshen", node)
        runs = [
            h2load(f"-n{REQUESTS[case.size, case.kind]}", *case.arguments(server)) for case in cases("1k") + cases("1m")
        ]
        total = json.loads(subprocess.check_output(node.command("usage", "--json", "--since=1h")))["total"]
    theirs, ours = tuple(map(sum, zip(*runs))), (total["requests"], total["bytes_out"])
    print(f"\nRequests and bytes, by h2load: {theirs}; by the meter: {ours}")
    return ours == theirs
