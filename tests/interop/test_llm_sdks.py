"""OpenAI's and Anthropic's SDKs and a browser through llm-api.toml, against an origin that plays the providers."""

import asyncio
import json
import os
import re
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anthropic
import openai
import pytest
from conftest import ROOT, stay_silent_for
from llm import MESSAGES, gateway_to, serving

# Past the example's heartbeat.
THINKING = 16
FETCH_EXAMPLE = re.search(r"```js\n(.*?)```", (ROOT / "docs/llm.md").read_text(), re.DOTALL)[1]
CHAT_USAGE = {"prompt_tokens": 30, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 20}}
RESPONSE_USAGE = {"input_tokens": 30, "output_tokens": 2, "input_tokens_details": {"cached_tokens": 20}}


class Provider(BaseHTTPRequestHandler):
    """A stream says "one", waits for `go_on`, and says "two". Some models behave otherwise."""

    def do_GET(self):
        self.whole({"data": [{"id": "gpt-5"}, {"id": "claude-5"}, {"id": "whisper"}]})

    def do_POST(self):
        self.prompt = json.loads(self.rfile.read(int(self.headers["content-length"])))
        credentials = [self.headers[name] for name in ("authorization", "api-key", "x-api-key") if name in self.headers]
        self.server.asked.append((self.path, self.prompt["model"], *credentials))
        if self.prompt["model"] == "gpt-4o":
            return self.whole({"error": {"message": "slow down"}}, 429)
        getattr(self, "answer_" + self.path.rpartition("/")[2])()

    def begin(self, content_type, status=200):
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.end_headers()

    def whole(self, document, status=200):
        self.begin("application/json", status)
        self.wfile.write(json.dumps(document).encode())

    def event(self, **data):
        name = f"event: {data['type']}\n" if "type" in data else ""
        self.wfile.write(f"{name}data: {json.dumps(data)}\n\n".encode())

    def words(self):
        yield "one"
        if self.prompt["model"] == "gpt-endless":
            self.rfile.read(1)
            return self.server.cancelled.set()
        self.server.go_on.wait()
        if self.prompt["model"] == "gpt-thinking":
            stay_silent_for(THINKING)
        yield "two"

    def answer_embeddings(self):
        self.whole({"data": [{"embedding": [0.5]}], "usage": {"prompt_tokens": 30, "total_tokens": 30}})

    def answer_completions(self):
        if not self.prompt.get("stream"):
            return self.whole({"choices": [{"message": {"content": "".join(self.words())}}], "usage": CHAT_USAGE})
        self.begin("text/event-stream")
        for word in self.words():
            self.event(choices=[{"index": 0, "delta": {"content": word}}])
        if self.prompt["stream_options"]["include_usage"]:
            self.event(choices=[], usage=CHAT_USAGE)
        self.wfile.write(b"data: [DONE]\n\n")

    def answer_responses(self):
        self.begin("text/event-stream")
        self.event(type="response.created", response={"usage": None})
        for word in self.words():
            self.event(type="response.output_text.delta", delta=word)
        self.event(type="response.completed", response={"usage": RESPONSE_USAGE})

    def answer_messages(self):
        self.begin("text/event-stream")
        usage = {"input_tokens": 10, "cache_read_input_tokens": 20, "output_tokens": 1}
        self.event(type="message_start", message={"role": "assistant", "content": [], "usage": usage})
        self.event(type="content_block_start", index=0, content_block={"type": "text", "text": ""})
        for word in self.words():
            self.event(type="content_block_delta", index=0, delta={"type": "text_delta", "text": word})
        self.event(type="content_block_stop", index=0)
        self.event(type="message_delta", delta={"stop_reason": "end_turn"}, usage={"output_tokens": 2})
        self.event(type="message_stop")


@pytest.fixture
def origin():
    with serving(ThreadingHTTPServer(("127.0.0.1", 0), Provider)) as server:
        server.cancelled, server.go_on, server.asked = threading.Event(), threading.Event(), []
        yield server


@pytest.fixture
def gateway(serve_text, origin):
    with gateway_to(serve_text, origin.server_port) as gateway:
        yield gateway


def chat(gateway, model="gpt-5"):
    with gateway.openai().chat.completions.create(model=model, messages=MESSAGES, stream=True) as stream:
        yield from (chunk.choices[0].delta.content for chunk in stream)


def responses(gateway):
    stream = gateway.openai().responses.create(model="gpt-5", input="hello", stream=True)
    return (event.delta for event in stream if event.type == "response.output_text.delta")


def messages(gateway, model="claude-5"):
    with gateway.anthropic().messages.stream(model=model, max_tokens=50, messages=MESSAGES) as stream:
        yield from stream.text_stream


@pytest.mark.parametrize("api", [chat, responses, messages])
def test_a_broken_stream_goes_on_and_is_billed_once(api, gateway, origin):
    words = api(gateway)
    assert next(words) == "one"
    gateway.network.cut()
    origin.go_on.set()
    assert list(words) == ["two"]
    assert (len(origin.asked), gateway.billed(1)) == (1, [30, 2, 20, 0])


def test_a_heartbeat_does_not_upset_the_sdk(gateway, origin):
    origin.go_on.set()
    assert list(chat(gateway, "gpt-thinking")) == ["one", "two"]


