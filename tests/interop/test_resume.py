"""Clients that resume by themselves, through a route with `resume`: a browser's EventSource, and MCP's SDK."""

import asyncio
import socket
import ssl
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import pytest
import uvicorn
from llm import Network, serving
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.streamable_http import EventStore


@pytest.fixture
def in_front_of(serve_text):
    with ExitStack() as stack:

        def start(port):
            node = serve_text(f"""
                listener = [{{ address = "127.0.0.1:0" }}]
                [[site]]
                hosts = ["*"]
                route = [{{ path = "/", origins = ["http://127.0.0.1:{port}"], resume = "60s" }}]
            """)
            return node, stack.enter_context(serving(Network(node)))

        yield start


class Feed(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("content-type", "text/event-stream" if self.path == "/feed" else "text/html")
        self.end_headers()
        if self.path == "/feed":
            self.server.streams += 1
            self.wfile.write(b"retry: 50\ndata: 1\n\ndata: ")
            self.server.go_on.wait()
            self.wfile.write(b"2\n\ndata: 3\n\n: bye\n\n")


def test_an_event_source_gets_each_event_once_and_stops_at_the_end(in_front_of, page):
    with serving(ThreadingHTTPServer(("127.0.0.1", 0), Feed)) as origin:
        origin.streams, origin.go_on = 0, threading.Event()
        _, network = in_front_of(origin.server_port)
        page.goto(network.url)
        page.evaluate("seen = []; source = new EventSource('/feed'); source.onmessage = (it) => seen.push(it.data); 0")
        page.wait_for_function("seen.length")
        network.cut()
        origin.go_on.set()
        page.wait_for_function("source.readyState == EventSource.CLOSED")
        assert (page.evaluate("seen"), origin.streams) == (["1", "2", "3"], 1)


class NumberingStore(EventStore):
    count = 0

    async def store_event(self, stream_id, message):
        self.count += 1
        return str(self.count)

    async def replay_events_after(self, last_event_id, send_callback):
        return None


@pytest.mark.parametrize(("mode", "store"), [("auto", None), ("legacy", None), ("legacy", NumberingStore())])
def test_a_tool_call_survives_a_lost_connection_and_runs_once(mode, store, in_front_of):
    tools, calls, progress, was_cut = MCPServer("tools"), [], [], asyncio.Event()

    @tools.tool()
    async def count(ctx: Context) -> str:
        calls.append(1)
        for step in (1, 2, 3):
            await ctx.report_progress(step)
            await was_cut.wait()
        return "done"

    async def on_progress(step, *_):
        progress.append(step)
        if step == 1:
            network.cut(tell_node=mode == "legacy")
            was_cut.set()

    async def call():
        server = uvicorn.Server(uvicorn.Config(tools.streamable_http_app(event_store=store), log_level="error"))
        running = asyncio.create_task(server.serve([listener]))
        tls = ssl.create_default_context(cafile=node.ca)
        async with (
            httpx2.AsyncClient(verify=tls, trust_env=False, timeout=30) as http,
            Client(streamable_http_client(f"{network.url}/mcp", http_client=http), mode=mode) as client,
        ):
            result = await client.call_tool("count", {}, 30, on_progress)
        server.should_exit = server.force_exit = True
        await running
        return result.content[0].text

    with socket.create_server(("127.0.0.1", 0)) as listener:
        node, network = in_front_of(listener.getsockname()[1])
        assert (asyncio.run(call()), progress, calls) == ("done", [1, 2, 3], [1])
