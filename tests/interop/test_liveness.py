"""Liveness on video, on spoofs and under a challenge. With -s it prints the figures of docs/recognition.md.

HEADS says how many people the challenge is tried on.
"""

import base64
import itertools
import json
import os
import queue
import subprocess
import threading
import urllib.request
from contextlib import contextmanager

import numpy as np
import pytest
from conftest import BINARY, TEST_DATA, pace, require_test_data
from heads import MOVEMENTS, Still, clip, jpeg, read, varied
from playwright.sync_api import expect

require_test_data()
CLIPS = sorted((TEST_DATA / "clips").glob("*/*.mkv"))
SPOOFS = sorted((TEST_DATA / "faces/liveness/spoof").iterdir())
REAL = TEST_DATA / "faces/liveness/real/image_T1.jpg"
numbers = itertools.count()


def call(node, method, path, body=None, token=None):
    token = token or (node.folder / "data/admin.token").read_text().strip()
    data = json.dumps(body).encode() if isinstance(body, dict) else body
    request = urllib.request.Request(f"http://{node.admin}/v1/{path}", data, method=method)
    request.add_header("authorization", f"Bearer {token}")
    return json.load(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request))


def enrol(node, id, photo, **details):
    call(node, "PUT", f"people/{id}", {"name": id, "consent": True, **details})
    call(node, "PUT", f"people/{id}/photos", photo)


