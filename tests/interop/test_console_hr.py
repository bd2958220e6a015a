"""HR's work in the console."""

import csv
import re
import shutil

import openpyxl
from conftest import ANN
from console import (
    LAST_MONTH,
    api,
    choose,
    confirm,
    enter,
    fill,
    office,
    press,
    rows,
    saved,
    visit,
    work_last_month,
    workday,
)
from playwright.sync_api import expect

MONTH = f"{LAST_MONTH:%Y-%m}"


def staff(node):
    """Ann is always on time. Bo is 20 minutes late on his second working day, and absent on the next two."""
    office(node)
    api(node, "PUT people/bo", {"name": "Bo Chen", "cards": ["8"], "groups": ["guards"]})
    work_last_month(
        node, lambda person, day: {(2, 1): [560, 1080], (2, 2): [], (2, 3): []}.get((person, day), [540, 1080])
    )


def day(tab, name, place):
    return tab.locator("tr", has_text=name).get_by_role("button", name=workday(place))


def test_a_month_shows_exceptions_first_follows_a_correction_and_agrees_with_its_export(node, tab):
    staff(node)
    enter(tab, node, "operator")
    visit(tab, node, "attendance")
    tab.get_by_label("Month").select_option(MONTH)
    expect(rows(tab, "Days")).to_contain_text(["Bo Chen", "Ann Lee"])
    expect(day(tab, "Bo Chen", 1)).to_have_accessible_name(f"{workday(1)}: Late")

    day(tab, "Bo Chen", 2).click()
    tab.get_by_label("Excused").check()
    fill(tab, Reason="Dentist")
    press(tab, "Save")
    expect(day(tab, "Bo Chen", 2)).to_have_accessible_name(f"{workday(2)}: Excused")
    day(tab, "Bo Chen", 1).click()
    expect(tab.get_by_label("Excused", exact=True)).not_to_be_checked()
    fill(tab, In="09:05", Out="06:00", Reason="The gate was down")
    press(tab, "Save")
    expect(tab.get_by_role("alert")).to_contain_text("would be the next morning")
    fill(tab, Out="")
    press(tab, "Save")
    expect(tab.get_by_role("dialog")).to_have_count(0)
    day(tab, "Bo Chen", 1).click()
    expect(tab.get_by_label("In", exact=True)).to_have_value("09:05")
    fill(tab, Reason="The gate was slow")
    press(tab, "Save")
    expect(tab.get_by_role("dialog")).to_have_count(0)

    tab.get_by_role("link", name="Totals").click()
    tab.get_by_label("Show").select_option("late")
    expect(rows(tab, "Totals")).to_have_count(1)
    shown = dict(
        zip(tab.get_by_role("columnheader").all_inner_texts(), tab.get_by_role("cell").all_inner_texts(), strict=True)
    )
    choose(tab, "Group", "guards")
    press(tab, "Export")
    [exported] = csv.DictReader(saved(tab, "Totals as CSV").read_text("utf-8-sig").splitlines())
    pairs = [("Absent", "days_absent"), ("Excused", "days_excused"), ("Minutes late", "late_minutes")]
    assert [(shown[title].strip(), exported[name]) for title, name in pairs] == [("1", "1"), ("1", "1"), ("5", "5")]
    with saved(tab, "Excel, with days and totals").open("rb") as book:
        assert openpyxl.load_workbook(book)["Totals"]["A2"].value == "bo"
    press(tab, "Close")

    press(tab, "Close the month")
    tab.get_by_label("Close it even if").check()
    press(tab, "Close the month")
    expect(tab.get_by_text("Closed by operator")).to_be_visible()
    assert [it["month"] for it in api(node, "GET months")["months"]] == [MONTH]

    node.run("attendance", "correct", "bo", workday(2), "--excused=false", "--note", "No dentist after all")
    visit(tab, node, "attendance?only=adjusted")
    expect(rows(tab, "Days")).to_contain_text(["Bo Chen"])
    rows(tab, "Days").get_by_role("cell").last.get_by_role("button").click()
    expect(rows(tab, "Adjustments")).to_contain_text([f"{workday(2)}ExcusedAbsent"])


