"""Every view of a busy node: it loads, fits and passes axe-core. CONSOLE_PICTURES names a folder for a picture of each."""

import os
import random
import re
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from conftest import ROOT, free_port
from console import (
    GATES_SITE,
    LAST_MONTH,
    api,
    chat,
    enter,
    fleet,
    join_edge,
    office,
    shop,
    sites,
    swipe,
    work_last_month,
    workday,
)
from doors import RELAY, SECRET, Gate
from playwright.sync_api import expect
from selenium import webdriver
from selenium.common import TimeoutException
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.wait import WebDriverWait

AXE = ROOT / "crates/console/node_modules/axe-core/axe.min.js"
MONTH = f"month={LAST_MONTH:%Y-%m}"
VIEWS = f"""overview live alarms alarms?tab=all muster visitors doors records rules rules?tab=zones rules?tab=schedules try
    people person?id=ann add import recognition recognition?tab=alike recognition?tab=thresholds attendance?{MONTH}
    attendance?{MONTH}&tab=totals rota?{MONTH} rota?tab=shifts rota?tab=calendars leave?{MONTH} edge requests cache
    models keys slow config fleet tokens audit backups webhooks start""".split()
DIALOGS = ["records", "rules?tab=zones", "person?id=ann", "requests"]
NAMES = [
    "张伟",
    "Maria Garcia",
    "Tom Okafor",
    "李娜",
    "Priya Nair",
    "Jonas Weber",
    "王芳",
    "Sara Haddad",
    "Kenji Sato",
    "陈静",
]
LONG_NAME = "Wolfeschlegelsteinhausenbergerdorff-Featherstonehaugh Maximiliana"
LONG_GATE = "building-7-north-wing-second-floor-turnstile-14"


@pytest.fixture
def busy(node, start):
    """A centre with an edge, doors, a month of attendance, sites and keys."""
    lines, chance = fleet(start), random.Random(4)
    webhook = f"[[webhook]]\nname = 'payroll'\nurl = 'http://127.0.0.1:{free_port()}/'\nsecret = '{SECRET}'\n"
    with sites() as config:
        gates = office(node, f'{lines}role = "centre"\n{GATES_SITE}{config}{webhook}')
        for card, name in enumerate([*NAMES, LONG_NAME], 100):
            api(
                node,
                f"PUT people/{card}",
                {"name": name, "cards": [str(card)], "groups": ["guards" if card % 4 else "lab"]},
            )
        days = [[535, 1090]] * 30 + [[565, 1085], [560, 1100], [538, 1020], [536], []]
        work_last_month(node, lambda *_: chance.choice(days))
        api(node, "POST people/103/leave", {"type": "annual", "from": workday(8), "to": workday(11)})
        api(node, "PUT people/109", {"status": "blocked"})
        api(
            node,
            "POST visitors",
            {"name": "Lena Vogel", "host": "ann", "valid_until": str(datetime.now(UTC).date() + timedelta(days=1))},
        )
        api(node, "POST tokens", {"id": "front desk", "role": "guard"})
        api(node, "POST gates", {"id": LONG_GATE})
        node.run("gates", "add", "car park", "--token-file", "gate.token")
        Gate(node, start, f"readers = ['-']\n{RELAY}").run()
        for card in [110, 104, 109, 108, 9, 106, 105, 103, 102, 101, 100]:
            swipe(node, gates["vault" if card in (108, 105) else "lobby"], card)
        for name, models in [("support", ["large", "large", "small"]), ("search", ["small"])]:
            key = api(node, "POST keys", {"name": name, "budget": {"tokens": 3000, "per": "day"}})["key"]
            assert {chat(node, key, model) for model in models} == {200}
        for path in ["/slow", "/down/", *["/", "/cart", "/app.js"] * 20]:
            shop(node, path)
        api(node, "POST backups")
        join_edge(node, start, lines)
        yield node


