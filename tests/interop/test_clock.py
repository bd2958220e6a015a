"""A node whose wall clock is stepped under it, by libfaketime."""

import json
import urllib.request
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from conftest import eventually, stay_silent_for


@pytest.fixture
def step(node, tmp_path):
    (offset := tmp_path / "offset").write_text("+0")
    library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))
    node.env |= {"LD_PRELOAD": str(library), "FAKETIME_TIMESTAMP_FILE": str(offset), "FAKETIME_NO_CACHE": "1"}
    node.env |= {"FAKETIME_DONT_FAKE_MONOTONIC": "1", "TZ": "UTC"}
    node.start()

    def step(by):
        (tmp_path / "next").write_text(by)
        (tmp_path / "next").replace(offset)

    return step


def swiper(node):
    headers = {"authorization": "Bearer " + node.run("gates", "add", "lobby")["token"]}

    def swipe(card):
        request = urllib.request.Request(f"http://{node.admin}/v1/recognize?card={card}", b"", headers)
        return json.load(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request))["reason"]

    return swipe


def day(offset):
    return str((datetime.now(UTC) + timedelta(days=offset)).date())


def test_a_step_either_way_admits_nobody_outside_their_validity_and_erases_nothing(node, step):
    node.run("people", "add", "ann", "--name", "Ann", "--cards", "1")
    node.run("people", "add", "left", "--name", "Left", "--cards", "2", "--valid-until", day(-2))
    node.run("people", "add", "new", "--name", "New", "--cards", "3", "--valid-from", day(2))
    swipe = swiper(node)

    for by in ("+0", "-30d", "+900d", "+0"):
        step(by)
        # The node looks for people to erase meanwhile, and shows nothing if it finds none.
        stay_silent_for(2)
        assert [swipe(card) for card in (1, 2, 3)] == ["matched", "expired", "not_yet_valid"], by

    assert len(node.run("people", "list")) == 3
    assert len(node.run("events", "--since", day(-40), "--until", day(1000))) == 12


@pytest.mark.parametrize("by", ["-2500d", "+3650d"])
def test_a_start_under_a_wrong_clock_admits_nobody_wrongly_keeps_exits_open_and_deletes_nothing(node, step, by):
    node.run("people", "add", "ann", "--name", "Ann", "--cards", "1", "--valid-from", day(-9), "--valid-until", day(9))
    node.run("people", "add", "left", "--name", "Left", "--cards", "2", "--valid-until", day(-30))
    swipe = swiper(node)
    assert swipe(1) == "matched"
    node.stop()
    step(by)

    for _ in range(2):
        node.start()
        assert (swipe(2), swipe("1&direction=out")) == ("expired", "matched")
        assert "clock_in_doubt" in [it["rule"] for it in node.run("doctor")["findings"]]
        assert len(node.run("people", "list")) == 2
        assert node.run("audit", "list")[0]["action"] == "person.add"
        node.stop()

    node.start()
    assert node.run("clock")["doubt"]
    assert node.run("clock", "--confirm")["doubt"] is None
    if by == "+3650d":
        eventually(lambda: not node.run("people", "list"))
