"""Chromium itself, through the proxy over HTTP/3."""

import base64
import hashlib
import queue
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from conftest import stay_silent_for
from playwright.sync_api import expect

PAGE = b"<ol></ol><script>new EventSource('/stream').onmessage = (m) => document.querySelector('ol').append(m.data)</script>"


@pytest.fixture
def origin():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            is_stream = self.path == "/stream"
            self.send_response(200)
            self.send_header("content-type", "text/event-stream" if is_stream else "text/html")
            self.end_headers()
            if not is_stream:
                self.wfile.write(PAGE)
                return
            server.streams += 1
            for word in iter(server.words.get, None):
                self.wfile.write(f"data: {word}\n\n".encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.words, server.streams = queue.Queue(), 0
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.words.put(None)
        server.shutdown()


def key_pin(address):
    host, port = address.split(":")
    certificate = ssl.get_server_certificate((host, int(port)))
    key = subprocess.check_output(["openssl", "x509", "-pubkey", "-noout"], input=certificate, text=True)
    return base64.b64encode(hashlib.sha256(base64.b64decode("".join(key.splitlines()[1:-1]))).digest()).decode()


@pytest.mark.parametrize("stack", ["quinn", "s2n-quic"])
def test_a_page_and_its_event_source_come_over_http3(serve_text, chromium, origin, stack):
    route = f'[[site.route]]\npath = "/"\norigins = ["http://127.0.0.1:{origin.server_port}"]\nread_timeout = "1s"'
    address = serve_text(
        f'[[listener]]\naddress = "127.0.0.1:0"\nquic = "{stack}"\n[[site]]\nhosts = ["*"]\n{route}'
    ).address
    page = chromium(f"--origin-to-force-quic-on={address}", f"--ignore-certificate-errors-spki-list={key_pin(address)}")
    protocols, devtools = {}, page.context.new_cdp_session(page)
    devtools.on("Network.responseReceived", lambda it: protocols.update({it["type"]: it["response"]["protocol"]}))
    devtools.send("Network.enable")

    page.goto(f"https://{address}/")
    origin.words.put("one")
    expect(page.locator("ol")).to_have_text("one")
    stay_silent_for(2.5)
    origin.words.put("two")

    expect(page.locator("ol")).to_have_text("onetwo")
    assert (protocols["Document"], protocols["EventSource"], origin.streams) == ("h3", "h3", 1)
