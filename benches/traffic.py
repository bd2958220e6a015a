"""The mixed load of faults.py and leaks.py: a stand-in origin, and clients that check every answer against it."""

import asyncio
import itertools
import json
import random
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import aiohttp
import httpx
from aiohttp import web
from harness import STATIC_ORIGIN_PORT, Node

ORIGIN = f"http://127.0.0.1:{STATIC_ORIGIN_PORT}"
# The same at every node, as behind one name: a stream resumes only at its own URL.
HOST = "localhost"
CHAT = "/v1/chat/completions"
WORDS, INPUT_TOKENS, PATIENCE = 20, 10, 60
NO_ANSWER = (aiohttp.ClientError, TimeoutError)
WEBHOOK = f'[[webhook]]\nurl = "{ORIGIN}/hook"\nsecret = "whsec_{"A" * 32}"\n'


def routes(resume: str, parents: str = "") -> str:
    return f"""
        [[site.route]]
        path = "/v1/chat/"
        origins = ["{ORIGIN}"]
        llm = true
        managed_keys = true
        resume = "{resume}"
        [[site.route]]
        path = "/objects/"
        origins = ["{ORIGIN}"]
        cache = true
        {parents}
    """


def url(node: Node, path: str) -> str:
    return f"https://127.0.0.1:{node.port}{path}"


def bearer(token: str) -> dict[str, str]:
    return {"authorization": f"Bearer {token}"}


async def admin(node: Node, method: str, path: str, **options: Any) -> Any:
    """Each call has a new connection, since an old one may lead to a process that has been replaced."""
    reply = await asyncio.to_thread(
        node.admin.request, method, f"/v1/{path}", headers={"connection": "close"}, **options
    )
    if reply.is_error:
        raise httpx.HTTPError(f"{method} {path}: {reply.text}")
    return reply.json() if "json" in reply.headers.get("content-type", "") else reply.content


class Origin:
    """An LLM provider, a site with versioned objects, a WebSocket echo, and a webhook that refuses 1 call in 50."""

    def __init__(self) -> None:
        self.generations: Counter[str] = Counter()
        self.finished_at: dict[str, float] = {}
        self.versions: Counter[str] = Counter()
        # The place of each trace id among the webhook's first arrivals.
        self.delivered: dict[str, int] = {}
        self.app = web.Application()
        self.app.add_routes(
            [
                web.post(CHAT, self.chat),
                web.get("/objects/{name}", self.object),
                web.get("/socket", self.echo),
                web.post("/hook", self.hook),
            ]
        )

    async def chat(self, request: web.Request) -> web.StreamResponse:
        body = await request.json()
        usage = {"choices": [], "usage": {"prompt_tokens": INPUT_TOKENS, "completion_tokens": WORDS}}
        if not body.get("stream"):
            return web.json_response(usage)
        self.generations[question := body["user"]] += 1
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        with suppress(ConnectionError):
            await response.prepare(request)
            for word in range(WORDS):
                chunk = {"choices": [{"delta": {"content": f"{question}.{word}"}}]}
                await response.write(f"data: {json.dumps(chunk)}\n\n".encode())
                await asyncio.sleep(0.1)
            self.finished_at[question] = time.monotonic()
            await response.write(f"data: {json.dumps(usage)}\n\ndata: [DONE]\n\n".encode())
        return response

    async def object(self, request: web.Request) -> web.Response:
        version = self.versions[request.match_info["name"]]
        headers = {"cache-control": "max-age=3600", "etag": f'"{version}"'}
        if request.headers.get("if-none-match") == headers["etag"]:
            return web.Response(status=304, headers=headers)
        return web.Response(text=f"{version:<20000}", headers=headers)

    async def echo(self, request: web.Request) -> web.WebSocketResponse:
        await (socket := web.WebSocketResponse()).prepare(request)
        async for message in socket:
            await socket.send_str(message.data)
        return socket

    async def hook(self, request: web.Request) -> web.Response:
        event = await request.json()
        if random.random() < 0.02:
            return web.Response(status=503)
        self.delivered.setdefault(event["data"]["trace_id"], len(self.delivered))
        return web.Response()