def test_closing_a_silent_stream_stops_the_generation(gateway, origin):
    words = chat(gateway, "gpt-endless")
    next(words)
    assert not origin.cancelled.is_set()
    words.close()
    assert origin.cancelled.wait(10)
    assert gateway.billed(1)[3] > 0


def test_a_stream_that_cannot_be_resumed_raises_the_cause(gateway, origin):
    words = chat(gateway, "gpt-endless")
    next(words)
    gateway.run("keys", "revoke", "team")
    with pytest.raises(RuntimeError, match="unauthorized"):
        next(words)


def test_the_async_sdk_resumes_and_cancels(gateway, origin):
    async def run():
        ask = gateway.async_openai().chat.completions.create
        broken = await ask(model="gpt-5", messages=MESSAGES, stream=True)
        await anext(broken)
        gateway.network.cut()
        origin.go_on.set()
        assert [chunk.choices[0].delta.content async for chunk in broken] == ["two"]
        async with await ask(model="gpt-endless", messages=MESSAGES, stream=True) as endless:
            await anext(endless)

    asyncio.run(run())
    assert origin.cancelled.wait(10) and len(origin.asked) == 2


def test_the_sdks_own_retry_joins_the_first_answer(gateway, origin):
    def answer_the_second_try(request):
        if request.headers["x-stainless-retry-count"] != "0":
            origin.go_on.set()

    http = openai.DefaultHttpxClient(
        verify=gateway.tls, trust_env=False, event_hooks={"request": [answer_the_second_try]}
    )
    client = gateway.openai().with_options(http_client=http, max_retries=5, timeout=2)
    answer = client.chat.completions.create(model="gpt-5", messages=MESSAGES, extra_headers={"Idempotency-Key": "1"})
    assert answer.choices[0].message.content == "onetwo"
    assert (len(origin.asked), gateway.billed(1)) == (1, [30, 2, 20, 0])


def test_each_origin_gets_its_own_credential_path_and_name_for_the_model(gateway, origin):
    origin.go_on.set()
    assert list(chat(gateway, "gpt-4o")) == list(messages(gateway)) == ["one", "two"]
    assert origin.asked == [
        ("/v1/chat/completions", "gpt-4o", "Bearer OPENAI_KEY"),
        ("/openai/v1/chat/completions", "our-deployment", "AZURE_KEY"),
        ("/v1/messages", "claude-5", "ANTHROPIC_KEY"),
    ]


def test_both_sdks_list_the_models(gateway):
    for client in (gateway.openai(), gateway.anthropic()):
        assert [model.id for model in client.models.list()] == ["gpt-5", "claude-5", "gpt-4o", "small"]


def test_both_sdks_show_why_a_key_was_refused(gateway):
    gateway.run("keys", "set", "team", "--budget", "30/month", "--models", "text-*,claude-5")
    gateway.openai().embeddings.create(model="text-embedding-3", input="hello", encoding_format="float")
    with pytest.raises(openai.PermissionDeniedError, match="may not use the model") as forbidden:
        next(chat(gateway))
    with pytest.raises(anthropic.RateLimitError, match="has spent its 30 tokens") as spent:
        next(messages(gateway))
    assert (forbidden.value.code, spent.value.body["error"]["type"]) == ("model_not_allowed", "rate_limit_error")
    assert forbidden.value.request_id and spent.value.request_id
    assert spent.value.response.headers["x-ratelimit-remaining-tokens"] == "0"


@pytest.fixture
def ask_in_browser(gateway, page):
    """Begins a chat with the manual's `fetch` example, as the page's `stream`."""
    page.goto(gateway.network.url)
    page.evaluate(f"window.events = {FETCH_EXAMPLE}; 0")

    def ask(model):
        body = json.dumps({"model": model, "stream": True, "messages": MESSAGES})
        init = {"method": "POST", "body": body, "headers": {"authorization": f"Bearer {gateway.key}"}}
        script = """init => {
            window.aborter = new AbortController();
            window.stream = events("/v1/chat/completions", { ...init, signal: aborter.signal });
            return stream.next();
        }"""
        assert "one" in page.evaluate(script, init)["value"]

    return ask


def test_the_fetch_example_resumes(ask_in_browser, page, gateway, origin):
    ask_in_browser("gpt-5")
    gateway.network.cut()
    origin.go_on.set()
    token, done = page.evaluate("Array.fromAsync(stream)")
    assert ("two" in token, done, len(origin.asked)) == (True, "[DONE]", 1)


def test_aborting_a_fetch_stops_the_generation(ask_in_browser, page, origin):
    ask_in_browser("gpt-endless")
    page.evaluate("aborter.abort()")
    assert origin.cancelled.wait(10)


def test_leaving_the_fetch_examples_loop_stops_the_generation_over_http1_too(gateway, origin):
    body = json.dumps({"model": "gpt-endless", "stream": True, "messages": MESSAGES})
    init = json.dumps({"method": "POST", "body": body, "headers": {"authorization": f"Bearer {gateway.key}"}})
    script = (
        f"{FETCH_EXAMPLE} for await (const _ of events('{gateway.network.url}/v1/chat/completions', {init})) break;"
    )
    env = {"PATH": os.environ["PATH"], "NODE_EXTRA_CA_CERTS": gateway.node.ca}
    subprocess.run(["node", "--input-type=module", "-e", script], env=env, check=True, timeout=30)
    assert origin.cancelled.wait(10)
