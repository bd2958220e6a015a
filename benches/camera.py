"""Benchmarks a gate with an RTSP camera: the time from a face to the relay, the idle cost, and memory over restarts.

docs/performance.md has the method, and harness.py the set-up. It needs ffmpeg and MediaMTX. Exits 1 on a missed target.
"""

import argparse
import json
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from statistics import median

import av
import psutil
from harness import Node, binary, peak_rss_bytes, require, rss_kib, test_data

RATE, KEY_INTERVAL = 25, 50
IDLE_FRAMES, CYCLE_FRAMES, FACE_FRAMES = 500, 200, 40
# Who comes in each cycle, and how many frames after a key frame. Another clip of theirs is enrolled.
VISITS = [("a/help", "a/again", 8), ("b/milk", "b/bird", 25), ("c/learn", "c/book", 42)]
H264 = "-c:v libx264 -preset veryfast -sc_threshold 0"
H265 = "-c:v libx265 -preset ultrafast -x265-params scenecut=0:bframes=0:open-gop=0:log-level=0"
# Each stream's height, its sensor's noise, and its encoder.
STREAMS = {
    "480p H.264": (480, 2, f"{H264} -crf 23"),
    "1080p H.264": (1080, 2, f"{H264} -crf 23"),
    "1080p H.264, noisy, 4 Mbit/s": (1080, 4, f"{H264} -b:v 4M -maxrate 4M -bufsize 4M"),
    "1080p H.265, noisy, 2 Mbit/s": (1080, 4, f"{H265} -b:v 2M -maxrate 2M -bufsize 2M"),
}
APPEARANCES = [IDLE_FRAMES + index * CYCLE_FRAMES + offset for index, (*_, offset) in enumerate(VISITS)]
RESTART_SECONDS = 20


def ffmpeg(*words: str | int | Path) -> None:
    subprocess.run(["ffmpeg", "-nostdin", "-v", "error", "-y", *map(str, words)], check=True)


def encode(name: str, folder: Path) -> Path:
    """An empty room, in which each visitor then stands for a moment."""
    height, noise, encoder = STREAMS[name]
    file = folder / f"{list(STREAMS).index(name)}.mkv"
    if file.exists():
        return file
    inputs = [word for clip, *_ in VISITS for word in ("-i", test_data(f"clips/{clip}.mkv"))]
    # The room is the wall beside the first visitor.
    steps = [f"[0]trim=end_frame=1,crop=140:480:500:0,scale={height * 16 // 18 * 2}:{height},format=yuv420p,"]
    steps[0] += f"loop=-1:1,setpts=N/{RATE}/TB,fps={RATE}[v0]"
    for index, first in enumerate(APPEARANCES):
        clip = f"[{index}]fps={RATE},trim=end_frame={FACE_FRAMES},scale=-2:{height},format=yuv420p,crop=iw/2:ih"
        steps.append(f"{clip},setpts=(N+{first})/{RATE}/TB[c{index}]")
        steps.append(f"[v{index}][c{index}]overlay=(W-w)/2:0:eof_action=pass[v{index + 1}]")
    graph = f"{';'.join(steps)};[v{len(VISITS)}]noise=alls={noise}:allf=t"
    frames, draft = IDLE_FRAMES + len(VISITS) * CYCLE_FRAMES, folder / "draft.mkv"
    ffmpeg(
        *inputs, "-filter_complex", graph, "-frames:v", frames, *encoder.split(), "-bf", 0, "-g", KEY_INTERVAL, draft
    )
    return draft.rename(file)


@contextmanager
def running(*command: str | Path, folder: Path) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def play(video: Path, node: Node, cycles: int, has_idle: bool = True) -> Generator[int]:
    """Serves the video over RTSP with Digest, and yields each frame's number just before it is sent."""
    port = node.port + 1
    users = [{"user": "any", "permissions": [{"action": "publish"}]}]
    users.append({"user": "gate", "pass": "secret", "permissions": [{"action": "read"}]})
    config = {"rtspAddress": f"127.0.0.1:{port}", "rtspTransports": ["tcp"], "rtspAuthMethods": ["digest"]}
    others = dict.fromkeys(["rtmp", "hls", "webrtc", "srt"], False)
    (node.folder / "rtsp.yml").write_text(
        json.dumps({**config, **others, "authInternalUsers": users, "paths": {"door": {}}})
    )
    with running("mediamtx", "rtsp.yml", folder=node.folder), av.open(video) as source:
        while socket.socket().connect_ex(("127.0.0.1", port)):
            time.sleep(0.05)
        packets = [(bytes(it), it.is_keyframe) for it in source.demux(video=0) if it.size]
        order = [*range(IDLE_FRAMES * has_idle), *list(range(IDLE_FRAMES, len(packets))) * cycles]
        with av.open(f"rtsp://127.0.0.1:{port}/door", "w", "rtsp", options={"rtsp_transport": "tcp"}) as output:
            stream, began = output.add_stream_from_template(source.streams.video[0]), time.monotonic()
            for count, number in enumerate(order):
                packet = av.Packet(packets[number][0])
                packet.stream, packet.is_keyframe = stream, packets[number][1]
                packet.time_base, packet.pts, packet.dts = Fraction(1, RATE), count, count
                time.sleep(max(0, began + count / RATE - time.monotonic()))
                yield number
                output.mux(packet)