class Gate:
    def __init__(self, node, **settings):
        self.node, self.id = node, f"gate-{next(numbers)}"
        self.token = call(node, "POST", "gates", {"id": self.id, **settings})["token"]

    def show(self, *frames, query=""):
        """The reason, or who was admitted."""
        body = {"images": [base64.b64encode(frame).decode() for frame in frames]}
        answer = call(self.node, "POST", f"recognize?{query}", body, self.token)
        return answer["person"]["id"] if answer["decision"] == "allow" else answer["reason"]

    def words(self, *words):
        (self.node.folder / self.id).write_text(self.token)
        return [BINARY, "gate", *words, "--node", self.node.url, "--ca", "data/ca.pem", "--token-file", self.id]

    def command(self, *words):
        return json.loads(subprocess.check_output(self.words(*words), cwd=self.node.folder, env=self.node.env))

    @contextmanager
    def running(self, *flags):
        """Yields a way to film a frame, which takes as long as a camera does, and the queue of its answers."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        words = self.words("run", "--frames", "-", "--deadline-ms", "3000", *flags)
        with subprocess.Popen(words, cwd=self.node.folder, env=self.node.env, **pipes) as gate:
            answers = queue.Queue()
            threading.Thread(target=lambda: [answers.put(json.loads(line)) for line in gate.stdout]).start()
            assert any(b"is running" in line for line in gate.stderr)

            def film(frame, seconds):
                gate.stdin.write(frame)
                gate.stdin.flush()
                pace(seconds)

            try:
                yield film, answers
            finally:
                gate.kill()


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.fixture
def node(node):
    """It has time enough for a test build on a busy machine."""
    config = node.folder / "own/menshen.toml"
    config.parent.mkdir()
    site = 'site = [{ hosts = ["*"], route = [{ path = "/v1/", service = "gates" }] }]'
    config.write_text(f'recognition.access_deadline = "20s"\n{site}\n')
    node.start("--config", config)
    return node


def test_every_clip_admits_its_person_who_was_enrolled_from_one_frame_of_another(node):
    for path in CLIPS:
        enrol(node, path.parent.name, jpeg(clip(path)[0]))
    frames_needed = []
    for source, path in itertools.permutations(CLIPS, 2):
        if source.parent == path.parent:
            person = path.parent.name
            enrol(node, person, jpeg(clip(source)[0]))
            gate, frames = Gate(node), clip(path)[:60]
            answers = (gate.show(jpeg(frame)) for frame in frames[::3])
            frames_needed.append(next((count for count, who in enumerate(answers, 1) if who == person), None))
            assert frames_needed[-1], f"{path} after {source}"
            assert Gate(node).show(*map(jpeg, frames[::4])) == person, f"{path} as one burst, after {source}"
    print(f"\nof {len(frames_needed)} pairs of clips, the frames needed at ten a second: {sorted(frames_needed)}")


def test_a_raised_hand_is_not_taken_for_the_face(node):
    enrol(node, "ann", jpeg(clip(TEST_DATA / "clips/a/again.mkv")[0]))

    assert [Gate(node).show(jpeg(frame)) for frame in clip(TEST_DATA / "clips/a/help.mkv")[16:18]] == ["ann"] * 2


@pytest.mark.parametrize("path", [CLIPS[1], *CLIPS[10:12]], ids=lambda path: path.stem)
def test_a_running_gate_admits_a_clip_once(node, path):
    other = next(other for other in path.parent.iterdir() if other != path)
    enrol(node, "ann", jpeg(clip(other)[0]))
    with Gate(node).running() as (film, answers):
        for frame in clip(path)[:60]:
            film(jpeg(frame), 1 / 30)
        while (answer := answers.get(timeout=20))["decision"] != "allow":
            assert answer["decision"] == "retry", answer


@pytest.mark.parametrize("spoof", SPOOFS, ids=lambda path: path.stem)
def test_a_spoof_is_refused_on_each_of_50_varied_tries_at_one_gate_or_at_a_new_one_each_time(node, rng, spoof):
    enrol(node, "victim", spoof.read_bytes())
    tries, gate = [varied(read(spoof), rng) for _ in range(50)], Gate(node)

    answers = [gate.show(frame) for frame in tries] + [Gate(node).show(frame) for frame in tries]
    answers += [Gate(node).show(*tries[first : first + 10]) for first in range(0, 50, 10)]

    assert "victim" not in answers and answers.count("spoof") > 50, answers
    alarms = [event for event in node.run("events") if event["reason"] == "repeated_spoofs"]
    assert [(event["gate"], event["person"]["id"]) for event in alarms] == [(gate.id, "victim")]


def test_mirrored_surroundings_seldom_make_a_spoof_pass(node, rng):
    enrol(node, "victim", SPOOFS[1].read_bytes())
    still = Still(read(SPOOFS[1]))

    answers = [Gate(node).show(still.among_its_mirror_images(rng)) for _ in range(100)]

    print(f"\nof 100 spoofs among their mirror images, admitted: {answers.count('victim')}")
    assert answers.count("victim") <= 6 and answers.count("spoof") > 50


def test_repeated_spoofs_ask_for_a_card_or_a_movement_but_not_at_an_exit_or_once_cleared(node, rng):
    # The spoof is a picture of the woman in the real capture.
    enrol(node, "ann", REAL.read_bytes(), cards=["7"])
    call(node, "POST", "people/ann/photos", SPOOFS[1].read_bytes())
    real, gate = REAL.read_bytes(), Gate(node)
    assert [gate.show(SPOOFS[1].read_bytes()) for _ in range(3)] == ["spoof"] * 3

    assert gate.show(real) in MOVEMENTS
    assert Gate(node).show(real) == "ann"
    assert [gate.show(real, query="direction=out") for _ in range(3)][-1] == "ann"
    assert gate.show(real, query="card=7") == "ann"
    assert gate.show(real) in MOVEMENTS
    node.run("gates", "clear-spoofs", gate.id)
    assert gate.show(real) == "ann"


def test_one_bad_frame_of_a_burst_refuses_nobody_and_another_persons_live_face_helps_no_spoof(node):
    def dim(image):
        """So that the spoof is the frame of the best quality, and is judged first."""
        return [jpeg((image * gain).astype(np.uint8)) for gain in (0.3, 0.31, 0.32)]

    enrol(node, "ann", spoof := SPOOFS[1].read_bytes())
    enrol(node, "bob", (other := TEST_DATA / "faces/staff/00061/1.jpg").read_bytes())
    live = dim(read(other)[30:220, 30:220])

    assert Gate(node).show(spoof, *dim(read(REAL))) == "ann"
    assert Gate(node).show(*live) == "bob"
    assert Gate(node).show(spoof, *live) == "spoof"


def test_a_turning_head_meets_the_challenge_and_a_tilted_picture_never_does(node, rng):
    # The lowest cut, so that the movement is what is tried and not the nets.
    node.run("zones", "set", "default", "--liveness", "challenge", "--liveness-cut", "0.05")
    stills = (Still(read(person / "1.jpg")) for person in sorted((TEST_DATA / "faces/staff").iterdir()))
    met, flat, count = [], [], int(os.environ.get("HEADS", "8"))
    for number, still in enumerate(still for still in stills if still.is_frontal):
        enrol(node, person := f"p{number}", first := jpeg(still.image))
        if (asked := (gate := Gate(node)).show(first)) not in MOVEMENTS:
            continue
        for _ in range(3):
            flat.append(gate.show(*still.waved(asked, rng)))
            assert gate.show(first) == asked
        other = rng.choice(
            [movement for movement in MOVEMENTS if movement != asked and len(movement) <= len(asked) + 1]
        )
        assert gate.show(*still.moving(other, rng)) != person
        assert gate.show(first) == asked
        met.append(gate.show(*still.moving(asked, rng)) == person)
        if len(met) == count:
            break
    print(f"\nheads that met it: {sum(met)} of {count}; pictures: { {it: flat.count(it) for it in set(flat)} }")
    assert set(flat) <= {"challenge_failed", "spoof"}
    # The node chooses the movements, and some of these heads turn well only to one side.
    assert sum(met) >= count / 2


@pytest.fixture
def head(node):
    """Someone who is enrolled, in a zone that challenges."""
    still = Still(clip(TEST_DATA / "clips/b/milk.mkv")[0][:300, 170:470].copy())
    enrol(node, "ann", jpeg(still.image))
    node.run("zones", "set", "default", "--liveness", "challenge")
    return still


def test_the_gate_command_answers_a_challenge(node, head, rng, tmp_path):
    def photos(frames):
        for number, frame in enumerate(frames):
            (tmp_path / f"{number}.jpg").write_bytes(frame)
        return [f"{number}.jpg" for number in range(len(frames))]

    gate = Gate(node)
    asked = gate.command(*photos([jpeg(head.image)]))["reason"]
    assert gate.command("--challenge", *photos(head.waved(asked, rng)))["decision"] == "deny"
    assert gate.command(*photos([jpeg(head.image)]))["reason"] == asked
    assert gate.command("--challenge", *photos(head.moving(asked, rng)))["decision"] == "allow"


@pytest.mark.parametrize("rights", [[], ["vectors"], ["offline"]], ids=str)
def test_a_running_gate_films_the_movement_and_sends_it_or_judges_it_offline(node, head, rng, rights):
    movements, gate = {name: head.moving(name, rng) for name in MOVEMENTS}, Gate(node, rights=rights)
    gate.command("sync", "--json", "--state-dir", "state")
    if rights == ["offline"]:
        node.stop()
    with gate.running("--state-dir", "state") as (film, answers):
        film(jpeg(head.image), 0)
        frames = movements[answers.get(timeout=20)["reason"]]
        for frame in itertools.islice(itertools.chain(frames, itertools.repeat(frames[-1])), 120):
            film(frame, 0.22)
            if not answers.empty():
                break
        answer = answers.get_nowait()
        assert (answer["decision"], answer["offline"]) == ("allow", rights == ["offline"]), answer


# A camera whose person stands still, and then does what the page asks. `films` has the frames for each request.
CAMERA = """navigator.mediaDevices.getUserMedia = async () => {
  const load = async (text) => createImageBitmap(new Blob([Uint8Array.from(atob(text), (it) => it.charCodeAt(0))]));
  const [canvas, pictures] = [Object.assign(document.createElement("canvas"), { width: 300, height: 300 }), {}];
  for (const [words, frames] of Object.entries(films)) pictures[words] = await Promise.all(frames.map(load));
  let began;
  setInterval(() => {
    const film = pictures[document.querySelector(".verdict")?.textContent];
    began = film && (began ?? performance.now());
    const frame = film?.[Math.min(15, Math.floor((performance.now() - began) / 230))] ?? Object.values(pictures)[0][0];
    canvas.getContext("2d").drawImage(frame, 0, 0);
  }, 30);
  return canvas.captureStream();
};"""
HINTS = ["left, and back", "right, and back", "left, and then to your right", "right, and then to your left"]


def test_the_browser_gate_asks_for_a_movement_and_films_it(node, head, rng, page):
    films = {
        f"Turn your head to your {hint}": [base64.b64encode(frame).decode() for frame in head.moving(name, rng)]
        for hint, name in zip(HINTS, MOVEMENTS, strict=True)
    }
    page.add_init_script(f"const films = {json.dumps(films)}; {CAMERA}")
    page.goto(node.banner["console"])
    page.get_by_role("link", name="Browser gate").click()
    for button in ("Use the camera", "Try to pass"):
        page.get_by_role("button", name=button).click()

    expect(page.locator(".verdict")).to_contain_text("Turn your head")
    expect(page.locator(".verdict")).to_have_text("Allowed ann")
