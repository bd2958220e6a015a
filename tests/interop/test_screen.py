"""The gate's screen, in Chromium."""

import http.client
import os

from conftest import eventually, free_port
from doors import CLIP, Gate, ffmpeg, start_node
from playwright.sync_api import expect

COUNT_TONES = (
    "tones = 0; OscillatorNode.prototype.start = () => { tones += 1 }; OscillatorNode.prototype.stop = () => {}"
)


def test_the_screen_shows_the_picture_the_challenge_and_no_more_of_a_person_than_the_zone_allows(node, start, chromium):
    start_node(node, with_face=True)
    node.run("people", "add", "wei", "--name", "张伟", "--cards", "7")
    node.run("people", "add", "bob", "--name", "<b>Bob</b>", "--cards", "8")
    os.mkfifo(node.folder / "reader")
    port = free_port()
    gate = Gate(node, start, f"frames = '-'\nreaders = ['reader']\nscreen = '127.0.0.1:{port}'").run()
    page = chromium("--autoplay-policy=no-user-gesture-required")
    page.add_init_script(COUNT_TONES)
    page.goto(f"http://127.0.0.1:{port}/")
    message = page.get_by_role("status")
    expect(message).to_have_text("Face the camera")

    def change(*words):
        node.run(*words)
        # The gate has the change once it has obeyed a later order.
        node.run("gates", "release", "door")

    def swipe(card):
        (node.folder / "reader").write_text(f"{card}\n")

    os.write(gate.process.stdin.fileno(), (node.folder / "ann.jpg").read_bytes())
    expect(message).to_have_text("✓ Welcome A. L.")
    expect(page.locator("canvas")).to_be_visible()
    assert page.evaluate("[document.querySelector('canvas').width, tones]") == [640, 2]
    swipe(7)
    expect(message).to_have_text("✓ Welcome 张*")
    change("zones", "set", "default", "--screen-name", "full")
    swipe(8)
    expect(message).to_have_text("✓ Welcome <b>Bob</b>")
    change("people", "set", "wei", "--status", "blocked")
    swipe(7)
    expect(message).to_have_text("✕ Not admitted Please ask at reception.")
    change("zones", "set", "default", "--screen-name", "hidden", "--liveness", "challenge")
    swipe("068,55881")
    expect(message).to_have_text("✓ Welcome")

    other_site = http.client.HTTPConnection("127.0.0.1", port)
    other_site.request("GET", "/picture", headers={"host": "example.com"})
    assert other_site.getresponse().status == 403

    gate.process.kill()
    expect(message).to_have_text("Not in service")
    ffmpeg("-stream_loop", 9, "-i", CLIP, "-c", "copy", node.folder / "long.mkv")
    gate = Gate(node, start, f"frames = 'long.mkv'\nscreen = '127.0.0.1:{port}'\nlanguage = 'zh'").run()
    expect(message).to_contain_text("转头")
    assert "loopback" in eventually(lambda: gate.command("run", "--screen", "0.0.0.0:0").stderr)
