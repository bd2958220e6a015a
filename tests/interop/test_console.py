"""What every user of the console meets: the first run, roles, forms, pickers, stale data and signing out."""

import re

from conftest import ANN, TEST_DATA
from console import api, choose, confirm, enter, expect_error, fill, items, office, press, rows, swipe, tile, visit
from playwright.sync_api import expect

MARKUP = '<img src=x onerror="document.title=1">&amp;{name}'


def test_the_first_run_leads_from_the_link_to_a_face_that_passes_and_survives_a_reload(node, tab):
    node.start()
    tab.goto(node.banner["console"])
    expect(tab.get_by_role("heading", level=1)).to_have_text("Welcome")
    assert "sign-in" not in tab.url and tab.evaluate("document.cookie") == ""

    tab.get_by_label("Name").focus()
    for key in [*"Ann", "Tab", "Tab", "Space", "Tab", "Enter"]:
        tab.keyboard.press(key)
    expect(tab.get_by_text("Photos enrolled: 0.")).to_be_visible()
    tab.reload()
    press(tab, "Use the camera")
    expect(tab.get_by_text("Looks good")).to_be_visible()
    press(tab, "Take the photo")
    expect(tab.get_by_text("Photos enrolled: 1.")).to_be_visible()
    stranger = next((TEST_DATA / "faces/strangers").rglob("*.jpg"))
    (broken := node.folder / "broken.jpg").write_text("no picture")
    tab.get_by_label("Choose a photo").set_input_files([broken, stranger, ANN[0]])
    expect(items(tab, "Photos")).to_contain_text(["broken.jpg Not enrolled", "Not enrolled", "1.jpg Enrolled"])
    press(tab, "Continue")
    press(tab, "Use the camera")
    press(tab, "Try to pass")
    expect(tab.locator(".verdict")).to_have_text("Allowed Ann")
    tab.get_by_label("Choose a photo").set_input_files(stranger)
    expect(tab.locator(".verdict")).to_have_text("Refused")

    tab.get_by_role("link", name="Watch the decisions").click()
    items(tab, "Decisions").filter(has_text="Allowed").get_by_role("button").click()
    expect(tab.get_by_role("dialog").locator("tr", has_text="Slowest")).to_have_count(1)
    tab.keyboard.press("Escape")
    assert node.run("gates", "list") == []
    node.run("gates", "add", "real", "--zone", "console")
    visit(tab, node, "try?zone=console")
    tab.get_by_label("Choose a photo").set_input_files(ANN[0])
    expect(tab.get_by_role("alert")).to_contain_text("has real gates")

    press(tab, "Sign out")
    expect(tab.get_by_role("heading", level=1)).to_have_text("Sign in")
    tab.goto(node.banner["console"])
    expect(tab.get_by_role("alert")).to_contain_text("works once")


def test_each_role_has_its_home_and_is_offered_nothing_that_is_refused(node, tab):
    office(node)
    roles = [
        (["operator"], "Overview", ["Edit", "Erase"]),
        (["operator", "default"], "Live", ["Edit", "Erase"]),
        (["auditor"], "Overview", []),
        (["enroller"], "People", ["Edit"]),
        (["guard", "default"], "Live", []),
        (["subscriber"], "Live", None),
    ]
    refused = []
    tab.on("response", lambda response: response.status == 403 and refused.append(response.url))
    for role, home, buttons in roles:
        enter(tab, node, *role)
        expect(tab.get_by_role("heading", level=1)).to_have_text(home)
        for link in tab.get_by_role("navigation", name="Views", exact=True).get_by_role("link").all():
            link.click()
            expect(tab.get_by_role("heading", level=1)).to_have_text(link.inner_text())
            expect(tab.get_by_text("Loading…")).to_have_count(0)
        if role[0] == "operator":
            visit(tab, node, "rules?tab=zones")
            expect(rows(tab, "Zones").first).to_be_visible()
            expect(tab.get_by_role("button", name="Add a zone")).to_have_count(len(role) % 2)
        visit(tab, node, "person?id=ann")
        expect(tab.get_by_text("your role cannot see it" if buttons is None else "Could they pass?")).to_be_visible()
        expect(tab.get_by_role("button", name=re.compile("^(Edit|Erase)$"))).to_have_text(buttons or [])

        api(node, f"DELETE tokens/{role[0]}")
        tab.evaluate("document.querySelector('[aria-label=Refresh]')?.click()")
        expect(tab.get_by_role("heading", level=1)).to_have_text("Sign in")
    assert refused == []


