"""`menshen gate run` with cameras: MediaMTX over RTSP, MJPEG behind Digest, and video files."""

import hashlib
import json
import re
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from conftest import BINARY, ROOT, eventually, pace
from doors import CLIP, PASSWORD, RELAY, Broker, Gate, Receiver, RtspServer, ffmpeg, start_node
from llm import serving

H265 = ["-c:v", "libx265", "-preset", "ultrafast", "-crf", 18, "-g", 20, "-x265-params", "log-level=0"]


def test_the_shipped_unit_takes_a_clip_from_rtsp_to_a_pulse_an_mqtt_message_and_a_webhook(node, start, tmp_path):
    broker, receiver, camera = Broker(tmp_path, start), Receiver(), RtspServer(tmp_path, start, CLIP)
    start_node(node, broker.config + receiver.config, with_face=True)
    gate = Gate(node, start, f"frames = '{camera.url}'\n{RELAY}")
    command = re.search("ExecStart=(.*)", (ROOT / "deploy/menshen-gate.service").read_text())[1]
    for theirs, ours in {"/usr/local/bin/menshen": BINARY, "/etc/menshen-gate": ".", "/var/lib": "."}.items():
        command = command.replace(theirs, str(ours))
    gate.run(*command.split())

    trace_id = gate.admitted()["trace_id"]

    eventually(lambda: "open" in gate.pulses())
    message = eventually(lambda: [it for it in broker.events() if it["trace_id"] == trace_id])[0]
    webhook = eventually(lambda: [it for it in receiver.received if it["data"]["trace_id"] == trace_id])[0]
    assert (message["event_type"], message["person"]["id"], message["message_id"]) == ("allow", "ann", webhook["id"])
    assert (webhook["type"], webhook["data"]["person"]["name"]) == ("decision", "Ann Lee")

    camera.stop()
    eventually(lambda: "camera" in gate.health()["faults"])
    camera.play()
    eventually(lambda: not gate.health()["faults"])
    assert "s3cr" not in gate.log() + json.dumps(receiver.received)
    receiver.kill()


def test_h265_from_a_turned_camera_with_basic_and_what_the_doctor_says_of_it(node, start, tmp_path):
    ffmpeg("-i", CLIP, "-vf", "transpose=clock", "-pix_fmt", "yuv420p", *H265, tmp_path / "turned.mp4")
    camera = RtspServer(tmp_path, start, "turned.mp4", "basic")
    start_node(node, with_face=True)
    gate = Gate(node, start, f"frames = '{camera.url}'")

    report = eventually(lambda: (it := json.loads(gate.command("doctor", "--json").stdout))["capture"] and it)
    assert "the picture is turned; set rotate = 270" in report["warnings"]
    assert "rtsp://" in gate.command("doctor", "--frames", camera.url.removeprefix("rtsp://")).stderr
    assert (report["capture"]["width"], 60 < report["capture"]["face_pixels"] < 110) == (480, True)
    saved = tmp_path / "gate-frame.jpg"
    assert (saved.read_bytes()[:2], saved.stat().st_mode & 0o777) == (b"\xff\xd8", 0o600)
    for url, cause in [(camera.url.replace("s3cr", "s3cx"), "password is wrong"), (camera.url + "s", "404|400")]:
        refused = gate.command("doctor", "--frames", url)
        assert re.search(cause, refused.stderr) and "s3c" not in refused.stderr + refused.stdout

    assert Gate(node, start, f"frames = '{camera.url}'\nrotate = 270").run().admitted()["person"]["id"] == "ann"


