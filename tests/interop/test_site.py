"""A whole site behind the node alone: a Vite application with video, FastAPI, gRPC-web and MCP."""

import asyncio
import hashlib
import socket
import ssl
import subprocess
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import av
import grpc
import httpx2
import numpy
import pytest
import uvicorn
from aioquic.asyncio import QuicConnectionProtocol, connect
from aioquic.h3.connection import H3Connection
from aioquic.quic.configuration import QuicConfiguration
from conftest import eventually
from fastapi import FastAPI, Form, HTTPException, Request, UploadFile, WebSocket
from fastapi.responses import RedirectResponse
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.server.mcpserver import MCPServer
from playwright.sync_api import expect
from test_chromium import key_pin

HERE = Path(__file__).parent
api = FastAPI()


@api.post("/login")
def login(user: str = Form()):
    response = RedirectResponse("/me", 303)
    response.set_cookie("user", user, secure=True, httponly=True)
    return response


@api.get("/me")
def me(request: Request):
    if "user" not in request.cookies:
        raise HTTPException(401)
    return request.cookies["user"]


@api.post("/upload")
async def upload(request: Request, file: UploadFile):
    return [me(request), hashlib.sha256(await file.read()).hexdigest()]


@api.websocket("/chat")
async def chat(peer: WebSocket):
    await peer.accept()
    async for text in peer.iter_text():
        await peer.send_text(f"{peer.cookies['user']}: {text}")


@contextmanager
def running(app, listener):
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=1))
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    eventually(lambda: server.started)
    yield
    server.should_exit = True
    thread.join()


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([HERE / "node_modules/.bin/vite", "build", HERE / "shop", "--outDir", folder], check=True)
    with av.open(str(folder / "film.webm"), "w") as film:
        video = film.add_stream("libvpx", 10, {"deadline": "realtime"}, width=320, height=240, bit_rate=8_000_000)
        for picture in numpy.random.default_rng(0).integers(0, 255, (80, 240, 320, 3), numpy.uint8):
            film.mux(video.encode(av.VideoFrame.from_ndarray(picture)))
        film.mux(video.encode())
    return folder


@pytest.fixture
def site(serve_text, built, tmp_path, request):
    methods = {
        "Split": grpc.unary_stream_rpc_method_handler(lambda message, _: iter(message.split())),
        "Fail": grpc.unary_stream_rpc_method_handler(lambda _, call: call.abort(grpc.StatusCode.NOT_FOUND, "无此人")),
    }
    shop = grpc.server(ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("shop.v1.Shop", methods)])
    health_pb2_grpc.add_HealthServicer_to_server(statuses := health.HealthServicer(), shop)
    port = shop.add_insecure_port("127.0.0.1:0")
    shop.start()
    with socket.create_server(str(tmp_path / "api.sock"), family=socket.AF_UNIX) as listener, running(api, listener):
        node = serve_text(f"""
            listener = [{{ address = "127.0.0.1:0", quic = "{getattr(request, "param", "quinn")}" }}]
            [[site]]
            hosts = ["*"]
            [[site.route]]
            path = "/"
            files = "{built}"
            fallback = "/index.html"
            [[site.route]]
            path = "/api/"
            origins = ["unix:{tmp_path}/api.sock"]
            rewrite = "/"
            [[site.route]]
            path = "/shop.v1.Shop/"
            origins = ["http://127.0.0.1:{port}"]
            grpc_web = true
            health_check = {{ path = "grpc", every = "100ms", fall = 1, rise = 1 }}
        """)
        node.statuses = statuses
        yield node
    shop.stop(0).wait()


def test_an_application_and_its_video_come_over_http3(site, chromium):
    page = chromium(
        f"--origin-to-force-quic-on={site.address}", f"--ignore-certificate-errors-spki-list={key_pin(site.address)}"
    )
    seen, devtools = set(), page.context.new_cdp_session(page)
    devtools.on(
        "Network.responseReceived",
        lambda it: seen.add((it["type"], it["response"]["status"], it["response"]["protocol"])),
    )
    devtools.send("Network.enable")
    page.goto(f"https://{site.address}/orders/7")
    expect(page.locator("output")).to_have_text("Page /orders/7")
    page.locator("video").evaluate("video => { video.currentTime = 7; return video.play() }")
    page.wait_for_function("document.querySelector('video').ended")
    assert seen >= {("Document", 200, "h3"), ("Script", 200, "h3"), ("Media", 206, "h3")}


