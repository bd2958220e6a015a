"""The web console in Chromium, on a real node. CONSOLE_PICTURES names a folder for a picture of each view."""

import json
import os
import re
import shutil
import subprocess
import urllib.request
from pathlib import Path

import openpyxl
import pytest
from conftest import ANN, BINARY, ROOT, TEST_DATA, free_port
from playwright.sync_api import expect, sync_playwright

AXE = ROOT / "crates/console/node_modules/axe-core/axe.min.js"
MARKUP = '<img src=x onerror="document.title=1">&amp;{name}'
VIEWS = ["live", "records", "slow", "people", "person?id=ann", "add", "import", "visitor", "attendance", "try"]
VIEWS += [
    "start",
    "recognition",
    "edge",
    "fleet",
    *(f"rules?tab={tab}" for tab in ("gates", "zones", "schedules", "shifts")),
]


@pytest.fixture
def page(chromium):
    """Fails the test if a script throws, or if the page's policy has to stop anything."""
    page, faults = chromium(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda line: re.search("Security Policy|Trusted", line.text) and faults.append(line.text))
    yield page
    assert faults == []


def swipe(node, token, card):
    url = f"http://{node.admin}/v1/recognize?card={card}"
    request = urllib.request.Request(url, b"", {"authorization": f"Bearer {token}"})
    return json.load(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request))


def office(node, *flags, name="Ann Lee"):
    node.start(*flags)
    node.run("people", "add", "ann", "--name", name, "--cards", "7", "--groups", "lab")
    node.run("people", "groups", "--add", "guards")
    node.run("zones", "set", "vault", "--groups", "guards")
    zones = {"lobby": "default", "vault": "vault"}
    return {
        id: node.run("gates", "add", id, "--zone", zone, "--counts-attendance")["token"] for id, zone in zones.items()
    }


def enter(page, node):
    page.goto(node.banner["console"])
    expect(page.get_by_role("navigation").first).to_be_visible()


def visit(page, node, view):
    page.goto(f"http://{node.admin}/#/{view}")


def press(where, name):
    where.get_by_role("button", name=name, exact=True).last.click()


def fill(where, **fields):
    for label, value in fields.items():
        where.get_by_label(label.replace("_", " "), exact=True).fill(value)


def rows(page, table):
    return page.get_by_role("table", name=table, exact=True).locator("tbody tr")


def test_the_first_run_leads_from_the_link_to_a_face_that_passes(node, page):
    node.start()
    page.goto(node.banner["console"])
    expect(page.get_by_role("heading", level=1)).to_have_text("Welcome")
    assert "sign-in" not in page.url and page.evaluate("document.cookie") == ""

    page.get_by_label("Name").focus()
    for key in [*"Ann", "Tab", "Tab", "Space", "Tab", "Enter"]:
        page.keyboard.press(key)
    press(page, "Use the camera")
    expect(page.get_by_text("Looks good")).to_be_visible()
    press(page, "Take the photo")
    expect(page.get_by_text("Photos enrolled: 1.")).to_be_visible()
    page.get_by_label("Choose a photo").set_input_files(ANN[0])
    expect(page.get_by_text("Photos enrolled: 2.")).to_be_visible()
    press(page, "Continue")
    press(page, "Use the camera")
    press(page, "Try to pass")
    expect(page.locator(".verdict")).to_have_text("Allowed Ann")
    page.get_by_label("Choose a photo").set_input_files(next((TEST_DATA / "faces/strangers").rglob("*.jpg")))
    expect(page.locator(".verdict")).to_have_text("Refused")

    page.get_by_role("link", name="Watch the decisions").click()
    rows(page, "Decisions").filter(has_text="Allowed").get_by_role("button").click()
    record = page.get_by_role("dialog")
    expect(record).to_contain_text("Recognised, and the rules admit them")
    expect(record.locator("tr", has_text="Slowest")).to_have_count(1)
    page.keyboard.press("Escape")
    assert node.run("gates", "list") == []
    node.run("gates", "add", "real", "--zone", "console")
    visit(page, node, "try")
    page.get_by_label("Choose a photo").set_input_files(ANN[0])
    expect(page.get_by_role("alert")).to_contain_text("has real gates")

    press(page, "Sign out")
    expect(page.get_by_role("heading", level=1)).to_have_text("Sign in")
    page.goto(node.banner["console"])
    expect(page.get_by_role("alert")).to_contain_text("works once")


