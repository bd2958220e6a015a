"""The examples for curl, Python, Rust and a phone's browser, on a real node."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ANN, BINARY, ROOT, TEST_DATA
from playwright.sync_api import expect

EXAMPLES = ROOT / "examples"


@pytest.fixture
def site(node):
    node.start("--config", EXAMPLES / "phone.toml")
    node.run("zones", "set", "default", "--liveness", "off")
    node.run("people", "add", "ann", "--name", "<b>Ann</b>", "--cards", "7", "--consent", ANN[0], ANN[2])
    node.run("gates", "add", "lobby", "--rights", "events", "--token-file", "gate.token")
    return node


@pytest.mark.parametrize("client", [[EXAMPLES / "client.sh"], [sys.executable, EXAMPLES / "client.py"]])
def test_a_client_gets_a_decision_and_follows_its_event(site, client):
    words, options = [*client, site.url, "data/ca.pem", "gate.token"], {"cwd": site.folder, "env": site.env}
    answer = json.loads(subprocess.check_output([*words, ANN[1]], **options))
    assert answer["decision"] == "allow"

    with subprocess.Popen(["timeout", "20", *words], stdout=subprocess.PIPE, **options) as following:
        assert any(answer["trace_id"].encode() in line for line in following.stdout)
        following.terminate()


def test_the_library_examples_admit(site):
    config = f'nodes = ["{site.url}"]\nca = "data/ca.pem"\ntoken_file = "gate.token"\ndeadline_ms = 9000\n'
    (site.folder / "gate.toml").write_text(f'{config}models = "{TEST_DATA}/models"')
    built = Path(BINARY).parent / "examples"

    said = subprocess.check_output([built / "turnstile", "gate.toml"], input=b"7\n8\n", cwd=site.folder)
    assert said.decode().splitlines() == ['Unlock for "<b>Ann</b>"', "Stay locked: unknown_card"]
    said = subprocess.check_output([built / "photo", "gate.toml", ANN[1]], cwd=site.folder)
    assert json.loads(said)["decision"] == "allow"


def test_a_phone_clocks_in_at_a_door_and_sees_its_own_event(site, page):
    token = site.run("phones", "add", "ann", "--needs-door-code")["token"]
    page.goto(f"{site.url}/phone#token={token}")
    page.get_by_text("I have arrived").click()
    expect(page.get_by_role("status")).to_contain_text("scan the code")

    page.goto("about:blank")
    page.goto(site.run("gates", "code", "lobby", "--prefix", f"{site.url}/phone#door=")["code"])
    page.get_by_text("I have arrived").click()

    expect(page.get_by_role("status")).to_have_text("Thank you, <b>Ann</b>.")
    expect(page.get_by_role("listitem")).to_contain_text("in: allow")
    assert site.run("events")[0]["attendance"]
