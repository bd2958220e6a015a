"""Fills `resume_size`, `resume_memory` and `prompt_memory` on a node with the default limits and capped memory.

It needs root. docs/endurance.md has the method, and harness.py the set-up.
usage: python benches/llm_memory.py [CAP_IN_MIB [MORE_CONFIG]]
"""

import asyncio
import io
import json
import sys
from collections import Counter
from contextlib import suppress

import aiohttp
from aiohttp import web
from harness import NODE_PORT, STATIC_ORIGIN_PORT, Node, capped, peak_rss_bytes
from traffic import CHAT, NO_ANSWER, admin, bearer, routes

CAP = int(sys.argv[1]) if len(sys.argv) > 1 else 2048
PLAIN, KEYS, MIB = NODE_PORT + 2, 100, 1 << 20
EVENT = b"data: %b\n\n" % json.dumps({"choices": [{"delta": {"content": "a" * 16_000}}]}).encode()


class Crowd:
    def __init__(self, node: Node, http: aiohttp.ClientSession, keys: list[str]) -> None:
        self.node, self.http, self.keys = node, http, keys
        self.held, self.written, self.release = 0, 0, asyncio.Event()

    async def provide(self, request: web.BaseRequest) -> web.StreamResponse:
        """Streams as many MiB as the request asks for. Without a number, it holds the prompt until released."""
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        with suppress(ConnectionError):
            async for _ in request.content.iter_any():
                pass
            if not (mebibytes := int(request.headers.get("x-mib", 0))):
                self.held += 1
                await self.release.wait()
            await response.prepare(request)
            for _ in range(mebibytes * MIB // len(EVENT)):
                await response.write(EVENT)
                self.written += 1
        return response

    async def post(self, key: str, prompt: bytes = b"", **headers: str) -> aiohttp.ClientResponse:
        """The node adds `stream_options` to the prompt, for a key with a budget."""
        body = prompt or b'{"model": "m", "stream": true}'
        fields = {name.replace("_", "-"): value for name, value in headers.items()}
        fields |= bearer(key) | {"content-type": "application/json"}
        return await self.http.post(f"http://127.0.0.1:{PLAIN}{CHAT}", data=io.BytesIO(body), headers=fields)

    async def replay(self, mebibytes: int) -> int:
        """Reads a whole answer, and returns the status of a request to have it again."""
        async with await self.post(self.keys[0], x_mib=str(mebibytes)) as first:
            async for _ in first.content.iter_any():
                pass
        async with await self.post(self.keys[0], last_event_id=first.headers["menshen-stream-id"]) as again:
            return int(again.status)

    async def abandon_answers(self) -> None:
        for key in self.keys:
            (await self.post(key, x_mib="64")).close()
        written = -1
        while written != (written := self.written):
            await asyncio.sleep(2)

    async def send_prompts(self) -> Counter[int]:
        """Sends one after another, and the origin holds them all."""
        words = "a" * (63 * MIB)
        prompt = json.dumps({"model": "m", "stream": True, "messages": [{"role": "user", "content": words}]}).encode()

        async def status(key: str) -> int:
            async with await self.post(key, prompt) as reply:
                return int(reply.status)

        self.release.clear()
        requests = []
        for key in self.keys[:24]:
            held = self.held
            requests.append(request := asyncio.create_task(status(key)))
            while self.held == held and not request.done():
                await asyncio.sleep(0.01)
        self.release.set()
        return Counter(await asyncio.gather(*requests))

    def note(self, what: str) -> None:
        print(f"{what}; at most {peak_rss_bytes(self.node.process.pid) >> 20} MiB resident so far", flush=True)

    async def run(self) -> bool:
        await (origin := web.ServerRunner(web.Server(self.provide))).setup()
        await web.TCPSite(origin, "127.0.0.1", STATIC_ORIGIN_PORT).start()
        replays = [await self.replay(15), await self.replay(500)]
        self.note(f"Replays of 15 and 500 MiB get {replays}")
        before = await self.send_prompts()
        self.note(f"Prompts of 63 MiB get {dict(before)}")
        await self.abandon_answers()
        self.note(f"{KEYS} keys have each left an answer of 64 MiB unread")
        after = await self.send_prompts()
        self.note(f"Prompts of 63 MiB then get {dict(after)}")
        return replays == [200, 410] and set(before) == set(after) == {200, 503}


async def main() -> bool:
    extra = f'{routes("10m")}[[listener]]\naddress = "127.0.0.1:{PLAIN}"\ntls = false\n{"".join(sys.argv[2:])}'
    with Node(workers=2, gates=True, extra=extra) as node, capped(node, CAP):
        orders = [{"name": f"k{each}", "budget": {"tokens": 10**12, "per": "day"}} for each in range(KEYS)]
        keys = [(await admin(node, "POST", "keys", json=order))["key"] for order in orders]
        async with aiohttp.ClientSession() as http:
            try:
                return await Crowd(node, http, keys).run()
            except NO_ANSWER as error:
                print(f"{error!r}. The node's exit status: {node.process.wait(10)}")
                return False


if __name__ == "__main__":
    raise SystemExit(not asyncio.run(main()))