def test_the_live_feed_filters_and_misses_nothing_across_a_restart(node, page):
    gates = office(node)
    enter(page, node)
    expect(page.get_by_text("Connected")).to_be_visible()
    swipe(node, gates["lobby"], 7)
    swipe(node, gates["vault"], 7)
    expect(rows(page, "Decisions")).to_contain_text(["none of the zone's groups", "Allowed"])

    # The node is back, and decides, before the page can reach it.
    page.route("**/v1/events?*", lambda route: route.abort())
    node.stop()
    expect(page.get_by_text("Reconnecting")).to_be_visible()
    expect(page.get_by_role("alert").first).to_contain_text("cannot be reached")
    node.start()
    swipe(node, gates["lobby"], 8)
    page.unroute_all()

    expect(rows(page, "Decisions")).to_have_count(3)
    expect(rows(page, "Decisions").first).to_contain_text("The card is nobody's")
    expect(page.get_by_role("alert")).to_have_count(0)
    page.get_by_label("Zone", exact=True).select_option("vault")
    expect(rows(page, "Decisions")).to_have_count(1)
    swipe(node, gates["lobby"], 7)
    swipe(node, gates["vault"], 8)
    expect(rows(page, "Decisions").locator("td:nth-child(4)")).to_have_text(["vault", "vault"])


def test_an_import_previews_its_errors_and_then_enrols_the_rest(node, page, tmp_path):
    node.start()
    (photos := tmp_path / "photos").mkdir()
    shutil.copy(ANN[0], photos / "007.jpg")
    shutil.copy(ANN[1], photos / "010.jpg")
    (photos / "008.jpg").write_text("not a picture")
    roster = "工号,姓名,consent,valid_until\r\n007,张伟,yes,\r\n008,Bo,yes,\r\n009,Cy,yes,01/02/2030\r\n010,Di,no,\r\n"
    (tmp_path / "staff.csv").write_bytes(roster.encode("gbk"))
    enter(page, node)
    visit(page, node, "import")

    page.get_by_label("Roster", exact=True).set_input_files(tmp_path / "staff.csv")
    page.get_by_label("Folder of photos").set_input_files(photos)
    page.get_by_label("Encoding of a CSV file").select_option("gb18030")
    press(page, "Preview")
    expect(rows(page, "Rows")).to_contain_text([re.compile("009.*Rejected.*D4"), "No consent", "007", "008"])
    assert node.run("people", "list") == []

    page.get_by_label("Roster", exact=True).set_input_files(shutil.copy(tmp_path / "staff.csv", tmp_path / "b.csv"))
    expect(rows(page, "Rows")).to_have_count(0)
    press(page, "Preview")
    press(page, "Import")
    expect(page.get_by_role("heading", name="Imported")).to_be_visible()
    expect(rows(page, "Rows").first).to_contain_text("008.jpg: ")
    people = [(it["id"], it["name"], it["photos"]) for it in node.run("people", "list")]
    assert people == [("007", "张伟", 1), ("008", "Bo", 0), ("010", "Di", 0)]


def test_each_role_sees_what_it_may_do_and_no_view_is_refused(node, page):
    office(node)
    review = ["Live", "Records", "Why was it slow?", "People", "Attendance", "Gates and rules"]
    roles = [
        (["operator"], [*review, "Recognition", "Browser gate", "Edge"], ["Edit", "Erase"]),
        (["operator", "--zones", "default"], [name for name in review if "slow" not in name], ["Edit", "Erase"]),
        (["auditor"], [*review, "Recognition", "Edge"], []),
        (["enroller"], ["People", "Gates and rules"], ["Edit"]),
        (["subscriber"], ["Live"], None),
    ]
    refused = []
    page.on("response", lambda response: response.status == 403 and refused.append(response.url))
    page.goto(f"http://{node.admin}/")
    for number, (flags, menu, buttons) in enumerate(roles):
        fill(page, Token=node.run("tokens", "add", f"t{number}", "--role", *flags)["token"])
        press(page, "Sign in")
        links = page.get_by_role("navigation", name="Views").get_by_role("link")
        expect(links).to_have_text(menu)
        for link in links.all():
            link.click()
            expect(page.get_by_role("heading", level=1)).to_have_text(link.inner_text())
            expect(page.get_by_text("Loading…")).to_have_count(0)
        visit(page, node, "person?id=ann")
        expect(page.get_by_text("your role cannot see it" if buttons is None else "Could they pass?")).to_be_visible()
        expect(page.get_by_role("button", name=re.compile("^(Edit|Erase)$"))).to_have_text(buttons or [])

        visit(page, node, "live" if "Live" in menu else "people")
        expect(page.get_by_role("table").or_(page.get_by_text("Connected")).first).to_be_visible()
        node.run("tokens", "revoke", f"t{number}")
        if "Live" not in menu:
            page.get_by_role("link", name="Gates and rules").click()
        expect(page.get_by_role("heading", level=1)).to_have_text("Sign in")
    assert refused == []


