"""A node and a gate, and the programs around a door: MediaMTX, Mosquitto and a webhook's receiver."""

import base64
import json
import os
import queue
import socket
import subprocess
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import paho.mqtt.client as mqtt
from conftest import BINARY, TEST_DATA, eventually, free_port
from standardwebhooks import Webhook

CLIP = TEST_DATA / "clips/a/help.mkv"
SECRET = "whsec_" + base64.b64encode(b"a signing secret of thirty bytes").decode()
PASSWORD = "s3cr#t@1"
RELAY = """relay = ['/bin/sh', '-c', 'echo "$0" >> pulses', '{action}']"""


def ffmpeg(*words):
    subprocess.run(["ffmpeg", "-v", "error", "-y", *map(str, words)], check=True)


def wait_for_port(port):
    eventually(lambda: socket.create_connection(("127.0.0.1", port))).close()


def start_node(node, extra="", with_face=False, rights=""):
    """Ann has the card 068,55881, and the face of the person in CLIP if asked. The gate is "door"."""
    node.config = node.folder / "menshen.toml"
    listener = f"listener = [{{ address = '127.0.0.1:{free_port()}' }}]"
    node.config.write_text(
        f"{listener}\nsite = [{{ hosts = ['*'], route = [{{ path = '/v1/', service = 'gates' }}] }}]\n{extra}"
    )
    node.serve("--config", node.config)
    if with_face:
        ffmpeg("-i", CLIP.with_name("again.mkv"), "-frames:v", 1, node.folder / "ann.jpg")
    node.run("people", "add", "ann", "--name", "Ann Lee", "--cards", "068,55881", *["--consent", "ann.jpg"] * with_face)
    node.run("gates", "add", "door", "--rights", rights, "--token-file", "gate.token")


class Gate:
    """`more` is lines for its config."""

    def __init__(self, node, start, more):
        self.node, self.start, self.lines = node, start, queue.Queue()
        config = f"nodes = ['{node.url}']\ntoken_file = 'gate.token'\nca = 'data/ca.pem'\ndeadline_ms = 4000\n{more}"
        (node.folder / "gate.toml").write_text(config)

    def command(self, *words):
        words = [BINARY, "gate", *words, "--config", "gate.toml"]
        return subprocess.run(
            words, cwd=self.node.folder, env=self.node.env, capture_output=True, text=True, check=False
        )

    def run(self, *words):
        words = words or [BINARY, "gate", "run", "--config", "gate.toml", "--state-dir", "state"]
        with (self.node.folder / "gate.log").open("w") as log:
            self.process = self.start(
                *words, env=self.node.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log
            )
        threading.Thread(target=self.read, daemon=True).start()
        eventually(lambda: "is running" in self.log() or self.process.poll() is not None)
        assert "is running" in self.log()
        return self

    def read(self):
        with suppress(ValueError):
            for line in self.process.stdout:
                self.lines.put(json.loads(line))

    def next(self):
        return self.lines.get(timeout=60)

    def admitted(self):
        return next(it for it in iter(self.next, None) if it.get("decision") == "allow")

    def swipe(self, card):
        os.write(self.process.stdin.fileno(), f"{card}\n".encode())

    def log(self):
        return (self.node.folder / "gate.log").read_text()

    def health(self):
        return self.node.run("gates", "list")[0].get("health") or {}

    def pulses(self):
        return (self.node.folder / "pulses").read_text().split()


class RtspServer:
    """MediaMTX, with ffmpeg as the camera behind it."""

    def __init__(self, folder, start, video, method="digest"):
        self.start, self.video, self.port = start, video, free_port()
        self.url = f"rtsp://admin:{PASSWORD}@127.0.0.1:{self.port}/door"
        users = [{"user": "any", "permissions": [{"action": "publish"}]}]
        users.append({"user": "admin", "pass": PASSWORD, "permissions": [{"action": "read"}]})
        config = dict.fromkeys(["rtmp", "hls", "webrtc", "srt"], False) | {"paths": {"door": {}}, "logLevel": "warn"}
        config |= {"rtspAddress": f"127.0.0.1:{self.port}", "rtspTransports": ["tcp"], "rtspAuthMethods": [method]}
        (folder / "mediamtx.yml").write_text(json.dumps(config | {"authInternalUsers": users}))
        self.play()

    def play(self):
        self.server = self.start("mediamtx", "mediamtx.yml")
        wait_for_port(self.port)
        words = ["-re", "-stream_loop", "-1", "-i", self.video, "-c", "copy", "-f", "rtsp", "-rtsp_transport", "tcp"]
        self.camera = self.start("ffmpeg", "-nostdin", "-v", "fatal", *words, f"rtsp://127.0.0.1:{self.port}/door")

    def stop(self):
        for process in (self.camera, self.server):
            process.kill()
            process.wait()


class Broker:
    """Mosquitto, which writes each message to disk, and a subscriber whose session it keeps."""

    def __init__(self, folder, start, rules="topic readwrite #"):
        self.start, self.port, self.messages = start, free_port(), []
        self.config = f"[mqtt]\nurl = 'mqtt://127.0.0.1:{self.port}'\nuser = 'menshen'\npassword = '{PASSWORD}'\n"
        subprocess.run(["mosquitto_passwd", "-c", "-b", folder / "passwords", "menshen", PASSWORD], check=True)
        lines = [f"listener {self.port} 127.0.0.1", "password_file passwords", "log_dest none"]
        lines += ["persistence true", "autosave_on_changes true", "autosave_interval 1", "acl_file rules"]
        (folder / "rules").write_text(f"user menshen\n{rules}\n")
        (folder / "mosquitto.conf").write_text("\n".join(lines + ["user root"] * (os.geteuid() == 0)))
        self.serve()
        subscribed = threading.Event()
        self.client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, "subscriber", clean_session=False)
        self.client.username_pw_set("menshen", PASSWORD)
        self.client.reconnect_delay_set(1, 1)
        self.client.on_connect = lambda client, *_: client.subscribe("#", qos=1)
        self.client.on_subscribe = lambda *_: subscribed.set()
        self.client.on_message = lambda _, __, it: self.messages.append((it.topic, it.payload.decode()))
        self.client.connect("127.0.0.1", self.port)
        self.client.loop_start()
        assert subscribed.wait(60)

    def serve(self):
        self.process = self.start("mosquitto", "-c", "mosquitto.conf")
        wait_for_port(self.port)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def events(self):
        return [json.loads(payload) for topic, payload in self.messages if topic.endswith("/event")]

    def latest(self):
        return {topic: payload for topic, payload in dict(self.messages).items() if payload}


class Receiver:
    """Keeps each webhook that Standard Webhooks' own library accepts."""

    def __init__(self):
        self.port, self.received = free_port(), []
        self.config = f"[[webhook]]\nurl = 'http://127.0.0.1:{self.port}/menshen'\nsecret = '{SECRET}'\n"
        self.serve()

    def serve(self):
        received = self.received

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                received.append(Webhook(SECRET).verify(body, dict(self.headers)) | {"id": self.headers["webhook-id"]})
                self.send_response(204)
                self.end_headers()

        self.server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        threading.Thread(target=self.server.serve_forever, args=[0.05], daemon=True).start()

    def kill(self):
        self.server.shutdown()
        self.server.server_close()