def test_leave_a_rota_and_a_shift_have_dates_and_a_change_of_the_past_is_shown_first(node, tab):
    staff(node)
    enter(tab, node, "operator")
    dialog = tab.get_by_role("dialog")
    visit(tab, node, f"leave?month={MONTH}")
    press(tab, "Record leave")
    choose(dialog, "Person", "chen", "Bo Chen")
    fill(dialog, Kind="annual", First_day=workday(2))
    press(dialog, "Save")
    expect(rows(tab, "Leave")).to_contain_text([f"Bo Chenannual{workday(2)}"])
    (sheet := node.folder / "leave.csv").write_text(f"id,type,from\nann,sick,{workday(5)}\nzed,sick,{workday(5)}\n")
    press(tab, "Import")
    dialog.get_by_label("File", exact=True).set_input_files(sheet)
    press(dialog, "Preview")
    expect(rows(tab, "Rows")).to_contain_text(["zedRejected", "annChanged"])
    press(dialog, "Import")
    expect(dialog).to_contain_text("Rows imported: 1. Rejected: 1.")
    press(dialog, "Close")
    confirm(tab, rows(tab, "Leave").filter(has_text="sick"), "Cancel")
    expect(rows(tab, "Leave")).to_have_count(1)

    visit(tab, node, f"rota?month={MONTH}")
    day(tab, "Bo Chen", 3).click()
    dialog.get_by_label("They work").select_option("off")
    press(dialog, "Save")
    expect(rows(tab, "Past days that change")).to_contain_text([f"Bo Chen{workday(3)}absent"])
    press(dialog, "Change these days too")
    expect(day(tab, "Bo Chen", 3)).to_have_accessible_name(f"{workday(3)}: Day off")

    tab.get_by_role("link", name="Shifts", exact=True).click()
    press(tab, "Edit")
    fill(dialog, Hours_of_the_week="mon-fri 08:00-17:00", The_change_applies_from="2099-01-01")
    press(dialog, "Save")
    expect(dialog).to_have_count(0)
    press(tab, "Dates")
    expect(rows(tab, "Dates")).to_contain_text(["The beginningmon-fri 09:00-18:00", "2099-01-01mon-fri 08:00-17:00"])
    totals = api(node, f"GET attendance?month={MONTH}&person=bo")["people"][0]["totals"]
    assert (totals["days_absent"], totals["days_excused"], totals["late_minutes"]) == (0, 1, 20)


def test_an_import_maps_columns_previews_changes_outlives_its_page_and_names_each_refused_photo(node, tab):
    office(node)
    api(node, "PUT people/gone", {"name": "Gone"})
    (photos := node.folder / "photos").mkdir()
    for name in ("007", "010", "nobody"):
        shutil.copy(ANN[0], photos / f"{name}.jpg")
    (photos / "008.jpg").write_text("not a picture")
    text = "Badge,姓名,consent,valid_until\r\n007,张伟,yes,\r\n008,Bo,yes,\r\n009,Cy,yes,01/02/2030\r\n010,Di,no,\r\n"
    (roster := node.folder / "staff.csv").write_bytes(text.encode("gbk"))
    enter(tab, node, "enroller")
    visit(tab, node, "import")

    def pick_roster():
        tab.get_by_label("Roster", exact=True).set_input_files(roster)
        tab.get_by_label("Encoding of a CSV file").select_option("gb18030")
        expect(rows(tab, "Columns")).to_contain_text(["Badge007 · 008", "张伟 · Bo"])
        tab.get_by_label("Badge").select_option("id")

    tab.get_by_label("Roster", exact=True).set_input_files(roster)
    expect(tab.get_by_role("alert")).to_contain_text("choose its encoding")
    pick_roster()
    tab.get_by_label("Folder of photos").set_input_files(photos)
    press(tab, "Preview")
    expect(rows(tab, "Rows")).to_contain_text([re.compile("009.*Rejected.*D4"), "007张伟New", "008", "010"])
    expect(rows(tab, "Unused photos")).to_have_count(2)
    expect(rows(tab, "Missing from the roster")).to_contain_text(["Gone"])

    roster.write_bytes(f"{text}gone,Not Gone,no,2099-01-01\r\n".encode("gbk"))
    press(tab, "Preview")
    expect(tab.get_by_role("alert")).to_contain_text("staff.csv has changed since you chose it")
    pick_roster()
    press(tab, "Preview")
    expect(rows(tab, "Rows").filter(has_text="gone")).to_contain_text(re.compile("Gone → Not Gone.*→ 2099-01-01"))
    assert len(node.run("people", "list")) == 2
    with tab.expect_response("**/start"):
        press(tab, "Import")
        visit(tab, node, "people")
    tab.goto("about:blank")

    visit(tab, node, "import")
    expect(rows(tab, "Imports")).to_contain_text(["Done5 of 511"])
    press(tab, "Report")
    expect(rows(tab, "Rows").first).to_contain_text("008.jpg: ")
    assert [(it["id"], it["photos"]) for it in node.run("people", "list")][:3] == [("007", 1), ("008", 0), ("010", 0)]
    visit(tab, node, "recognition")
    expect(rows(tab, "No usable photo")).to_contain_text(
        ["Ann Lee", "Not Gone", re.compile("Bo.*No photo"), re.compile("Di.*not consented")]
    )
