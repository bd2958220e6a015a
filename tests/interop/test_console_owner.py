"""An owner's work in the console, and signing in through OpenID Connect with the certified `oidc-provider`."""

import json
import re
import subprocess

from conftest import BINARY, ROOT, free_port
from console import (
    GATES_SITE,
    api,
    choose,
    confirm,
    enter,
    expect_error,
    fetch,
    fill,
    items,
    office,
    press,
    rows,
    saved,
    swipe,
    tile,
    visit,
)
from doors import SECRET, wait_for_port
from playwright.sync_api import expect


def test_tokens_backups_webhooks_and_the_audit_log(node, tab):
    webhook = f"[[webhook]]\nname = 'payroll'\nurl = 'http://127.0.0.1:{free_port()}/'\nsecret = '{SECRET}'\n"
    swipe(node, office(node, GATES_SITE + webhook)["lobby"], 7)
    enter(tab, node)
    dialog = tab.get_by_role("dialog")
    expect(tile(tab, "Events waiting for webhooks")).to_have_text("1")
    visit(tab, node, "webhooks")
    expect(rows(tab, "Webhooks")).to_contain_text(["payrollFailing1"])

    visit(tab, node, "tokens")
    press(tab, "Add a token")
    fill(dialog, Holder="night shift")
    choose(dialog, "Only these zones", "vault")
    press(dialog, "Save")
    bearer = f"Bearer {tab.locator('.secret').inner_text()}"
    assert fetch(f"http://{node.admin}/v1/alarms", authorization=bearer)[0] == 200
    expect(dialog.get_by_label("Holder")).to_have_count(0)
    press(dialog, "Close")
    expect(rows(tab, "Tokens")).to_contain_text(["night shiftGuardvault"])
    confirm(tab, tab, "Revoke")
    expect(rows(tab, "Tokens")).to_have_count(0)
    assert fetch(f"http://{node.admin}/v1/alarms", authorization=bearer)[0] == 401

    visit(tab, node, "backups")
    press(tab, "Set a schedule")
    fill(dialog, Backups_to_keep="")
    press(dialog, "Save")
    expect_error(dialog, "Backups to keep", "needed")
    fill(dialog, Backups_to_keep="3")
    press(dialog, "Save")
    expect(tile(tab, "The next")).to_contain_text("03:00:00")
    press(tab, "Back up now")
    expect(rows(tab, "Kept backups")).to_have_count(1)
    restore = [BINARY, "restore", saved(tab, "Download"), "--key", "data/master.key", "--data-dir", "restored"]
    subprocess.run(restore, cwd=node.folder, check=True)

    visit(tab, node, "audit")
    expect(rows(tab, "Audit log")).to_contain_text(["Backups · exported", "Backups · scheduled", "Token · revoked"])
    press(tab, "Verify the log")
    press(dialog, "Verify")
    expect(dialog).to_contain_text(re.compile(r"All \d+ entries are intact"))


def with_provider(node, start, tab, roles):
    """Returns a function that signs someone in."""
    port, node.admin = free_port(), f"127.0.0.1:{free_port()}"
    start("node", ROOT / "tests/interop/oidc-provider.mjs", str(port), f"http://{node.admin}/")
    oidc = f"""
        [oidc]
        issuer = "http://127.0.0.1:{port}"
        client_id = "menshen"
        client_secret = "a secret: of +theirs"
        {roles}
    """
    office(node, GATES_SITE + oidc)
    wait_for_port(port)

    def sign_in(login):
        tab.context.clear_cookies()
        tab.goto(f"http://{node.admin}/")
        press(tab, "Sign in with your organisation")
        tab.locator("[name=login]").fill(login)
        tab.locator("[name=password]").fill("any")
        press(tab, "Sign-in")
        press(tab, "Continue")

    return sign_in


def test_an_email_address_gives_a_role_only_if_the_provider_has_verified_it(node, start, tab):
    roles = ", ".join(f"{{ group = '{it}@example.com', role = 'auditor' }}" for it in ("eve", "gus"))
    sign_in = with_provider(node, start, tab, f"groups_claim = 'email'\nrole = [{roles}]")

    sign_in("eve")
    expect(tab.get_by_role("alert")).to_contain_text("it has not verified your email address")
    sign_in("gus")
    expect(tab.get_by_role("complementary")).to_contain_text("gus@example.com Auditor")


def test_a_providers_groups_give_roles_and_someone_in_none_stays_out(node, start, tab):
    roles = "role = [{ group = 'admins', role = 'owner' }, { group = 'security', role = 'guard', zones = ['vault'] }]"
    sign_in, answers = with_provider(node, start, tab, roles), []
    tab.on("request", lambda request: "?code=" in request.url and answers.append(request.url))

    sign_in("busy")
    expect(tab.get_by_role("alert")).to_contain_text("it left out your groups as too many")
    sign_in("eve")
    expect(tab.get_by_role("alert")).to_contain_text(
        'none of your groups has a role here; the provider\'s claim groups lists ["staff"]'
    )
    sign_in("root")
    expect(tab.get_by_role("complementary")).to_contain_text("root@example.com Owner")
    sign_in("gus")
    expect(items(tab, "Doors")).to_have_text([re.compile("^vault")])

    gus, root = api(node, "GET tokens")["tokens"]
    assert (gus["role"], gus["zones"], root["role"]) == ("guard", ["vault"], "owner")
    assert gus["id"] in [it["by"] for it in api(node, "GET audit")["entries"]]
    api(node, f"DELETE tokens/{gus['id']}")
    expect(tab.get_by_role("heading", level=1)).to_have_text("Sign in")
    tab.goto(answers[-1])
    expect(tab.get_by_role("alert")).to_contain_text("did not begin in this tab")
    proof = json.dumps({"oidc": {"code": re.search("code=([^&]+)", answers[-1])[1], "verifier": "a" * 64}}).encode()
    assert fetch(f"http://{node.admin}/v1/session", proof, origin=f"http://{node.admin}")[0] == 502
