"""Makes this release's VERSION.zip, once: `python tests/released/freeze.py BINARY`.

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
"""
TODAY = datetime.datetime.now(datetime.timezone(datetime.timedelta(hours=8))).date()
DAY = datetime.timedelta(days=1)
CHANGES = f"""calendars set default --holidays 2027-02-05..2027-02-12 --workdays 2027-02-20
schedules set office --hours 'mon-fri 07:30-20:00'
shifts set default --hours 09:00-18:00 --grace-minutes 5
zones set lab --groups 研发,guards --schedule office --group-schedules guards=always --anti-passback-minutes 60
gates add lab --zone lab --direction in --rights offline,events
people add 00123 --name 张伟 --cards 7 --groups 研发
people add bob --name Bob --cards 8
people set bob --status blocked
people add gone --name Gone --cards 9
attendance correct 00123 {TODAY - 2 * DAY} --in 09:00 --out 18:00 --note Forgot"""
SPAN = f"--since {TODAY - DAY} --until {TODAY + DAY}"
LOOKS = ["people list", "people show 00123", "people show p0", "people receipts gone", "gates list", "zones list"]
LOOKS += ["schedules list", "calendars list", "shifts list", f"events {SPAN}"]
LOOKS += [f"attendance --person 00123 --from {TODAY - 2 * DAY} --to {TODAY - 2 * DAY}"]


def fill(folder: Path, banner: dict) -> None:
    def run(line: str):
        words = [
            BINARY,
            *shlex.split(line),
            "--json",
            *([] if line.startswith("gate ") else ["--admin", banner["admin"]]),
        ]
        return json.loads(subprocess.check_output(words, cwd=folder))

    for line in CHANGES.splitlines():
        run(line)
    token = run("gates add lobby --counts-attendance")["token"]
    (folder / "gate.token").write_text(token)
    shutil.copy(folder / "data/ca.pem", folder)
    for card in (7, 8, 9, 10):
        run(
            f"gate --node https://{banner['listeners'][0]['address']} --ca ca.pem --token-file gate.token --card {card}"
        )
    run("people erase gone")
    time.sleep(4)
    shown = {line: run(line) for line in LOOKS}
    usage = f"usage --by gate {SPAN}"
    shown[usage] = {"total": {"requests": run(usage)["total"]["requests"]}}
    run("backup backup")
    (folder / "shown.json").write_text(json.dumps({"gate": token, "commands": shown}))


with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    (folder / "menshen.toml").write_text(CONFIG)
    (folder / "data").mkdir()
    subprocess.run([*POPULATE, folder / "menshen.toml", "3", "2"], cwd=HERE, check=True)
    words = [BINARY, "serve", "--json", "--config", "menshen.toml"]
    with subprocess.Popen(words, cwd=folder, stdout=subprocess.PIPE) as node:
        try:
            fill(folder, json.loads(node.stdout.readline()))
        finally:
            node.terminate()
    version = subprocess.check_output([BINARY, "--version"], text=True).split()[1]
    assert not (HERE / f"{version}.zip").exists(), "a release's fixture never changes"
    shutil.make_archive(str(HERE / version), "zip", folder)
