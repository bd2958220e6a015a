"""A guard's work in the console."""

import os
import re
from datetime import UTC, datetime, timedelta

import cv2
from conftest import eventually
from console import choose, confirm, enter, fill, items, office, press, rows, saved, store, swipe, tile, visit
from doors import CLIP, RELAY, Gate, ffmpeg, start_node
from playwright.sync_api import expect


def test_live_opens_on_the_last_decisions_and_misses_nothing_across_a_restart(node, tab):
    gates = office(node)
    swipe(node, gates["lobby"], 7)
    with store(node) as sql:
        sql.execute("UPDATE events SET captured_at = captured_at - 3 * 3600000")
    enter(tab, node, "guard")
    expect(items(tab, "Decisions")).to_contain_text(["Allowed"])
    press(tab, "Pause")
    expect(tab.get_by_text("Paused")).to_be_visible()
    expect(tab.get_by_text("Connected")).to_have_count(0)
    swipe(node, gates["vault"], 7)
    press(tab, "Resume")
    expect(items(tab, "Decisions")).to_contain_text(["none of the zone's groups", "Allowed"])

    # The node is back, and decides, before the page can reach it.
    tab.route("**/v1/events?*", lambda route: route.abort())
    node.stop()
    expect(tab.get_by_text("Reconnecting")).to_be_visible()
    node.serve("--config", "menshen.toml")
    swipe(node, gates["lobby"], 8)
    tab.unroute("**/v1/events?*")
    expect(items(tab, "Decisions")).to_contain_text(["The card is nobody's", "vault", "Allowed"])
    expect(tab.get_by_role("alert")).to_have_count(0)

    choose(tab, "Zone", "vault")
    expect(items(tab, "Decisions")).to_have_count(1)
    with store(node) as sql:
        columns = "captured_at, recorded_at, expires_at, trace_id, gate, zone, purpose, decision, reason, attendance"
        columns += ", late, input, as_of, peak, cached"
        copies = "WITH RECURSIVE copies(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copies LIMIT 1100)"
        sql.execute(
            f"{copies} INSERT INTO events (id, {columns}) SELECT randomblob(16), {columns} FROM copies, events WHERE gate = 'vault'"
        )
    tab.reload()
    expect(items(tab, "Decisions")).to_have_count(100)


def test_a_clip_at_the_webcam_passes_with_liveness_and_live_shows_the_face_only_where_allowed(node, tab, chromium):
    start_node(node, with_face=True)
    ffmpeg("-i", CLIP, "-q:v", 2, node.folder / "camera.mjpeg")
    desk = chromium()
    enter(desk, node)
    enter(tab, node, "guard")
    visit(desk, node, "try")
    press(desk, "Use the camera")
    press(desk, "Try to pass")
    expect(desk.locator(".verdict")).to_have_text("Allowed Ann Lee")
    expect(items(tab, "Decisions").first).to_contain_text("Ann Lee")
    expect(tab.get_by_role("main").locator("img")).to_have_count(0)

    visit(desk, node, "rules?tab=zones")
    press(desk, "Edit")
    desk.get_by_label("Show guards the enrolled face").check()
    press(desk, "Save")
    expect(desk.get_by_role("dialog")).to_have_count(0)
    press(tab, "Refresh")

    expect(tab.get_by_role("img", name="The enrolled face of Ann Lee").first).to_be_visible()
    tab.wait_for_function("() => document.querySelector('img.face').naturalWidth > 100")


