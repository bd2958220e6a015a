"""A node on llm-api.toml, and a network between it and its clients that can fail."""

import json
import re
import socket
import socketserver
import ssl
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress

import anthropic
import openai
from conftest import BINARY, ROOT, eventually

sys.path.append(str(ROOT / "examples"))

from resuming import AsyncResuming, Resuming

MESSAGES = [{"role": "user", "content": "Count from one to twenty in words."}]


@contextmanager
def serving(server):
    with server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


class Network(socketserver.ThreadingTCPServer):
    """Relays TCP to a node."""

    def __init__(self, node):
        super().__init__(("127.0.0.1", 0), None)
        self.target, self.sockets = ("127.0.0.1", int(node.address.rpartition(":")[2])), []
        self.unaware = {}
        self.url = f"https://127.0.0.1:{self.server_address[1]}"

    def finish_request(self, near, _):
        def copy(source, sink):
            with suppress(OSError):
                while data := source.recv(1 << 16):
                    sink.sendall(data)
                if sink not in self.unaware:
                    sink.shutdown(socket.SHUT_WR)

        with socket.create_connection(self.target) as far:
            self.sockets += [near, far]
            threading.Thread(target=copy, args=(near, far), daemon=True).start()
            copy(far, near)

    def cut(self, tell_node=True):
        sockets, self.sockets = self.sockets, []
        if not tell_node:
            self.unaware |= {it: it.dup() for it in sockets[1::2] if it.fileno() >= 0}
        for each in sockets[:: 1 if tell_node else 2]:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)


class Gateway:
    def __init__(self, node, network):
        self.node, self.network = node, network
        self.tls = ssl.create_default_context(cafile=node.ca)
        self.key = self.run("keys", "create", "team")["key"]

    def run(self, *words):
        flags = ["--json", "--admin", self.node.admin, "--data-dir", self.node.ca.parent]
        return json.loads(subprocess.check_output([BINARY, *words, *flags]))

    def options(self, sdk, path):
        http = sdk.DefaultHttpxClient(transport=Resuming(verify=self.tls), trust_env=False)
        return {"base_url": self.network.url + path, "api_key": self.key, "max_retries": 0, "http_client": http}

    def openai(self):
        return openai.OpenAI(**self.options(openai, "/v1"), timeout=60)

    def async_openai(self):
        http = openai.DefaultAsyncHttpxClient(transport=AsyncResuming(verify=self.tls), trust_env=False)
        return openai.AsyncOpenAI(**self.options(openai, "/v1") | {"http_client": http}, timeout=60)

    def anthropic(self):
        return anthropic.Anthropic(**self.options(anthropic, ""), timeout=60)

    def billed(self, generations):
        """Input, output, cached and estimated tokens, once that many generations have ended."""

        def total():
            found = self.run("usage", "--since", "1h")["total"]
            return found["generations"] >= generations and found

        found = eventually(total)
        assert found["generations"] == generations
        return [found[f"{kind}_tokens"] for kind in ("input", "output", "cached", "estimated")]


@contextmanager
def gateway_to(serve_text, port):
    """Every origin of the example is replaced by this one."""
    text = (ROOT / "proxy-config/examples/llm-api.toml").read_text().replace("[::]:8443", "127.0.0.1:0")
    node = serve_text(re.sub(r'url = ".*"', f'url = "http://127.0.0.1:{port}"', text))
    with serving(Network(node)) as network:
        yield Gateway(node, network)
