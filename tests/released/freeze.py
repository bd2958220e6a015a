"""Makes this release's VERSION.zip and VERSION-gate.zip, once: `python tests/released/freeze.py BINARY`.

Then add the version to `RELEASES` in tests/e2e/promises/stored.rs.
"""

import datetime
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

HERE = Path(__file__).resolve().parent
BINARY = Path(sys.argv[1]).resolve()
POPULATE = shlex.split(os.environ.get("POPULATE", "cargo bench -q -p benches --bench populate --"))
CONFIG = """workers = 1
admin.address = "127.0.0.1:0"
listener = [{ address = "127.0.0.1:0" }]
site = [{ hosts = ["*"], route = [{ path = "/v1/", service = "gates" }] }]
telemetry.usage_retention = "30000d"

[recognition]
models = "none"
time_zone = "Asia/Shanghai"
access_deadline = "60s"
event_retention = "30000d"
audit_retention = "30000d"
visitor_log_retention = "30000d"
"""
TODAY = datetime.datetime.now(datetime.timezone(datetime.timedelta(hours=8))).date()
DAY = datetime.timedelta(days=1)
CLOSED = f"{TODAY - 2 * DAY:%Y-%m}"
CHANGES = f"""calendars set default --holidays 2027-02-05..2027-02-12 --workdays 2027-02-20
schedules set office --hours 'mon-fri 07:30-20:00'
shifts set default --hours 09:00-18:00 --grace-minutes 5
people add 00123 --name 张伟 --cards 7 --groups 研发
people add bob --name Bob --cards 8 --groups guards
zones set lab --groups 研发,guards --schedule office --group-schedules guards=always --anti-passback-minutes 60
gates add lab --zone lab --direction in --rights offline,events
people set bob --status blocked
people add gone --name Gone --cards 9
attendance correct 00123 {TODAY - 2 * DAY} --in 09:00 --out 18:00 --note Forgot
campuses set north --time-zone Europe/Berlin
people set 00123 --pin 4711
shifts set night --hours 22:00-06:00 --rota '4 on, 4 off' --rota-start {TODAY}
people set 00123 --shift night --from {TODAY - 90 * DAY} --until {TODAY - 80 * DAY} --confirm
leave add 00123 {TODAY + 10 * DAY} {TODAY + 20 * DAY} --type annual
rota set 00123 {TODAY + 30 * DAY} night
attendance close {CLOSED} --force
keys create search --models 'gpt-*' --budget 5M/day"""
SPAN = f"--since {TODAY - DAY} --until {TODAY + DAY}"
LOOKS = ["people list", "people show 00123", "people show p0", "people receipts gone", "gates list", "zones list"]
LOOKS += ["schedules list", "calendars list", "shifts list", f"events {SPAN}"]
LOOKS += [f"attendance --person 00123 --from {TODAY - 2 * DAY} --to {TODAY - 2 * DAY}"]
AHEAD = f"--from {TODAY} --to {TODAY + 90 * DAY}"
LOOKS += ["campuses list", "people history 00123", f"leave list {AHEAD}", f"rota list --person 00123 {AHEAD}"]
LOOKS += ["attendance months", f"attendance --month {CLOSED}", "keys list", f"visitors log {SPAN}"]
# A hash of all fields, and text for people.
MAY_CHANGE = {"version", "notices"}
GATE_CHANGES = """zones set default --max-stale-seconds 2000000000
people add ann --name Ann --cards 7
people add bob --name Bob --cards 8
people set bob --status blocked
people add 0012 --name Narrow --cards 12"""
GATE_CONFIG = """ca = "data/ca.pem"
token_file = "gate.token"
state_dir = "state"
models = "none"
deadline_ms = 1500
"""


@contextmanager
def serving(folder: Path) -> Iterator[Callable]:
    """Gives a way to run commands, a gate's too, which lasts after the node has stopped."""
    words = [BINARY, "serve", "--json", "--config", "menshen.toml"]
    with subprocess.Popen(words, cwd=folder, stdout=subprocess.PIPE) as node:

        def run(line: str):
            at_gate = ["--node", f"https://{banner['listeners'][0]['address']}"]
            where = at_gate if line.startswith("gate ") else ["--admin", banner["admin"]]
            printed = subprocess.check_output([BINARY, *shlex.split(line), "--json", *where], cwd=folder)
            return json.loads(printed, object_hook=lambda it: {key: it[key] for key in it if key not in MAY_CHANGE})

        try:
            banner = json.loads(node.stdout.readline())
            yield run
        finally:
            node.terminate()


def fill_node(folder: Path) -> None:
    (folder / "data").mkdir()
    subprocess.run([*POPULATE, folder / "menshen.toml", "3", "2"], cwd=HERE, check=True)
    with serving(folder) as run:
        for line in CHANGES.splitlines():
            run(line)
        token = run("gates add lobby --counts-attendance")["token"]
        (folder / "gate.token").write_text(token)
        shutil.copy(folder / "data/ca.pem", folder)
        for card in (7, 8, 9, 10):
            run(f"gate --ca ca.pem --token-file gate.token --card {card}")
        run("people erase gone")
        visitor = run(f"visitors add --name 李娜 --host 00123 --zones lab --valid-until {TODAY + DAY}T18:00")
        run(f"visitors end {visitor['id']}")
        time.sleep(4)
        shown = {line: run(line) for line in LOOKS}
        usage = f"usage --by gate {SPAN}"
        shown[usage] = {"total": {"requests": run(usage)["total"]["requests"]}}
        run("backup backup")
    (folder / "shown.json").write_text(json.dumps({"gate": token, "commands": shown}))


def fill_gate(folder: Path) -> None:
    """A gate with a copy and two events in its outbox, and its node."""
    (folder / "gate.toml").write_text(GATE_CONFIG)
    with serving(folder) as run:
        for line in GATE_CHANGES.splitlines():
            run(line)
        (folder / "gate.token").write_text(run("gates add door --rights offline --counts-attendance")["token"])
        run("gate sync --config gate.toml")
    for card in (7, 8):
        assert run(f"gate --config gate.toml --card {card}")["offline"]


version = subprocess.check_output([BINARY, "--version"], text=True).split()[1]
for name, fill in ((version, fill_node), (f"{version}-gate", fill_gate)):
    # A release's fixture never changes.
    if not (HERE / f"{name}.zip").exists():
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "menshen.toml").write_text(CONFIG)
            fill(Path(folder))
            shutil.make_archive(str(HERE / name), "zip", folder)
