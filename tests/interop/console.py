"""What the console's tests share: a node with doors and sites, and ways to work a page as its user does."""

import json
import re
import sqlite3
import ssl
import subprocess
import threading
import urllib.error
import urllib.request
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from conftest import BINARY, eventually, free_port, stay_silent_for
from playwright.sync_api import expect

LAST_MONTH = (datetime.now(UTC).date().replace(day=1) - timedelta(days=1)).replace(day=1)
GATES_SITE = '[[site]]\nhosts = ["*"]\n[[site.route]]\npath = "/v1/"\nservice = "gates"\n'


def fetch(url, body=None, method=None, **headers):
    """Returns the status and the body."""
    trusting = urllib.request.HTTPSHandler(context=ssl._create_unverified_context())
    try:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), trusting)
        reply = opener.open(urllib.request.Request(url, body, headers, method=method))
    except urllib.error.HTTPError as refusal:
        reply = refusal
    with reply:
        return reply.status, reply.read()


def api(node, request, body=None):
    method, path = request.split()
    token = (node.folder / "data/admin.token").read_text().strip()
    body = body if isinstance(body, bytes | None) else json.dumps(body).encode()
    status, reply = fetch(f"http://{node.admin}/v1/{path}", body, method, authorization=f"Bearer {token}")
    assert status < 300, reply
    return json.loads(reply or "null")


def swipe(node, token, card):
    return json.loads(fetch(f"http://{node.admin}/v1/recognize?card={card}", b"", authorization=f"Bearer {token}")[1])


def serve(node, config):
    (node.folder / "menshen.toml").write_text(f"listener = [{{ address = '127.0.0.1:{free_port()}' }}]\n{config}")
    node.env["TZ"] = "UTC"
    node.serve("--config", "menshen.toml")


def office(node, config=GATES_SITE, name="Ann Lee"):
    """Ann has the card 7, which opens the gate "lobby" and not "vault". Returns their tokens."""
    serve(node, config)
    api(node, "PUT people/ann", {"name": name, "cards": ["7"], "groups": ["lab"]})
    api(node, "PUT groups/guards")
    api(node, "PUT zones/vault", {"groups": ["guards"]})
    gates = [{"id": "lobby", "zone": "default"}, {"id": "vault", "zone": "vault"}]
    return {gate["id"]: api(node, "POST gates", gate | {"counts_attendance": True})["token"] for gate in gates}


def store(node):
    return closing(sqlite3.connect(node.folder / "data/menshen.db", isolation_level=None, timeout=30))


def work_last_month(node, times):
    """Everyone is due from 09:00 to 18:00 on weekdays. `times(person, day)` gives the minutes of their punches, where
    people are numbered from 1 as they were added."""
    api(node, "PUT shifts/default", {"hours": ["mon-fri 09:00-18:00"]})
    midnight = datetime.combine(LAST_MONTH, datetime.min.time(), UTC)
    insert = """
        INSERT INTO events (
            id, captured_at, recorded_at, expires_at, trace_id, gate, zone, purpose, direction, decision, reason,
            person, attendance, late, input, credential, as_of, peak, cached
        ) VALUES (randomblob(16), :at, :at, 0, lower(hex(randomblob(16))), 'lobby', 'default', 'access', :direction,
            'allow', 'matched', :key, 1, 0, 'credential', 'card', 0, 0, 0)"""
    days = [midnight + timedelta(days=count) for count in range(31)]
    with store(node) as sql:
        sql.execute("BEGIN IMMEDIATE")
        sql.execute("UPDATE counting_periods SET since = 0")
        for number, key in sql.execute("SELECT number, key FROM people").fetchall():
            for place, day in enumerate(it for it in days if it.month == LAST_MONTH.month and it.weekday() < 5):
                for minute, direction in zip(times(number, place), ["in", "out"], strict=False):
                    sql.execute(
                        insert, {"at": int(day.timestamp() + 60 * minute) * 1000, "direction": direction, "key": key}
                    )
        sql.execute("COMMIT")


def workday(place):
    days = (LAST_MONTH + timedelta(days=count) for count in range(28))
    return str([day for day in days if day.weekday() < 5][place])


