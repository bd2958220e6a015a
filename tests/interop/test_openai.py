"""The OpenAI SDK through llm-api.toml, against a local origin that plays a model."""

import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import openai
import pytest
from conftest import stay_silent_for

# Past the default read_timeout, and past the example's heartbeat.
THINKING = 16


class Model(BaseHTTPRequestHandler):
    """The request's model name says how to behave."""

    def do_POST(self):
        model = json.loads(self.rfile.read(int(self.headers["content-length"])))["model"]
        if model == "whole":
            stay_silent_for(THINKING)
            self.begin("application/json")
            message = {"role": "assistant", "content": "all at once"}
            self.wfile.write(json.dumps({"choices": [{"index": 0, "message": message}]}).encode())
            return
        self.begin("text/event-stream")
        self.token("one")
        if model == "endless":
            self.rfile.read(1)
            self.server.cancelled.set()
            return
        self.server.first_token_seen.wait()
        stay_silent_for(THINKING)
        self.token("two")
        self.wfile.write(b"data: [DONE]\n\n")

    def begin(self, content_type):
        self.send_response(200)
        self.send_header("content-type", content_type)
        self.end_headers()

    def token(self, text):
        chunk = {"choices": [{"index": 0, "delta": {"content": text}}]}
        self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())


@pytest.fixture
def origin():
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        server.cancelled, server.first_token_seen = threading.Event(), threading.Event()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def ask(serve, origin):
    node = serve("llm-api.toml", origin.server_port)
    tls = ssl.create_default_context(cafile=node.ca)
    client = openai.OpenAI(
        base_url=f"https://{node.address}/v1",
        api_key="unused",
        max_retries=0,
        timeout=60,
        http_client=openai.DefaultHttpxClient(verify=tls, trust_env=False),
    )
    messages = [{"role": "user", "content": "hello"}]
    return lambda model, **more: client.chat.completions.create(model=model, messages=messages, **more)


def test_a_completion_arrives_after_a_long_wait(ask):
    assert ask("whole").choices[0].message.content == "all at once"


def test_tokens_arrive_as_they_are_made_and_after_a_silence(ask, origin):
    stream = ask("pausing", stream=True)
    assert next(stream).choices[0].delta.content == "one"
    origin.first_token_seen.set()
    assert [chunk.choices[0].delta.content for chunk in stream] == ["two"]


def test_closing_a_silent_stream_stops_the_generation(ask, origin):
    stream = ask("endless", stream=True)
    next(stream)
    assert not origin.cancelled.is_set()
    stream.close()
    assert origin.cancelled.wait(5)