def test_names_made_of_markup_stay_text_and_erasing_asks_first(node, page):
    office(node, name=MARKUP)
    swipe(node, node.run("gates", "add", MARKUP)["token"], 7)
    enter(page, node)
    for view in ("live", "records", "people", "attendance", "rules", "person?id=ann"):
        visit(page, node, view)
        expect(page.get_by_role("main")).to_contain_text(MARKUP)
        expect(page.get_by_role("main").locator("img")).to_have_count(0)

    press(page, "Erase")
    expect(page.get_by_role("dialog")).to_contain_text(f"{MARKUP} will be erased")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert len(node.run("people", "list")) == 1
    press(page, "Erase")
    press(page.get_by_role("dialog"), "Erase")
    expect(page.get_by_role("heading", name="Erased for good")).to_be_visible()
    assert node.run("people", "list") == []


def test_a_manager_sets_up_rules_a_gate_people_and_a_visitor_and_exports_attendance(node, page):
    node.start()
    for group in ("研发", "guards"):
        node.run("people", "groups", "--add", group)
    enter(page, node)
    dialog = page.get_by_role("dialog")
    for tab, add, fields in [
        ("schedules", "Add a schedule", {"Id": "week", "Hours of the week": "mon-sun 00:00-24:00"}),
        (
            "zones",
            "Add a zone",
            {"Id": "lab", "Groups": "研发，guards", "Groups with their own schedule": "guards=week"},
        ),
        ("gates", "Add a gate", {"Id": "lab/1"}),
    ]:
        visit(page, node, f"rules?tab={tab}")
        press(page, add)
        fill(dialog, **fields)
        press(dialog, "Save")
        expect(page.get_by_role("cell", name=fields["Id"], exact=True)).to_be_visible()
    token = page.locator(".secret").inner_text()
    press(page, "Edit")
    dialog.get_by_label("Zone").select_option("lab")
    dialog.get_by_label("Counts as attendance").check()
    press(dialog, "Save")
    expect(page.get_by_role("cell", name="lab", exact=True)).to_be_visible()

    for name in ("Ann", "Eve"):
        visit(page, node, "add")
        fill(page, Id="007", Name=name, Groups="guards", Cards="7")
        press(page, "Continue")
        expect(page.get_by_role("alert") if name == "Eve" else page.get_by_text("Could they pass?")).to_be_visible()
    assert swipe(node, token, 7)["person"]["name"] == "Ann"

    visit(page, node, "visitor")
    fill(page, **{"Name": "Vi", "Their host's id": "007"})
    fill(page, Until=page.evaluate("new Date(Date.now() + 2 * 864e5).toISOString().slice(0, 16)"))
    press(page, "Invite")
    page.wait_for_function("() => document.querySelector('.qr')?.naturalWidth > 0")

    visit(page, node, "attendance")
    with page.expect_download() as saving:
        press(page, "Export to Excel")
    saving.value.save_as(book := node.folder / saving.value.suggested_filename)
    assert openpyxl.load_workbook(book)["Totals"]["A2"].value == "007"

    visit(page, node, "live")
    press(page.get_by_role("table", name="Gates"), "lab/1")
    press(dialog, "Lock down")
    press(dialog.last, "Lock down")
    expect(rows(page, "Gates")).to_contain_text(["Lockdown ordered, and not confirmed"])
    assert swipe(node, token, 7)["reason"] == "lockdown"


