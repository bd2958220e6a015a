"""Counts the bytes that a node copies while it relays 64 MiB each way, by the code that copies them.

The node runs under Valgrind's DHAT, which records every memcpy and memmove with its stack. Needs
valgrind, and a curl with HTTP/3.  harness.py has the set-up.
usage: python benches/copies.py [PART_OF_A_CASES_NAME]
"""

import base64
import hashlib
import json
import re
import socket
import subprocess
import sys
import tempfile
import threading
import tomllib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from harness import ROOT, binary, require

MIB = 1 << 20
BODY = bytes(range(256)) * (64 * MIB // 256)
# The client's protocol as curl's flag, the QUIC stack, and the origin's protocol.
CASES = {
    "HTTP/1.1": ("--http1.1", "off", "h1"),
    "HTTP/2": ("--http2", "off", "h2"),
    "HTTP/3, quinn": ("--http3-only", "quinn", "h3"),
    "HTTP/3, s2n-quic": ("--http3-only", "s2n-quic", "h3"),
    "WebSocket": ("", "off", "h1"),
}
# These copy only on a caller's behalf.
HELPERS = {"core", "alloc", "std", "bytes", "hashbrown"}
OUR_CRATES = {
    tomllib.loads(manifest.read_text())["package"]["name"].replace("-", "_")
    for manifest in [ROOT / "Cargo.toml", *ROOT.glob("crates/*/Cargo.toml")]
}


class Origin(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        self.answer(200, "Content-Length", str(len(BODY)), self.rfile.read(len(BODY)))

    def do_GET(self) -> None:
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        accept = base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
        self.answer(101, "Sec-WebSocket-Accept", accept, b"")
        self.wfile.write(self.rfile.read(len(BODY)))
        self.close_connection = True

    def answer(self, status: int, name: str, value: str, body: bytes) -> None:
        self.send_response_only(status)
        self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


@contextmanager
def node(command: list[str], folder: Path, listener: str, route: str) -> Iterator[int]:
    folder.mkdir()
    (folder / "menshen.toml").write_text(
        f'workers = 1\nadmin.address = "127.0.0.1:0"\n[[listener]]\naddress = "127.0.0.1:0"\n'
        f'{listener}\n[[site]]\nhosts = ["*"]\n[[site.route]]\npath = "/"\n{route}\n'
    )
    serve = [*command, "serve", "--json", "--config", "menshen.toml"]
    with subprocess.Popen(serve, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            assert process.stdout is not None
            address = json.loads(process.stdout.readline())["listeners"][0]["address"]
            yield int(address.rsplit(":", 1)[1])
        finally:
            process.terminate()


def echo_by_curl(flag: str, port: int, ca: Path) -> bytes:
    curl = ["curl", "-sS", "--noproxy", "*", "-m", "600", flag, "--cacert", str(ca)]
    send = ["-H", "Expect:", "--data-binary", "@-", f"https://127.0.0.1:{port}/"]
    return subprocess.run([*curl, *send], input=BODY, stdout=subprocess.PIPE, check=True).stdout


def echo_by_tunnel(port: int) -> bytes:
    with socket.create_connection(("127.0.0.1", port), timeout=600) as tunnel:
        tunnel.sendall(
            b"GET / HTTP/1.1\r\nHost: a\r\nConnection: upgrade\r\nUpgrade: websocket\r\n"
            b"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13\r\n\r\n"
        )
        reader = tunnel.makefile("rb")
        while reader.readline().strip():
            pass
        tunnel.sendall(BODY)
        return reader.read(len(BODY))


def copier(stack: list[str]) -> str:
    """Returns the innermost caller's crate. A symbol that mentions a Menshen crate counts as Menshen."""
    for frame in stack[1:]:
        crates = re.findall(r"(?<![\w:])(\w+)::", frame) or ["C code"]
        if OUR_CRATES.intersection(crates):
            return "menshen"
        if others := [crate for crate in crates if crate not in HELPERS]:
            return str(others[0])
    return "menshen"


def measure(folder: Path, origin: int, case: tuple[str, str, str]) -> Any:
    flag, quic, protocol = case
    route = f'origins = ["http://127.0.0.1:{origin}"]'
    # A second node stands in front of the origin, to speak HTTP/2 and HTTP/3 for it.
    with node([binary()], folder / "behind", "", route) as behind:
        if flag:
            route = (
                f'origins = ["https://127.0.0.1:{behind}"]\norigin_protocol = "{protocol}"\n'
                'origin_ca = "../behind/data/ca.pem"'
            )
        dhat = ["valgrind", "--tool=dhat", "--mode=copy", "--dhat-out-file=copies.json", binary()]
        listener = f'quic = "{quic}"' if flag else "tls = false"
        with node(dhat, folder / "node", listener, route) as port:
            ca = folder / "node/data/ca.pem"
            echoed = echo_by_curl(flag, port, ca) if flag else echo_by_tunnel(port)
    if echoed != BODY:
        raise SystemExit("the body did not come back whole")
    return json.loads((folder / "node/copies.json").read_text())


def main() -> None:
    require("valgrind", "curl")
    origin = ThreadingHTTPServer(("127.0.0.1", 0), Origin)
    threading.Thread(target=origin.serve_forever, daemon=True).start()
    for name, case in CASES.items():
        if not all(word in name for word in sys.argv[1:]):
            continue
        with tempfile.TemporaryDirectory() as folder:
            profile = measure(Path(folder), origin.server_port, case)
        copied: Counter[str] = Counter()
        ours: Counter[str] = Counter()
        for point in profile["pps"]:
            stack = [profile["ftbl"][index] for index in point["fs"]]
            copied[copier(stack)] += point["tb"]
            if copier(stack) == "menshen":
                ours[" ".join(stack[1:2]).split(": ", 1)[-1].split(" (in ")[0]] += point["tb"]
        own = copied.pop("menshen", 0)
        rest = [f"{crate} {size / MIB:.0f}" for crate, size in copied.most_common() if size > MIB]
        print(f"{name}: MiB copied by menshen {own / MIB:.2f}; by {', '.join(rest) or 'no other'}")
        for function, size in ours.most_common(3):
            print(f"    {size / MIB:6.2f} {function[:150]}", flush=True)


if __name__ == "__main__":
    main()
