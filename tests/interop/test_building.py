"""The admin API against its own OpenAPI document, and its workbooks in another reader."""

import datetime
import io
import json
import subprocess
import urllib.error
import urllib.request
import zipfile

import jsonschema
import openapi_spec_validator
import openpyxl
import pytest
from conftest import BINARY


class Api:
    """Checks each JSON body, either way, against the document."""

    def __init__(self, address, token):
        self.base, self.token = f"http://{address}", token
        self.document = json.loads(self.send("GET", "/v1/openapi.json")[2])

    def send(self, method, path, body=None):
        request = urllib.request.Request(
            self.base + path, body, {"authorization": f"Bearer {self.token}"}, method=method
        )
        try:
            reply = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
        except urllib.error.HTTPError as refusal:
            reply = refusal
        with reply:
            return reply.status, reply.headers["content-type"], reply.read()

    def check(self, value, content):
        jsonschema.validate(value, {**content["schema"], "components": self.document["components"]})

    def call(self, method, route, body=None, id="", query=""):
        operation = self.document["paths"][f"/v1/{route}"][method.lower()]
        if isinstance(body, dict):
            self.check(body, operation["requestBody"]["content"]["application/json"])
            body = json.dumps(body).encode()
        status, kind, reply = self.send(method, f"/v1/{route.format(id=id)}?{query}", body)
        described = operation["responses"][str(status) if status < 400 else "default"]
        content = described["content"][kind.partition(";")[0]]
        if kind == "application/zip":
            assert zipfile.ZipFile(io.BytesIO(reply)).namelist()
        elif kind.startswith("text/csv"):
            assert "," in reply.decode()
        else:
            self.check(json.loads(reply), content)
        return status


@pytest.fixture
def api(tmp_path):
    (tmp_path / "models").mkdir()
    flags = ["--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0", "--models", "models"]
    with subprocess.Popen([BINARY, "serve", "--json", *flags], cwd=tmp_path, stdout=subprocess.PIPE) as process:
        try:
            address = json.loads(process.stdout.readline())["admin"]
            yield Api(address, (tmp_path / "data/admin.token").read_text().strip())
        finally:
            process.kill()


def test_the_document_is_valid_and_the_node_keeps_to_it(api):
    openapi_spec_validator.validate(api.document)
    tomorrow = str(datetime.datetime.now(datetime.UTC).date() + datetime.timedelta(days=2))
    for method, route, body in [
        ("PUT", "calendars/{id}", {"holidays": ["2026-10-01..2026-10-07"], "workdays": ["2026-10-10"]}),
        ("PUT", "schedules/{id}", {"hours": ["mon-fri 08:00-19:00"], "calendar": None}),
        ("PUT", "shifts/{id}", {"hours": ["09:00-18:00"]}),
        ("PUT", "people/{id}", {"name": "Ann", "groups": ["guards"]}),
        ("PUT", "zones/{id}", {"schedule": "a", "group_schedules": {"guards": "always"}}),
        ("PUT", "people/{id}", {"name": "Ann", "consent": True, "cards": ["1"], "shift": "a", "valid_until": None}),
        ("POST", "gates", {"id": "a", "region": {"x": 0, "y": 0, "width": 1, "height": 1}}),
        ("POST", "tokens", {"id": "a", "role": "auditor"}),
        ("POST", "visitors", {"name": "Vi", "host": "a", "valid_until": tomorrow}),
        ("POST", "people/{id}/codes", {}),
        ("POST", "people/{id}/corrections", {"date": "2026-01-05", "first_in": "09:00", "note": "forgot"}),
        ("POST", "roster", b"id,name\nb,Bo\n,Nobody"),
        ("POST", "tickets", None),
        ("POST", "keys", {"name": "a"}),
        ("POST", "explain", {"url": "https://localhost/"}),
        ("POST", "purge", {"tag": "a"}),
    ]:
        assert api.call(method, route, body, "a") < 300, route
    queries = {"/v1/people/{id}/access": "gate=a", "/v1/attendance": "month=2026-01"}
    for path, item in api.document["paths"].items():
        if "get" in item and path not in ("/v1/events", "/v1/roster"):
            status = api.call("GET", path.removeprefix("/v1/"), id="a", query=queries.get(path, ""))
            refusals = {"/v1/attempts/{id}": 400, "/v1/attempts/{id}/image": 400, "/v1/traces/{id}": 400}
            refusals |= {"/v1/backups/{id}": 404, "/v1/imports/{id}": 404, "/v1/events/{id}/face": 404}
            refusals |= {f"/v1/{name}": 409 for name in ("nodes", "changes", "rollout")}
            assert status == refusals.get(path, 200), path
    assert api.call("DELETE", "people/{id}", id="a") == 200


def test_a_workbook_keeps_text_as_text_and_times_as_times(api):
    api.call("PUT", "people/{id}", {"name": '=HYPERLINK("x")'}, "007")
    correction = {"date": "2026-01-05", "first_in": "09:00", "last_out": "18:00", "note": "+1"}
    api.call("POST", "people/{id}/corrections", correction, "007")

    book = openpyxl.load_workbook(io.BytesIO(api.send("GET", "/v1/attendance?month=2026-01&format=xlsx")[2]))

    day = {head.value: cell for head, cell in zip(*book["Days"].rows, strict=True)}
    assert [(day[name].value, day[name].data_type) for name in ("id", "name", "correction")] == [
        ("007", "s"),
        ('=HYPERLINK("x")', "s"),
        ("+1", "s"),
    ]
    assert day["last_out"].value.isoformat() == "2026-01-05T18:00:00"
    assert book["Totals"]["N2"].value == 540


def test_a_formula_that_was_never_worked_out_is_no_blank(api):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in (["id", "name", "valid until"], ["a", "A", "=TODAY()+90"]):
        book.active.append(row)
    book.save(file)

    [row] = json.loads(api.send("POST", "/v1/roster", file.getvalue())[2])["rows"]

    assert (row["outcome"], row["cell"]) == ("rejected", "C2") and "no saved result" in row["problem"]