class Origin(BaseHTTPRequestHandler):
    def do_GET(self):
        stay_silent_for(0.9 * self.path.startswith("/slow"))
        self.answer(b"a page", "text/plain")

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        events = [
            {"choices": [{"delta": {"content": "Hi"}}]},
            {"choices": [], "usage": {"prompt_tokens": 700, "completion_tokens": 200}},
        ]
        text = "".join(f"data: {json.dumps(it | {'object': 'chat.completion.chunk'})}\n\n" for it in events)
        self.answer(f"{text}data: [DONE]\n\n".encode(), "text/event-stream")

    def answer(self, body, kind):
        self.send_response_only(200)
        for header in [("content-type", kind), ("content-length", len(body)), ("cache-control", "max-age=600")]:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)


@contextmanager
def sites():
    """Yields the config of a shop, whose /down/ has a dead origin, and of an LLM API."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Origin) as origin:
        threading.Thread(target=origin.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{origin.server_port}"
        yield f"""
[[site]]
hosts = ["shop.example"]
[[site.route]]
path = "/"
origins = ["{url}"]
cache = true
[[site.route]]
path = "/down/"
origins = ["http://127.0.0.1:{free_port()}"]
[[site]]
hosts = ["ai.example"]
[[site.route]]
path = "/"
origins = ["{url}"]
llm = true
managed_keys = true
request_headers.set.authorization = "Bearer sk-of-the-provider"
"""
        origin.shutdown()


def shop(node, path):
    return fetch(node.url + path, host="shop.example")[0]


def chat(node, key, model="large"):
    body = json.dumps({"model": model, "stream": True, "messages": [{"role": "user", "content": "Hello"}]}).encode()
    headers = {"host": "ai.example", "authorization": f"Bearer {key}", "content-type": "application/json"}
    return fetch(f"{node.url}/v1/chat/completions", body, **headers)[0]


def fleet(start):
    """Starts NATS, and returns a config's lines for it without the role."""
    port = free_port()
    start("nats-server", "--jetstream", "--store_dir", "nats", "--addr", "127.0.0.1", "--port", str(port))
    return f'[fleet]\nnats = ["nats://127.0.0.1:{port}"]\n'


def join_edge(node, start, lines):
    """Returns the edge's process and its banner."""
    node.run("nodes", "add", "shanghai", "--token-file", "join")
    (node.folder / "edge.toml").write_text(
        f'data_dir = "edge"\nadmin.address = "127.0.0.1:0"\nrecognition.models = "none"\n{lines}role = "edge"\n'
        f'join_token_file = "join"\n{GATES_SITE}[[listener]]\naddress = "127.0.0.1:0"'
    )
    edge = start(BINARY, "serve", "--json", "--config", "edge.toml", stdout=subprocess.PIPE)
    banner = json.loads(edge.stdout.readline())
    eventually(lambda: api(node, "GET nodes")["nodes"][0]["state"] == "current")
    return edge, banner


def enter(page, node, role=None, *zones):
    """Signs in as the owner, or with a new token of that role, whose id is the role."""
    if role:
        token = api(node, "POST tokens", {"id": role, "role": role, "zones": zones})["token"]
        page.goto(f"http://{node.admin}/")
        fill(page, Token=token)
        press(page, "Sign in")
    else:
        page.goto(node.banner["console"])
    page.wait_for_url(re.compile("#/.+"))


def visit(page, node, view):
    page.goto(f"http://{node.admin}/#/{view}")


def press(where, name):
    where.get_by_role("button", name=name, exact=True).last.click()


def fill(where, **fields):
    for label, value in fields.items():
        where.get_by_label(label.replace("_", " "), exact=True).last.fill(value)


def choose(where, label, typed, option=None):
    where.get_by_role("combobox", name=label, exact=True).last.fill(typed)
    where.get_by_role("listbox").get_by_role("option", name=option or typed).first.click()


def confirm(page, where, name):
    press(where, name)
    press(page.get_by_role("dialog").last, name)


def rows(page, table):
    return page.get_by_role("table", name=table, exact=True).locator("tbody tr")


def items(page, name):
    return page.get_by_role("list", name=name, exact=True).get_by_role("listitem")


def tile(page, name):
    return page.locator("dl > div", has=page.get_by_text(name, exact=True)).locator("dd")


def expect_error(where, label, text):
    """Beside that field."""
    expect(where.get_by_label(label, exact=True).last).to_have_accessible_description(re.compile(text))


def saved(page, name):
    """Presses a button, and returns the file that it saves."""
    with page.expect_download() as saving:
        press(page, name)
    return saving.value.path()