def test_names_made_of_markup_stay_text_and_erasing_asks_first(node, tab):
    office(node, name=MARKUP)
    swipe(node, node.run("gates", "add", MARKUP)["token"], 7)
    enter(tab, node)
    for view in ("live", "records", "people", "muster", "doors", "audit", "rules", "person?id=ann"):
        visit(tab, node, view)
        expect(tab.get_by_role("main")).to_contain_text(MARKUP)
        expect(tab.get_by_role("main").locator("img")).to_have_count(0)

    press(tab, "Erase")
    expect(tab.get_by_role("dialog")).to_contain_text(f"{MARKUP} will be erased")
    tab.keyboard.press("Enter")
    expect(tab.get_by_role("dialog")).to_have_count(0)
    assert len(node.run("people", "list")) == 1
    confirm(tab, tab, "Erase")
    expect(tab.get_by_role("heading", name="Erased for good")).to_be_visible()
    assert node.run("people", "list") == []


def test_errors_stand_beside_their_fields_in_the_users_language_and_names_are_picked(node, tab):
    office(node)
    enter(tab, node)
    visit(tab, node, "add")
    fill(tab, Id=" ", Name="Bo", Cards="111 222", Valid_until="30/06/2099")
    tab.get_by_role("combobox", name="Groups").fill("gua")
    tab.get_by_label("Name").focus()
    press(tab, "Continue")
    for label, error in [("Id", "needed"), ("Cards", "no card"), ("Valid until", "Write it"), ("Groups", "Choose")]:
        expect_error(tab, label, error)
    expect(tab.get_by_label("Id", exact=True)).to_be_focused()

    fill(tab, Id="bo", Cards="7", Valid_until="2099/6/30")
    choose(tab, "Groups", "GUARDS", "guards")
    press(tab, "中文")
    press(tab, "继续")
    expect_error(tab, "卡", '这张卡属于 "ann"')
    press(tab, "English")
    fill(tab, Cards="068,55881; 9")
    press(tab, "Continue")
    expect(tile(tab, "Status")).to_have_text("Active")
    bo = api(node, "GET people/bo")
    assert (bo["groups"], len(bo["cards"]), bo["valid_until"]) == (["guards"], 2, "2099-06-30")

    press(tab, "Could they pass?")
    press(tab, "Check")
    expect(tab.locator(".verdict")).to_have_text("Allowed")
    fill(tab, Time="2100-01-01T09:00")
    expect(tab.locator(".verdict")).to_have_count(0)
    press(tab, "Check")
    expect(tab.locator(".verdict")).to_contain_text("Their access has ended")
    api(node, "PUT people/bo", {"valid_until": "2020-01-01"})
    visit(tab, node, "people")
    expect(rows(tab, "People")).to_contain_text(["Active", "Access ended"])


def test_rules_and_a_gate_are_set_up_and_its_token_is_shown_once(node, tab):
    office(node)
    enter(tab, node)
    dialog = tab.get_by_role("dialog")
    visit(tab, node, "rules?tab=schedules")
    press(tab, "Add a schedule")
    fill(dialog, Id="week", Hours_of_the_week="someday")
    press(dialog, "Save")
    expect_error(dialog, "Hours of the week", "someday")
    fill(dialog, Hours_of_the_week="mon-sun 00:00-24:00")
    press(dialog, "Save")
    expect(rows(tab, "Schedules")).to_contain_text(["week"])
    visit(tab, node, "rules?tab=zones")
    press(tab, "Add a zone")
    fill(dialog, **{"Id": "lab", "Anti-passback, in minutes": "5"})
    fill(dialog, **{"Anti-passback, in minutes": ""})
    choose(dialog, "Groups", "lab")
    choose(dialog, "Schedule", "we", "week")
    choose(dialog, "Campus", "Default", "default")
    press(dialog, "Save")
    expect(rows(tab, "Zones").filter(has_text="week")).to_contain_text(re.compile("^lablabweek.*default"))
    visit(tab, node, "rules?tab=gates")
    press(tab, "Add a gate")
    fill(dialog, Id="lab/1")
    choose(dialog, "Zone", "lab")
    press(dialog, "Save")
    assert swipe(node, tab.locator(".secret").inner_text(), 7)["decision"] == "allow"
    press(dialog, "Close")
    expect(tab.locator(".secret")).to_have_count(0)

    visit(tab, node, "records")
    choose(tab, "Person", "ann lee", "Ann Lee")
    expect(rows(tab, "Records")).to_contain_text(["lab/1"])