class Traffic:
    def __init__(self, nodes: list[Node], http: aiohttp.ClientSession) -> None:
        self.nodes, self.http, self.origin = nodes, http, Origin()
        self.numbers, self.is_over = itertools.count(), False
        self.jobs: list[asyncio.Task[None]] = []
        self.counts: Counter[str] = Counter()
        self.failures: Counter[str] = Counter()
        self.kills: dict[Node, list[float]] = defaultdict(list)
        # The node that began each whole answer, by question.
        self.answered: dict[str, Node] = {}
        self.decided: dict[Node, list[str]] = defaultdict(list)
        self.arrivals = {"the webhook": self.origin.delivered}
        # The oldest version of an object that a node may still serve.
        self.oldest: Counter[tuple[Node, str]] = Counter()

    def check(self, holds: object, rule: str, detail: object = "") -> None:
        if not holds:
            self.failures[rule] += 1
            if self.failures[rule] <= 5:
                print(f"FAILED: {rule}: {detail}", flush=True)

    async def until(self, rule: str, holds: Callable[[], Awaitable[object]]) -> None:
        deadline = time.monotonic() + PATIENCE
        while not await holds():
            if time.monotonic() > deadline:
                return self.check(False, rule, f"not in {PATIENCE} s")
            await asyncio.sleep(0.2)

    def repeat(self, pause: float, job: Callable[..., Awaitable[object]], *arguments: object) -> None:
        async def run() -> None:
            while not self.is_over:
                try:
                    await job(*arguments)
                except NO_ANSWER as error:
                    self.counts[f"unanswered ({job.__name__}, {type(error).__name__})"] += 1
                await asyncio.sleep(random.uniform(0, 2 * pause))

        self.jobs.append(asyncio.create_task(run()))

    async def stream(self, key: str) -> None:
        """Asks once, hangs up after one event in ten, and resumes at any node."""
        question, began, headers = str(next(self.numbers)), time.monotonic(), bearer(key)
        body = {"model": "m", "stream": True, "user": question, "messages": [{"role": "user", "content": "a " * 999}]}
        node = holder = random.choice(self.nodes)
        events: list[str] = []

        async def read() -> str:
            """Returns how the stream ended, or nothing if it should be resumed."""
            async with self.http.post(url(node, CHAT), json=body, headers=headers) as reply:
                if not reply.ok:
                    code = (await reply.json())["error"]["code"]
                    return "" if code == "stream_unreachable" else str(code)
                headers.setdefault("last-event-id", reply.headers.get("menshen-stream-id", ""))
                while (event := await reply.content.readuntil(b"\n\n")).endswith(b"\n\n"):
                    fields = dict(line.split(": ", 1) for line in event.decode().strip().splitlines())
                    headers["last-event-id"] = fields.get("id", headers["last-event-id"])
                    events.append(fields["data"])
                    if random.random() < 0.1:
                        reply.close()
                        return ""
                return "whole"

        try:
            end = await read()
        except NO_ANSWER:
            if "last-event-id" not in headers:
                raise
            end = ""
        while not end and time.monotonic() < began + PATIENCE:
            await asyncio.sleep(0.2)
            node = random.choice(self.nodes)
            self.counts["resumptions"] += 1
            with suppress(*NO_ANSWER):
                end = await read()
        self.counts[f"streams {end}"] += 1
        due = [json.dumps({"choices": [{"delta": {"content": f"{question}.{word}"}}]}) for word in range(WORDS)]
        due.append("[DONE]")
        self.check(events == due[: len(events)], "each event comes once, in order", events[-2:])
        self.check(self.origin.generations[question] <= 1, "nothing is generated twice", question)
        if end == "whole":
            self.check(events == due, "a stream that ends well is whole", events[-2:])
            self.answered[question] = holder
        else:
            is_lost = end == "stream_expired" and any(kill > began for kill in self.kills[holder])
            self.check(is_lost, "a stream fails only if its node is killed", (end, holder.port, node.port, len(events)))

    async def fetch(self, node: Node, name: str) -> None:
        oldest = self.oldest[node, name]
        async with self.http.get(url(node, f"/objects/{name}")) as reply:
            text, detail = await reply.text(), (node.port, name, reply.status, reply.headers.getall("cache-status", []))
        self.counts["cached objects"] += 1
        self.check(reply.ok and int(text) >= oldest, "no purged object is served", (*detail, oldest, text[:99].strip()))

    async def purge(self, node: Node, name: str) -> int:
        """Changes the object at the origin. Returns its version if the node confirms the purge, and otherwise 0."""
        self.origin.versions[name] += 1
        version, order = self.origin.versions[name], {"url": f"https://{HOST}/objects/{name}"}
        headers = {"authorization": node.admin.headers["authorization"]}
        async with self.http.post(f"{node.admin.base_url}/v1/purge", json=order, headers=headers) as reply:
            self.counts[f"purges {reply.status}"] += 1
            if not reply.ok:
                return 0
        self.oldest[node, name] = version
        return version

    async def swipe(self, node: Node, gate: str) -> None:
        async with self.http.post(url(node, "/v1/recognize?card=1"), headers=bearer(gate)) as reply:
            answer = await reply.json()
        self.counts[f"decisions {answer.get('decision', reply.status)}"] += 1
        if answer.get("decision") in ("allow", "deny"):
            self.decided[node].append(answer["trace_id"])

    async def check_events(self) -> None:
        await asyncio.gather(*(self.check_arrivals(*each) for each in self.arrivals.items()))

    async def check_arrivals(self, destination: str, arrived: dict[str, int]) -> None:
        decided = {node: list(traces) for node, traces in self.decided.items()}

        async def has_all() -> bool:
            return all(trace in arrived for traces in decided.values() for trace in traces)

        await self.until(f"every decision reaches {destination}", has_all)
        for node, traces in decided.items():
            places = [arrived[trace] for trace in traces if trace in arrived]
            overtaken = [pair for pair in itertools.pairwise(places) if pair[0] > pair[1]]
            self.check(not overtaken, f"a node's decisions reach {destination} in order", (node.port, overtaken))

    async def finish(self) -> None:
        self.is_over = True
        await asyncio.gather(*self.jobs)
        await self.check_events()

    def report(self) -> bool:
        print(*(f"{count:,} {what}" for what, count in sorted(self.counts.items())), sep="\n")
        print(f"Failed: {dict(self.failures)}" if self.failures else "Every check held")
        return not self.failures


async def add_door(node: Node) -> str:
    """Returns the token of a gate that admits card 1."""
    await admin(node, "PUT", "people/ann", json={"name": "Ann", "cards": ["1"]})
    return str((await admin(node, "POST", "gates", json={"id": "lobby"}))["token"])


@asynccontextmanager
async def traffic(nodes: list[Node]) -> AsyncIterator[Traffic]:
    connector, timeout = aiohttp.TCPConnector(ssl=False, limit=0), aiohttp.ClientTimeout(sock_read=30)
    async with aiohttp.ClientSession(connector=connector, timeout=timeout, headers={"host": HOST}) as http:
        it = Traffic(nodes, http)
        await (runner := web.AppRunner(it.origin.app, access_log=None, shutdown_timeout=1)).setup()
        await web.TCPSite(runner, "127.0.0.1", STATIC_ORIGIN_PORT).start()
        try:
            yield it
        finally:
            for job in it.jobs:
                job.cancel()
            await runner.cleanup()
