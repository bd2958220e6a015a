"""An edge operator's work in the console."""

import re

from console import (
    GATES_SITE,
    api,
    chat,
    confirm,
    enter,
    fill,
    fleet,
    join_edge,
    office,
    press,
    rows,
    serve,
    shop,
    sites,
    tile,
    visit,
)
from playwright.sync_api import expect


def test_a_node_without_gates_opens_on_its_traffic_and_says_what_was_slow_and_what_failed(node, tab):
    with sites() as config:
        serve(node, config)
        enter(tab, node)
        expect(tab.get_by_role("heading", level=1)).to_have_text("Traffic")
        expect(rows(tab, "Origins")).to_contain_text(["Not asked yet"] * 3)
        assert not re.search("door|gate|people|face|attendance", tab.locator("body").inner_text(), re.IGNORECASE)
        visit(tab, node, "slow")
        expect(tab.get_by_text("No request was slow.")).to_be_visible()

        assert [shop(node, path) for path in ["/slow", "/a", "/a", *["/down/"] * 130]][:4] == [200, 200, 200, 502]

    expect(rows(tab, "Slow requests")).to_contain_text(["GET shop.example/slow"])
    press(tab, "Refresh")
    expect(tab.get_by_role("img", name="Time to an answer")).to_be_visible()
    rows(tab, "Slow requests").get_by_role("button").click()
    expect(tab.get_by_role("dialog")).to_contain_text(
        re.compile(r"GET shop.example/slow.*Time\d{4}.*Outcome200Trace\w{32}.*Origin wait Slowest")
    )
    press(tab, "Close")
    press(tab, "中文")
    expect(tab.get_by_text("133 个请求中有 130 个失败")).to_be_visible()
    press(tab, "English")

    visit(tab, node, "edge")
    expect(rows(tab, "Origins")).to_contain_text(
        [re.compile("Failing.*/down/130.*cannot be reached"), "Answering", "Not asked"]
    )
    expect(rows(tab, "Routes")).to_contain_text(["/down/1300%100%", "/30%0%"])
    expect(rows(tab, "Certificates")).to_have_count(2)
    visit(tab, node, "requests")
    tab.get_by_label("HTTP status").select_option("2xx")
    expect(rows(tab, "The latest requests")).to_have_count(3)
    shop(node, "/a")
    expect(rows(tab, "The latest requests")).to_have_count(4)


def test_a_key_with_a_budget_its_tokens_a_purge_and_the_config(node, tab):
    with sites() as config:
        serve(node, config)
        enter(tab, node, "operator")
        dialog = tab.get_by_role("dialog")
        visit(tab, node, "keys")
        press(tab, "Add a key")
        fill(dialog, **{"Key's name": "support", "Budget, in tokens": "1,000"})
        press(dialog, "Save")
        key = tab.locator(".secret").inner_text()
        press(dialog, "Close")
        assert (chat(node, key), shop(node, "/a"), shop(node, "/a")) == (200, 200, 200)
        expect(rows(tab, "API keys")).to_contain_text(["support90% · 1,000"])
        confirm(tab, tab, "Revoke")
        expect(rows(tab, "API keys")).to_contain_text(["Revoked"])
        assert chat(node, key) == 401
    visit(tab, node, "models")
    expect(rows(tab, "AI models")).to_contain_text([re.compile(r"large100%70002000%[\d.]+ ms.*100%")])

    visit(tab, node, "cache")
    expect(tile(tab, "Served from the cache")).to_have_text("50%")
    press(tab, "Purge")
    fill(dialog, URL_or_tag="https://shop.example/a")
    press(dialog, "Purge")
    expect(dialog).to_contain_text("Objects purged on this node: 1")
    fill(dialog, URL_or_tag="https://shop.example/b")
    expect(dialog).not_to_contain_text("Objects purged")

    visit(tab, node, "config")
    fill(tab, URL="https://shop.example/down/x")
    press(tab, "Explain")
    expect(tile(tab, "Route")).to_have_text("/down/")
    expect(tab.locator("pre")).to_contain_text('request_headers.set.authorization = "…"')
    assert "sk-of" not in tab.content()


def test_a_centre_says_which_edges_have_purged_and_erased_and_an_edge_offers_no_changes(node, start, tab):
    lines = fleet(start)
    office(node, f'{lines}role = "centre"\n{GATES_SITE}[[site.route]]\npath = "/"\nreply = "hello"\n')
    token = api(node, "POST tokens", {"id": "olga", "role": "operator"})["token"]
    edge, banner = join_edge(node, start, lines)
    tab.goto(f"http://{banner['admin']}/#/people")
    fill(tab, Token=token)
    press(tab, "Sign in")
    expect(rows(tab, "People")).to_contain_text(["Ann Lee"])
    expect(tab.get_by_role("link", name=re.compile("Add a person|Import"))).to_have_count(0)

    enter(tab, node)
    visit(tab, node, "cache")
    press(tab, "Purge")
    fill(tab, URL_or_tag="https://shop.example/a")
    press(tab, "Purge")
    expect(tab.get_by_text("Every edge has purged it (1).")).to_be_visible()

    edge.kill()
    api(node, "DELETE people/ann")
    api(node, "DELETE tokens/olga")
    visit(tab, node, "fleet")
    expect(rows(tab, "Recent changes")).to_contain_text([re.compile("TokenolgaRemoved")])
    expect(rows(tab, "Nodes")).to_contain_text(["Silent"], timeout=60_000)
    confirm(tab, tab, "Revoke")
    expect(rows(tab, "Recent changes").filter(has_text="Erased")).to_contain_text(
        "shanghai, revoked before it confirmed"
    )
