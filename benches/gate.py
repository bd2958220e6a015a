"""An offline gate on the release binary, with 20,000 made-up people and the staff photos.

docs/performance.md has the method. It needs the Python that ../shared/acceptance/peers/install.sh
brings. Exits 1 if the gate passes 150 MB.
"""

import json
import os
import re
import select
import subprocess
import time
from pathlib import Path
from statistics import median

from fleet import POPULATE, ROOT, SHARED

# isort: split
from node import BINARY, Node


def peak_mb(pid: int) -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) * 1024 / 1e6


def main() -> bool:
    staff = sorted((SHARED / "faces/staff").iterdir())[:100]
    with Node(gates=True) as node:
        node.stop()
        subprocess.run([*POPULATE, str(node.config), "20000", "3"], cwd=ROOT, check=True)
        node.start()
        for person in staff:
            node.enrol(person.name, sorted(person.iterdir())[:3])
        folder, token = node.config.parent, node.add_gate(rights=["offline"])["authorization"].split()[1]
        (folder / "gate.token").write_text(token)
        (folder / "frames").mkdir()
        words = [
            os.path.abspath(BINARY),
            "gate",
            "run",
            "--node",
            f"https://localhost:{node.address[1]}",
            "--ca",
            node.data / "ca.pem",
        ]
        words += [
            "--token-file",
            "gate.token",
            "--state-dir",
            "state",
            "--frames",
            "frames",
            "--models",
            SHARED / "models",
        ]
        began = time.monotonic()
        with subprocess.Popen(words, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, bufsize=0) as gate:
            try:
                assert gate.stdout
                while node.admin.get("/v1/gates").json()["gates"][0].get("health", {}).get("sync_age_seconds") is None:
                    assert time.monotonic() - began < 300
                    time.sleep(0.2)
                print(f"The first copy took {time.monotonic() - began:.0f} s")
                node.stop()
                time.sleep(3)
                answers = []
                for person in staff:
                    (folder / "frames" / person.name).write_bytes(max(person.iterdir()).read_bytes())
                    if select.select([gate.stdout], [], [], 1.5)[0]:
                        answers.append((person.name, json.loads(gate.stdout.readline())))
                peak = peak_mb(gate.pid)
            finally:
                gate.kill()
    admitted = [(name, it["person"]["id"]) for name, it in answers if it["decision"] == "allow"]
    waits = [it["elapsed_ms"] for _, it in answers]
    print(f"Offline: {len(admitted)} of {len(staff)} admitted, {sum(a != b for a, b in admitted)} as someone else")
    print(f"Median {median(waits):.0f} ms, slowest {max(waits)}; at most {peak:.0f} MB resident")
    return peak < 150


if __name__ == "__main__":
    raise SystemExit(not main())