@pytest.mark.parametrize(
    ("locale", "scheme", "width"),
    [("en-GB", "light", 1440), ("zh-CN", "dark", 1440), ("en-GB", "dark", 375), ("zh-CN", "light", 375)],
)
def test_every_view_loads_fits_and_passes_the_accessibility_check(busy, chromium, locale, scheme, width):
    page, faults = chromium(locale=locale, color_scheme=scheme, viewport={"width": width, "height": 900}), []
    page.add_init_script(path=AXE)
    page.on("pageerror", lambda error: faults.append(error))
    page.on(
        "request", lambda it: re.match(f"http://{busy.admin}/(?!metrics)|blob:|data:", it.url) or faults.append(it.url)
    )

    def check(name):
        expect(page.locator("[aria-busy=true]")).to_have_count(0)
        expect(page.get_by_role("alert")).to_have_count(0)
        if folder := os.environ.get("CONSOLE_PICTURES"):
            page.screenshot(path=Path(folder, f"{locale}-{width}-{name}.png"), full_page="dialog" not in name)
        found = page.evaluate("async () => (await axe.run({ resultTypes: ['violations'] })).violations")
        faults.extend(
            (name, it["id"], it["nodes"][0]["html"]) for it in found if it["impact"] in ("serious", "critical")
        )
        if page.evaluate("document.documentElement.scrollWidth") > width:
            faults.append((name, "is too wide"))

    page.goto(f"http://{busy.admin}/")
    expect(page.locator("form")).to_be_visible()
    check("sign-in")
    enter(page, busy)
    expect(page.locator("html")).to_have_attribute("lang", locale)
    for view in VIEWS:
        page.evaluate(
            "view => new Promise(done => { location.hash = view; onhashchange = () => setTimeout(done) })",
            f"/{'' if view == 'overview' else view}",
        )
        check(view)
        if view in DIALOGS or view == f"attendance?{MONTH}":
            page.locator(".days button" if "month" in view else "[aria-haspopup]").nth(
                2 if view == "requests" else 0
            ).click()
            expect(page.get_by_role("dialog")).to_be_visible()
            check(f"{view}-dialog")
            page.keyboard.press("Escape")
        if view == "people":
            expect(page.locator(".scroll-hint")).to_have_count(int(width < 500))
    assert faults == []


def test_every_view_opens_in_firefox_and_a_form_and_the_live_feed_work(busy):
    options = webdriver.FirefoxOptions()
    options.binary_location = shutil.which("firefox")
    options.add_argument("-headless")
    # Firefox's own services get a proxy that refuses, and loopback needs none.
    for name, value in {"type": 1, "http": "127.0.0.1", "http_port": 9, "ssl": "127.0.0.1", "ssl_port": 9}.items():
        options.set_preference(f"network.proxy.{name}", free_port() if value == 9 else value)
    with webdriver.Firefox(options, webdriver.FirefoxService(shutil.which("geckodriver"))) as firefox:

        def wait_for(script):
            try:
                WebDriverWait(firefox, 30, 0.05).until(lambda _: firefox.execute_script(f"return {script}"))
            except TimeoutException:
                pytest.fail(
                    f"{script} is false at {firefox.current_url}: {firefox.find_element('tag name', 'body').text}"
                )

        firefox.set_window_size(1440, 900)
        firefox.get(busy.banner["console"])
        wait_for("location.hash === '#/overview'")
        firefox.execute_script(
            "window.faults = []; onerror = onunhandledrejection = fault => faults.push(String(fault))"
        )
        for view in [*VIEWS, "add"]:
            firefox.execute_async_script("location.hash = arguments[0]; setTimeout(arguments[1], 50)", f"/{view}")
            wait_for(
                "document.querySelector('main :is(section, .table, .empty)') && !document.querySelector('[aria-busy=true], [role=alert]')"
            )
        for name, keys in [("id", "fox"), ("name", "Fay Fox"), ("cards", "4711" + Keys.ENTER)]:
            firefox.find_element("name", name).send_keys(keys)
        wait_for("location.hash === '#/person?id=fox'")
        firefox.find_element("link text", "Live").click()
        wait_for("document.querySelector('.feed')")
        swipe(busy, api(busy, "POST gates", {"id": "side"})["token"], 4711)
        wait_for("document.querySelector('.feed li').textContent.includes('Fay Fox')")
        assert firefox.execute_script("return faults") == []