@contextmanager
def gate_at(node: Node) -> Iterator[tuple[int, list[float]]]:
    """Yields the gate's process id, and the times at which its relay is called."""
    pulses: list[float] = []

    class Relay(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            pulses.append(time.monotonic())
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response_only(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Relay) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        words = [f"--node=https://localhost:{node.port}", f"--ca={node.data / 'ca.pem'}", "--token-file=gate.token"]
        words += [f"--frames=rtsp://gate:secret@127.0.0.1:{node.port + 1}/door", f"--models={test_data('models')}"]
        words += [f"--relay-url=http://127.0.0.1:{relay.server_port}/", "--state-dir=state"]
        with running(binary(), "gate", "run", *words, folder=node.folder) as gate:
            yield gate.pid, pulses
        relay.shutdown()


def measure(name: str, video: Path, node: Node, cycles: int) -> bool:
    with gate_at(node) as (pid, pulses):
        appeared, busy = [], {}
        for number in play(video, node, cycles):
            if number in APPEARANCES:
                appeared.append(time.monotonic())
            elif number in (IDLE_FRAMES // 4, IDLE_FRAMES - 1):
                busy[number / RATE] = sum(psutil.Process(pid).cpu_times()[:2])
        peak = peak_rss_bytes(pid) >> 20
    (start, before), (end, after) = busy.items()
    idle = (after - before) / (end - start)
    waits = [min((it - at for it in pulses if 0 < it - at < 4), default=float("inf")) * 1000 for at in appeared]
    admitted = [it for it in waits if it < float("inf")]
    print(
        f"| {name} | {idle:.1%} | {len(admitted)} of {len(waits)} | {median(waits):.0f} | {max(waits):.0f} | {peak} |",
        flush=True,
    )
    return idle < 0.2 and median(waits) <= 300


def soak(video: Path, node: Node, minutes: float) -> bool:
    with gate_at(node) as (pid, pulses):
        end, restarts = time.monotonic() + 60 * minutes, 0
        while time.monotonic() < end:
            with closing(play(video, node, 1, has_idle=False)) as frames:
                for _ in zip(range(RESTART_SECONDS * RATE), frames, strict=False):
                    pass
            restarts += 1
            if restarts % 15 == 1:
                print(
                    f"{restarts} restarts: {rss_kib(pid) >> 10} MiB, {psutil.Process(pid).num_fds()} descriptors",
                    flush=True,
                )
        peak = peak_rss_bytes(pid) >> 20
    print(f"{restarts} restarts and {len(pulses)} admissions; at most {peak} MiB resident")
    return peak < 200


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--videos", type=Path, help="keep the encoded videos in this folder")
    parser.add_argument("--cycles", type=int, default=4, help="how often each of three people comes")
    parser.add_argument("--only", choices=STREAMS, help="measure one stream")
    parser.add_argument("--soak", type=float, metavar="MINUTES", help="restart the camera again and again instead")
    options = parser.parse_args()
    require("ffmpeg", "mediamtx")
    with tempfile.TemporaryDirectory() as scratch, Node(port=24460 if options.soak else 24450, gates=True) as node:
        folder = options.videos or Path(scratch)
        for clip, enrolled, _ in VISITS:
            ffmpeg("-i", test_data(f"clips/{enrolled}.mkv"), "-frames:v", 1, "-q:v", 2, node.folder / "photo.jpg")
            node.enrol(clip[0], [node.folder / "photo.jpg"])
        token = node.add_gate("balanced", rights=["offline"])["authorization"].split()[1]
        (node.folder / "gate.token").write_text(token)
        if options.soak:
            return soak(encode(options.only or "1080p H.264", folder), node, options.soak)
        videos = {name: encode(name, folder) for name in STREAMS if options.only in (None, name)}
        print("| Stream | A core, while idle | Admitted | Median ms | Slowest | Peak MiB |\n|---|---|---|---|---|---|")
        return min([measure(name, video, node, options.cycles) for name, video in videos.items()])


if __name__ == "__main__":
    sys.exit(not main())