def test_a_forced_door_is_an_alarm_to_acknowledge_and_a_lockdown_is_confirmed_by_its_gate(node, start, tab):
    start_node(node)
    os.mkfifo(node.folder / "contact")
    contact = os.open(node.folder / "contact", os.O_RDWR)
    os.write(contact, b"closed\n")
    gate = Gate(node, start, f"readers = ['-']\ndoor_contact = ['cat', 'contact']\n{RELAY}").run()
    node.run("gates", "add", "unplugged")
    enter(tab, node, "guard")
    expect(items(tab, "Doors")).to_contain_text(["doorClosed", "unpluggedNo reports"])

    os.write(contact, b"open\n")
    expect(items(tab, "Doors").first).to_contain_text("The door was forced")
    expect(items(tab, "Decisions").first).to_contain_text("Alarm")
    expect(tab).to_have_title("(1) Live · Menshen")
    tab.get_by_role("link", name="Alarms 1").click()
    press(items(tab, "Open alarms"), "Acknowledge")
    expect(tab.get_by_text("No alarm is waiting")).to_be_visible()
    tab.get_by_role("link", name="All alarms").click()
    expect(rows(tab, "All alarms")).to_contain_text(["The door was forceddoorguard"])

    os.write(contact, b"closed\n")
    visit(tab, node, "doors")
    confirm(tab, tab, "Lock down the zone")
    expect(items(tab, "default")).to_contain_text(["unpluggedLockdown ordered, and not confirmed"])
    expect(items(tab, "default")).to_contain_text(["doorLocked down"])
    gate.swipe("068,55881")
    assert next(it for it in iter(gate.next, None) if it.get("decision") == "deny")["reason"] == "lockdown"
    confirm(tab, tab, "End the lockdown")
    expect(items(tab, "default")).to_contain_text(["doorClosed"])
    press(tab, "door")
    confirm(tab, tab.get_by_role("dialog"), "Open once")
    eventually(lambda: "open" in gate.pulses())
    os.close(contact)


def test_a_visitor_gets_a_pass_that_scans_and_is_on_the_muster_on_a_phone_and_on_paper(node, tab, chromium):
    gates = office(node)
    swipe(node, gates["lobby"], 7)
    tab.set_viewport_size({"width": 375, "height": 700})
    enter(tab, node, "guard")
    bar = tab.get_by_role("navigation", name="Main views")
    expect(bar.get_by_role("link")).to_have_text(["Live", "Alarms", "Muster", "Visitors", "Doors"])
    bar.get_by_role("link", name="Visitors").click()
    fill(tab, Name="王芳", Until=f"{datetime.now(UTC) + timedelta(hours=2):%Y-%m-%dT%H:%M}")
    choose(tab, "Host", "Ann L", "Ann Lee")
    press(tab, "Check in")
    expect(
        tab.get_by_role("img", name=re.compile("王芳 · Visiting Ann Lee · default · From .* · Valid until"))
    ).to_be_visible()
    picture = cv2.imread(str(saved(tab, "Save as PNG")))
    code, *_ = cv2.QRCodeDetectorAruco().detectAndDecode(picture)
    tab.emulate_media(media="print")
    expect(tab.locator(".pass img")).to_be_visible()
    expect(tab.get_by_text("Give them this pass")).to_be_hidden()
    tab.emulate_media(media="screen")

    desk = chromium()
    enter(desk, node)
    visit(desk, node, "try")
    for shown, verdict in [(code, "Allowed 王芳"), ("8", "Refused")]:
        fill(desk, Card_or_QR_code=shown)
        press(desk, "Present it")
        expect(desk.locator(".verdict")).to_have_text(verdict)
    press(tab, "Refresh")
    expect(rows(tab, "Visits")).to_contain_text(["王芳Came at"])

    bar.get_by_role("link", name="Muster").click()
    tab.get_by_role("checkbox", name=re.compile("^Ann Lee")).check()
    tab.reload()
    expect(tile(tab, "Not yet")).to_have_text("1")
    tab.get_by_label("Only those not yet found").check()
    expect(items(tab, "default")).to_have_text([re.compile("^王芳Visiting Ann Lee")])
    tab.evaluate("dispatchEvent(new Event('beforeprint'))")
    tab.emulate_media(media="print")
    expect(items(tab, "default")).to_have_count(2)
    expect(bar).to_be_hidden()
    tab.emulate_media(media="screen")
    tab.evaluate("dispatchEvent(new Event('afterprint'))")
    swipe(node, gates["lobby"], 7)
    expect(tile(tab, "Not yet")).to_have_text("2", timeout=20_000)

    bar.get_by_role("link", name="Visitors").click()
    confirm(tab, tab, "End the visit")
    fill(desk, Card_or_QR_code=code)
    press(desk, "Present it")
    expect(desk.locator(".verdict")).to_contain_text("Refused")