def test_search_keeps_its_focus_and_back_returns_to_the_same_page_and_order(node, tab):
    office(node)
    api(node, "POST roster", ("id,name\n" + "".join(f"p{it},Person {it}\n" for it in range(60))).encode())
    enter(tab, node)
    visit(tab, node, "people")
    expect(rows(tab, "People")).to_have_count(25)
    tab.keyboard.press("/")
    tab.keyboard.type("pers")
    tab.wait_for_url("**search=pers")
    tab.keyboard.type("on")
    tab.wait_for_url("**search=person")
    expect(tab.get_by_text("1–25 of 60")).to_be_visible()
    for name in ("Name", "Name", "Next"):
        press(tab, name)
    tab.get_by_role("link", name="Person 34").click()
    expect(tab.get_by_role("heading", name="Person 34")).to_be_visible()
    tab.evaluate("history.back()")
    expect(rows(tab, "People").first).to_contain_text("Person 34")

    api(node, "PUT people/new", {"name": "Person 99"})
    tab.get_by_role("searchbox").press("Enter")
    expect(tab.get_by_text("26–50 of 61")).to_be_visible()


def test_a_node_that_is_down_makes_data_stale_and_a_failed_sign_out_says_so(node, tab):
    office(node)
    enter(tab, node)
    visit(tab, node, "people")
    expect(rows(tab, "People")).to_have_count(1)
    node.stop()
    press(tab, "Refresh")
    expect(tab.get_by_role("alert")).to_contain_text(re.compile("cannot be reached.*as it was at"))
    expect(rows(tab, "People")).to_have_count(1)
    press(tab, "Export everyone to Excel")
    press(tab, "Sign out")
    expect(tab.get_by_text("You are still signed in")).to_be_visible()
    expect(tab.get_by_text("cannot be reached")).to_have_count(2)

    node.serve("--config", "menshen.toml")
    expect(tab.get_by_text("cannot be reached")).to_have_count(0)


def test_a_form_from_before_an_erasure_changes_nobody_who_has_the_id_since(node, tab):
    tokens = office(node)
    enter(tab, node)
    visit(tab, node, "person?id=ann")
    press(tab, "Edit")
    fill(tab, Cards="7; 8")
    node.run("people", "erase", "ann")
    api(node, "PUT people/ann", {"name": "Another Ann"})
    tab.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    expect(tab.locator("h2", has_text="Another Ann")).to_have_count(1)

    press(tab, "Save")

    expect(tab.get_by_role("alert")).to_contain_text("changed or deleted this meanwhile")
    assert swipe(node, tokens["lobby"], 7)["reason"] == "unknown_card"


def test_signing_out_clears_other_tabs_and_what_back_returns_to(node, tab):
    office(node)
    other = tab.context.new_page()
    enter(tab, node)
    for page in (other, tab):
        visit(page, node, "people")
        expect(page.get_by_text("Ann Lee")).to_be_visible()
    tab.goto(f"http://{node.admin}/?later#/live")

    press(tab, "Sign out")
    expect(tab.get_by_role("heading", name="Sign in")).to_be_visible()
    tab.go_back(wait_until="commit")

    for page in (other, tab):
        expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
        expect(page.get_by_text("Ann Lee")).to_have_count(0)