def test_a_user_logs_in_uploads_and_chats(site, page):
    page.goto(f"https://{site.address}/")
    results = page.evaluate("""async () => {
        const before = await fetch("/api/me");
        const login = await fetch("/api/login", { method: "POST", body: new URLSearchParams({ user: "ann" }) });
        const body = new FormData();
        body.append("file", new Blob([new Uint8Array(8 << 20).fill(7)]));
        const upload = await fetch("/api/upload", { method: "POST", body });
        const socket = new WebSocket(`wss://${location.host}/api/chat`);
        socket.onopen = () => socket.send("hello");
        const answer = await new Promise((resolve) => (socket.onmessage = socket.onerror = resolve));
        return [before.status, await login.json(), await upload.json(), answer.data];
    }""")
    assert results == [401, "ann", ["ann", hashlib.sha256(b"\7" * (8 << 20)).hexdigest()], "ann: hello"]


def test_a_page_calls_grpc(site, page):
    page.goto(f"https://{site.address}/")
    for form in ("text", "binary"):
        assert page.evaluate(f"call('{form}', 'Split', 'a bb ccc')") == [["a", "bb", "ccc"], 0, ""]
        assert page.evaluate(f"call('{form}', 'Fail', 'a')") == [[], 5, "无此人"]


def test_health_follows_what_a_grpc_server_says(site):
    def healthy():
        lines = urllib.request.urlopen(f"http://{site.admin}/metrics").read().decode().splitlines()
        return [it[-1] for it in lines if it.startswith("menshen_origin_healthy") and "shop" in it]

    for status, expected in (
        (health_pb2.HealthCheckResponse.NOT_SERVING, "0"),
        (health_pb2.HealthCheckResponse.SERVING, "1"),
    ):
        site.statuses.set("", status)
        eventually(lambda expected=expected: healthy() == [expected])


class Http3(QuicConnectionProtocol):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.http, self.events = H3Connection(self._quic), asyncio.Queue()

    def quic_event_received(self, event):
        for each in self.http.handle_event(event):
            self.events.put_nowait(each)


@pytest.mark.parametrize("site", ["quinn", "s2n-quic"], indirect=True)
def test_a_websocket_over_http3_survives_a_change_of_address(site):
    async def say(client, word):
        client.http.send_data(0, bytes([0x81, 0x80 + len(word), 0, 0, 0, 0]) + word, False)
        client.transmit()
        return (await client.events.get()).data[2:]

    async def talk():
        settings = QuicConfiguration(alpn_protocols=["h3"], cafile=str(site.ca), server_name="localhost")
        async with connect(
            "127.0.0.1", int(site.address.split(":")[1]), configuration=settings, create_protocol=Http3
        ) as client:
            head = {":method": "CONNECT", ":protocol": "websocket", ":scheme": "https", ":authority": "localhost"}
            head |= {":path": "/api/chat", "sec-websocket-version": "13", "cookie": "user=ann"}
            client.http.send_headers(0, [(name.encode(), value.encode()) for name, value in head.items()])
            client.transmit()
            assert (b":status", b"200") in (await client.events.get()).headers
            assert client.http.received_settings[0x08] == 1
            assert await say(client, b"wifi") == b"ann: wifi"

            old, moved = client._transport, socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
            new, _ = await asyncio.get_running_loop().create_datagram_endpoint(lambda: client, sock=moved)
            old.close()
            assert await say(client, b"5g") == b"ann: 5g"
        new.close()

    asyncio.run(asyncio.wait_for(talk(), 30))


def test_each_session_stays_with_one_of_two_stateful_mcp_servers(serve_text):
    def app(name):
        tools = MCPServer(name)
        tools.add_tool(lambda: name, name="name")
        return tools.streamable_http_app()

    async def session(node):
        async with (
            httpx2.AsyncClient(verify=ssl.create_default_context(cafile=node.ca), trust_env=False, timeout=30) as http,
            Client(streamable_http_client(f"https://{node.address}/mcp", http_client=http), mode="legacy") as client,
        ):
            return "".join([(await client.call_tool("name", {})).content[0].text for _ in range(3)])

    with ExitStack() as stack:
        urls = []
        for name in "ab":
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            urls.append(f"http://127.0.0.1:{listener.getsockname()[1]}")
            stack.enter_context(running(app(name), listener))
        sites = f'site = [{{ hosts = ["*"], route = [{{ path = "/", origins = {urls} }}] }}]'
        node = serve_text(f'workers = 1\nlistener = [{{ address = "127.0.0.1:0" }}]\n{sites}')
        assert {asyncio.run(session(node)) for _ in range(12)} == {"aaa", "bbb"}
