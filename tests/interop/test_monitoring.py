"""A real Prometheus runs the dashboard and the alerts, and OpenTelemetry's own receiver takes traces.

Needs prometheus, promtool and otel-tui, which is the Collector with a screen, on the PATH.
"""

import fcntl
import json
import os
import pty
import re
import select
import socket
import struct
import subprocess
import termios
import threading
import time
import urllib.error
import urllib.parse
import urllib.request
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from conftest import BINARY, ROOT, TEST_DATA, free_port, require_test_data

OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def fetch(url, data=None, **headers):
    try:
        return OPENER.open(urllib.request.Request(url, data, headers), timeout=30).read()
    except urllib.error.HTTPError as refusal:
        return refusal.read()


def eventually(look):
    deadline = time.monotonic() + 90
    while True:
        try:
            return look()
        except (AssertionError, OSError, ValueError):
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)


class Events(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write(b'data: {"choices": [{"delta": {"content": "a few more words"}}]}\n\ndata: [DONE]\n\n')

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture
def spawn():
    processes = []
    yield lambda *command, **how: processes.append(subprocess.Popen(command, **how)) or processes[-1]
    for process in processes:
        process.kill()
        process.wait()


@pytest.fixture
def start(tmp_path, spawn):
    origin = ThreadingHTTPServer(("127.0.0.1", 0), Events)
    threading.Thread(target=origin.serve_forever, daemon=True).start()

    def node(top="", routes=""):
        config = tmp_path / "menshen.toml"
        config.write_text(f"""
            admin.address = "127.0.0.1:0"
            recognition.models = "{TEST_DATA / "models"}"
            {top}
            listener = [{{ address = "127.0.0.1:0", tls = false }}, {{ address = "127.0.0.1:0" }}]
            [[site]]
            hosts = ["*"]
            [[site.route]]
            path = "/"
            origins = ["http://127.0.0.1:{origin.server_port}"]
            rate_limit = {{ per_second = 1000 }}
            {routes}
        """)
        process = spawn(BINARY, "serve", "--json", "--config", config, stdout=subprocess.PIPE)
        banner = json.loads(process.stdout.readline())
        return SimpleNamespace(url=f"http://{banner['listeners'][0]['address']}", admin=banner["admin"])

    yield node
    origin.shutdown()


def test_the_alert_rules_are_valid_and_fire_when_they_should():
    subprocess.run(["promtool", "check", "rules", ROOT / "deploy/alerts.yml"], check=True)
    subprocess.run(["promtool", "test", "rules", ROOT / "tests/interop/alerts_test.yml"], check=True)


def test_every_panel_and_alert_finds_its_series_on_a_real_node(start, spawn, tmp_path):
    require_test_data()
    node = start(
        top='uplink = [{ name = "wire", source = "127.0.0.1" }]',
        routes="""
            uplinks = ["wire"]
            health_check = "/"
            llm = true
            resume = "1s"
            [[site.route]]
            path = "/v1/"
            service = "gates"
        """,
    )
    owner = f"Bearer {(tmp_path / 'data/admin.token').read_text().strip()}"
    gate = json.loads(fetch(f"http://{node.admin}/v1/gates", b'{"id": "a"}', Authorization=owner))
    as_gate = {"Authorization": f"Bearer {gate['token']}", "Date": formatdate(usegmt=True)}
    # Sent while the models load and after, it is answered with a fallback and then a decision.
    photo = next((TEST_DATA / "faces/staff/00061").iterdir()).read_bytes()

    job = {"job_name": "menshen", "scrape_interval": "500ms", "static_configs": [{"targets": [node.admin]}]}
    (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    address = f"127.0.0.1:{free_port()}"
    spawn(
        "prometheus",
        "--config.file=prometheus.yml",
        f"--web.listen-address={address}",
        "--storage.tsdb.path=series",
        cwd=tmp_path,
    )

    dashboard = json.loads((ROOT / "deploy/grafana-dashboard.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", [])]
    queries = [re.sub(r"\$\w+", ".*", query.replace("$__rate_interval", "1m")) for query in queries]
    alerts = (ROOT / "deploy/alerts.yml").read_text().replace('decision="fallback"', 'decision=~".+"')
    # The tests of a fleet read its series.
    queries += set(re.findall(r"menshen_(?!fleet)\w+(?:\{.*?\})?", alerts))
    assert len(queries) > 40

    def all_have_data():
        fetch(f"{node.url}/events")
        fetch(f"{node.url}/chat/completions", b'{"model": "m", "stream": true}')
        fetch(f"{node.url}/v1/recognize", photo, **as_gate)
        for query in queries:
            answer = json.loads(fetch(f"http://{address}/api/v1/query?query={urllib.parse.quote(query)}"))
            assert answer["status"] == "success" and answer["data"]["result"], (query, answer)

    eventually(all_have_data)
    subprocess.run(["promtool", "check", "metrics"], input=fetch(f"http://{node.admin}/metrics"), check=True)


def test_a_collector_shows_an_exported_trace_with_its_stages(start, spawn, tmp_path):
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 70, 260, 0, 0))
    port = free_port()
    spawn(
        *("otel-tui", "--host", "127.0.0.1", "--http", str(port), "--grpc", str(free_port())),
        "--disable-internal-metrics",
        env={**os.environ, "TERM": "xterm", "AUTH_TOKEN": "s3cret"},
        stdin=terminal,
        stdout=terminal,
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY),
    )
    eventually(lambda: socket.create_connection(("127.0.0.1", port)).close())
    (tmp_path / "otlp.token").write_text("\ufeffs3cret\r\n")
    node = start(f'telemetry.otlp = {{ url = "http://127.0.0.1:{port}", token_file = "otlp.token" }}')
    trace_id = "4bf92f3577b34da6a3ce929d0e0e4736"
    fetch(f"{node.url}/events", traceparent=f"00-{trace_id}-00f067aa0ba902b7-01")
    shown = bytearray()

    def shows(*words):
        while select.select([screen], [], [], 0.2)[0]:
            shown.extend(os.read(screen, 1 << 16))
        text = re.sub(r"\x1b(\[[0-9;?]*\w|\(B)", "", shown.decode(errors="replace"))
        assert all(word in text for word in words), text[-6000:]

    eventually(lambda: shows("menshen"))
    os.write(screen, b"\r")
    eventually(lambda: shows(trace_id, "origin_connect", "origin_wait"))
    assert 'dropped_total{output="otlp"} 0' in fetch(f"http://{node.admin}/metrics").decode()
