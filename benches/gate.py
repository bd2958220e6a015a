"""Benchmarks an offline gate with 20,000 synthetic people and the staff photos.

docs/performance.md has the method, and harness.py the set-up. Exits 1 if the gate passes 150 MB.
"""

import json
import select
import subprocess
import time
from statistics import median

from harness import Node, binary, peak_rss_bytes, populate, test_data


def main() -> bool:
    staff = sorted(test_data("faces/staff").iterdir())[:100]
    with Node(gates=True) as node:
        node.stop()
        populate(node.config, 20_000)
        node.start()
        for person in staff:
            node.enrol(person.name, sorted(person.iterdir())[:3])
        folder, token = node.folder, node.add_gate(rights=["offline"])["authorization"].split()[1]
        (folder / "gate.token").write_text(token)
        (folder / "frames").mkdir()
        words = [binary(), "gate", "run", f"--node=https://localhost:{node.port}", f"--ca={node.data / 'ca.pem'}"]
        words += ["--token-file=gate.token", "--state-dir=state", "--frames=frames", f"--models={test_data('models')}"]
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
                peak = peak_rss_bytes(gate.pid) / 1e6
            finally:
                gate.kill()
    admitted = [(name, it["person"]["id"]) for name, it in answers if it["decision"] == "allow"]
    waits = [it["elapsed_ms"] for _, it in answers]
    print(f"Offline: {len(admitted)} of {len(staff)} admitted, {sum(a != b for a, b in admitted)} as someone else")
    print(f"Median {median(waits):.0f} ms, slowest {max(waits)}; at most {peak:.0f} MB resident")
    return peak < 150


if __name__ == "__main__":
    raise SystemExit(not main())