@pytest.fixture
def centre(node):
    """A centre with one edge that has joined."""
    port, folder = free_port(), node.folder
    fleet = f'[fleet]\nnats = ["nats://127.0.0.1:{port}"]\n'
    site = '[[site]]\nhosts = ["*"]\n[[site.route]]\npath = "/v1/"\nservice = "gates"\n'
    (folder / "own").mkdir()
    (folder / "own/centre.toml").write_text(f'{fleet}role = "centre"\n{site}')
    (folder / "edge.toml").write_text(
        f'data_dir = "edge"\nadmin.address = "127.0.0.1:0"\nrecognition.models = "none"\n{fleet}role = "edge"\n'
        f'join_token_file = "join"\n{site}[[listener]]\naddress = "127.0.0.1:0"'
    )
    nats = ["nats-server", "--jetstream", "--store_dir", "nats", "--addr", "127.0.0.1", "--port", str(port)]
    processes = [subprocess.Popen(nats, cwd=folder)]
    try:
        gates = office(node, "--config", folder / "own/centre.toml")
        node.run("nodes", "add", "shanghai", "--token-file", "join")
        processes.append(subprocess.Popen([BINARY, "serve", "--config", "edge.toml"], cwd=folder))
        yield gates
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.mark.parametrize(
    ("locale", "scheme", "width"), [("en-GB", "light", 1280), ("zh-CN", "dark", 1280), ("en-GB", "dark", 375)]
)
def test_every_view_loads_fits_and_passes_the_accessibility_check(node, centre, chromium, locale, scheme, width):
    for gate, card in [("lobby", 7), ("vault", 7), ("lobby", 8)]:
        swipe(node, centre[gate], card)
    page = chromium(locale=locale, color_scheme=scheme, viewport={"width": width, "height": 800})
    page.add_init_script(path=AXE)

    def check(name):
        expect(page.locator("[aria-busy=true]")).to_have_count(0)
        expect(page.get_by_role("alert")).to_have_count(0)
        if folder := os.environ.get("CONSOLE_PICTURES"):
            page.screenshot(path=Path(folder, f"{locale}-{width}-{name}.png"), full_page=True)
        found = page.evaluate("async () => (await axe.run()).violations")
        assert [(it["id"], it["nodes"][0]["html"]) for it in found if it["impact"] in ("serious", "critical")] == [], (
            name
        )
        assert page.evaluate("document.documentElement.scrollWidth") <= width, name

    page.goto(f"http://{node.admin}/")
    expect(page.locator("form")).to_be_visible()
    check("sign-in")
    enter(page, node)
    expect(page.locator("html")).to_have_attribute("lang", locale)
    for view in VIEWS:
        page.goto("about:blank")
        visit(page, node, view)
        expect(page.locator("nav [aria-current]").first).to_be_visible()
        if view == "fleet":
            expect(page.locator("tr", has_text="shanghai").locator(".good")).to_be_visible()
        check(view)
        if view in ("records", "rules?tab=zones"):
            page.locator("[aria-haspopup]").first.click()
            expect(page.get_by_role("dialog")).to_be_visible()
            check(f"{view}-dialog")


def test_a_page_from_before_an_erasure_brings_nobody_back(page, node):
    tokens = office(node)
    enter(page, node)
    visit(page, node, "person?id=ann")
    page.get_by_role("button", name="Edit").click()
    page.get_by_label("Name").fill("Ann Li")
    page.get_by_label("Cards").fill("7, 8")
    node.run("people", "erase", "ann")

    page.get_by_role("button", name="Save", exact=True).click()

    expect(page.get_by_role("alert")).to_contain_text("changed or deleted this meanwhile")
    assert (node.run("people", "list"), swipe(node, tokens["lobby"], "7")["reason"]) == ([], "unknown_card")


def test_the_preview_shows_names_in_the_chosen_encoding_each_change_and_the_missing(page, node, tmp_path):
    office(node)
    node.run("people", "add", "bo", "--name", "Bo")
    (roster := tmp_path / "hr.csv").write_bytes("id,name,Team\nann,Ann Lee,guards\n1,山田太郎,\n".encode("shift_jis"))
    enter(page, node)
    visit(page, node, "import")
    page.get_by_label("Roster", exact=True).set_input_files(roster)
    page.get_by_label("Other headings").fill("Team=group")

    page.get_by_role("button", name="Preview").click()
    expect(page.get_by_role("alert")).to_contain_text("line 3 is not UTF-8")
    page.get_by_label("Encoding of a CSV file").select_option("shift_jis")
    page.get_by_role("button", name="Preview").click()

    expect(rows(page, "Rows")).to_contain_text(["lab → guards; lab Held back", "山田太郎"])
    expect(rows(page, "Missing from the roster")).to_contain_text(["Bo"])


def test_signing_out_clears_other_tabs_and_what_back_returns_to(node):
    office(node)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
            ignore_default_args=["--disable-back-forward-cache"],
        )
        context = browser.new_context()
        page, other = context.new_page(), context.new_page()
        enter(page, node)
        for tab in (other, page):
            visit(tab, node, "people")
            expect(tab.get_by_text("Ann Lee")).to_be_visible()
        page.goto(f"http://{node.admin}/?later#/live")

        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
        page.go_back(wait_until="commit")

        for tab in (other, page):
            expect(tab.get_by_role("heading", name="Sign in")).to_be_visible()
            expect(tab.get_by_text("Ann Lee")).to_have_count(0)