def test_video_files_play_to_their_end_and_poor_pictures_get_advice(node, start, tmp_path):
    start_node(node, with_face=True)
    ffmpeg("-i", CLIP, "-pix_fmt", "yuv420p10le", *H265, tmp_path / "deep.mp4")
    ffmpeg("-i", CLIP, "-vf", "transpose=clock", "-crf", 15, tmp_path / "sideways.mp4")
    ffmpeg("-i", tmp_path / "sideways.mp4", "-c", "copy", "-metadata:s:v", "rotate=90", tmp_path / "phone.MOV")
    for video in (CLIP, "deep.mp4", "phone.MOV"):
        printed = Gate(node, start, f"frames = '{video}'").command("run").stdout
        assert [it["decision"] for it in map(json.loads, printed.splitlines())].count("allow") == 1, video

    ffmpeg("-i", CLIP, "-c:v", "mpeg4", tmp_path / "old.mp4")
    ffmpeg("-i", CLIP, "-vf", "scale=400:-2", "-frames:v", 3, tmp_path / "far.mkv")
    ffmpeg("-i", CLIP, "-vf", "lut=y=val/6", "-frames:v", 3, tmp_path / "dark.mkv")
    for video, words in [("old.mp4", "neither H.264 nor H.265"), ("far.mkv", "is small"), ("dark.mkv", "is dark")]:
        said = Gate(node, start, f"frames = '{video}'").command("doctor")
        assert words in said.stdout + said.stderr


@pytest.mark.parametrize("algorithm", ["MD5", "SHA-256"])
def test_mjpeg_and_a_relay_behind_digest_and_a_frozen_picture(node, start, tmp_path, algorithm):
    start_node(node, with_face=True)
    ffmpeg("-i", CLIP, "-q:v", 2, tmp_path / "%02d.jpg")
    frames, calls = [it.read_bytes() for it in sorted(tmp_path.glob("[0-9]*.jpg"))], []
    shown = frames[:30]

    def digest(*parts):
        return hashlib.new(algorithm.replace("-", ""), ":".join(parts).encode()).hexdigest()

    class Device(BaseHTTPRequestHandler):
        def is_authorised(self):
            scheme, _, rest = self.headers.get("authorization", "").partition(" ")
            assert scheme != "Basic"
            sent = urllib.request.parse_keqv_list(urllib.request.parse_http_list(rest))
            counts = [sent.get(it, "") for it in ("nc", "cnonce")]
            right = digest(digest("admin", "door", PASSWORD), "n", *counts, "auth", digest(self.command, self.path))
            self.send_response(200 if sent.get("response") == right else 401)
            self.send_header("www-authenticate", 'Basic realm="door"')
            self.send_header("www-authenticate", f'Digest realm="door", nonce="n", qop="auth", algorithm={algorithm}')
            self.end_headers()
            return sent.get("response") == right

        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            calls.extend([self.path] * self.is_authorised())

        def do_GET(self):
            count = int(self.is_authorised())
            while count:
                self.wfile.write(shown[count % len(shown)])
                count += 1
                pace(0.1)

    with ThreadingHTTPServer(("127.0.0.1", 0), Device) as device:
        device.handle_error = lambda *_: None
        threading.Thread(target=device.serve_forever, daemon=True).start()
        url = f"http://admin:{PASSWORD}@127.0.0.1:{device.server_port}"
        gate = Gate(node, start, f"frames = '{url}/video?a=1'\nrelay_url = '{url}/{{action}}'").run()
        eventually(lambda: "/open" in calls)
        if algorithm == "MD5":
            shown[:] = frames[:1]
            eventually(lambda: "frozen" in gate.health()["faults"].get("camera", ""))
            shown[:] = frames[30:]
            eventually(lambda: not gate.health()["faults"])
        device.shutdown()


@pytest.mark.parametrize("realm", ["door", "门禁"])
def test_a_device_with_digest_never_gets_the_password_as_basic(node, start, realm):
    start_node(node)
    schemes = []

    class Device(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            schemes.append(self.headers.get("authorization", "").partition(" ")[0])
            self.send_response(403 if schemes[-1] else 401)
            if not schemes[-1]:
                self.send_header("www-authenticate", f'Digest realm="{realm}", nonce="n"'.encode().decode("latin-1"))
            self.end_headers()

    with serving(ThreadingHTTPServer(("127.0.0.1", 0), Device)) as device:
        url = f"http://admin:{PASSWORD}@127.0.0.1:{device.server_port}"
        gate = Gate(node, start, f"readers = ['-']\nrelay_url = '{url}/open'").run()
        for card in ("1", "7"):
            node.run("people", "add", card, "--name", "Bo", "--cards", card)
            count = len(schemes)
            gate.swipe(card)
            eventually(lambda count=count: len(schemes) > count and gate.health()["faults"])
        assert "Basic" not in schemes
