"""An hour of mixed load with reloads and upgrades, in which memory and descriptors must stay flat.

It needs root, and ip on PATH. docs/endurance.md has the method, and harness.py the set-up.
usage: python benches/leaks.py [MINUTES]
"""

import asyncio
import json
import random
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import bcrypt
import jwt
import psutil
from cryptography.hazmat.primitives.asymmetric import ec
from harness import NODE_PORT, Node, isolate
from traffic import INPUT_TOKENS, ORIGIN, WEBHOOK, WORDS, Traffic, add_door, admin, bearer, routes, traffic, url

SECONDS = 60 * (float(sys.argv[1]) if len(sys.argv) > 1 else 60)
UPGRADES, RELOADS, FILES, OBJECTS = 5, 60, 200, 200
SIGNER = ec.generate_private_key(ec.SECP256R1())


def content(number: int) -> bytes:
    """The first file is too large to stay in memory."""
    return (b"%8d" % number) * (2000 if number else 400_000)


def guarded_routes(folder: Path) -> str:
    (files := folder / "files").mkdir()
    for number in range(FILES):
        (files / f"{number}.txt").write_bytes(content(number))
    (folder / "users").write_bytes(b"ann:" + bcrypt.hashpw(b"secret", bcrypt.gensalt(4)))
    public = jwt.algorithms.ECAlgorithm.to_jwk(SIGNER.public_key(), as_dict=True)
    (folder / "jwks").write_text(json.dumps({"keys": [public]}))
    return f"""
        [[site.route]]
        path = "/files/"
        files = "{files}"
        compress = true
        basic_auth = "{folder}/users"
        [[site.route]]
        path = "/socket"
        origins = ["{ORIGIN}"]
        jwt = {{ jwks = "{folder}/jwks", issuer = "us", audience = "us", key_claim = "sub" }}
    """


def has_exited(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return bool(process.status() == psutil.STATUS_ZOMBIE)
    return True


class Soak:
    def __init__(self, load: Traffic, node: Node, parent: Node) -> None:
        self.load, self.node, self.parent = load, node, parent
        self.processes = [psutil.Process(node.process.pid)]

    async def download(self) -> None:
        """Each has a new connection."""
        number = random.randrange(FILES)
        headers = {"authorization": "Basic YW5uOnNlY3JldA==", "connection": "close"}
        async with self.load.http.get(url(self.node, f"/files/{number}.txt"), headers=headers) as reply:
            self.load.check(await reply.read() == content(number), "a file is whole", reply.status)
        self.load.counts["files"] += 1

    async def converse(self) -> None:
        """Each has a new token."""
        claims = {"iss": "us", "aud": "us", "sub": f"user{random.randrange(50)}", "exp": int(time.time()) + 60}
        headers = bearer(jwt.encode(claims, SIGNER, "ES256"))
        async with self.load.http.ws_connect(url(self.node, "/socket"), headers=headers) as socket:
            for word in range(20):
                await socket.send_str(str(word))
                self.load.check((await socket.receive(30)).data == str(word), "a WebSocket echoes")
                await asyncio.sleep(0.2)
        self.load.counts["WebSockets"] += 1

    async def browse(self) -> None:
        name = str(random.randrange(OBJECTS))
        if random.random() < 0.1:
            await self.load.purge(self.node, name)
        await self.load.fetch(self.node, name)

    async def rotate_key(self) -> None:
        key = (await admin(self.node, "POST", "keys", json={"name": "brief", "tokens_per_minute": 10**6}))["key"]
        try:
            await self.load.stream(key)
        finally:
            await admin(self.node, "DELETE", "keys/brief")

    async def reload(self, turn: int) -> None:
        self.node.config.write_text(self.node.config_text.replace('timeout = "10s"', f'timeout = "{11 + turn}s"'))
        await admin(self.node, "POST", "reload")
        self.load.counts["reloads"] += 1

    async def upgrade(self) -> None:
        self.processes.append(psutil.Process((await admin(self.node, "POST", "upgrade"))["pid"]))
        self.load.counts["upgrades"] += 1

    async def watch(self) -> None:
        """An upgrade resets memory, so they all come in the first sixth of the time."""
        for _ in range(UPGRADES):
            await asyncio.sleep(SECONDS / 6 / UPGRADES)
            await self.upgrade()
        watched = {"The node": self.processes[-1], "Its parent": psutil.Process(self.parent.process.pid)}
        samples: dict[str, list[float]] = {}
        for turn in range(RELOADS * 5):
            await asyncio.sleep(SECONDS / 6 / RELOADS)
            for name, process in watched.items():
                samples.setdefault(f"{name}, MiB", []).append(process.memory_info().rss / (1 << 20))
                samples.setdefault(f"{name}, descriptors", []).append(process.num_fds())
            if turn % 5 == 4:
                await self.reload(turn)
        for what, values in samples.items():
            fifths = [median(values[at : at + RELOADS]) for at in range(0, len(values), RELOADS)]
            print(f"{what}, by fifths of the time:", *(f"{value:.0f}" for value in fifths))
            self.load.check(fifths[4] <= 1.15 * max(fifths[1:3]), "use stays flat", what)

    async def run(self) -> None:
        load, node = self.load, self.node
        order = {"name": "load", "budget": {"tokens": 10**12, "per": "month"}, "tokens_per_minute": 10**9}
        key = (await admin(node, "POST", "keys", json=order))["key"]
        load.repeat(0.2, load.swipe, node, await add_door(node))
        load.repeat(0.2, self.download)
        load.repeat(0.1, self.browse)
        load.repeat(5, self.rotate_key)
        for _ in range(5):
            load.repeat(1, self.converse)
        for _ in range(12):
            load.repeat(0.5, load.stream, key)
        await self.watch()
        await load.finish()

        async def have_exited() -> bool:
            return all(map(has_exited, self.processes[:-1]))

        async def is_billed() -> bool:
            total = (await admin(node, "GET", "usage?since=30d"))["total"]
            billed = total["input_tokens"] + total["output_tokens"]
            return bool(billed == (INPUT_TOKENS + WORDS) * len(load.origin.finished_at))

        await load.until("old processes exit", have_exited)
        await load.until("every token is billed once", is_billed)
        load.check(not any(what.startswith("unanswered") for what in load.counts), "every request is answered")


async def run(node: Node, parent: Node) -> bool:
    async with traffic([node]) as load:
        soak = Soak(load, node, parent)
        try:
            await soak.run()
        finally:
            for process in soak.processes:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        return load.report()


def main() -> bool:
    random.seed(1)
    isolate()
    with tempfile.TemporaryDirectory() as folder, Node(NODE_PORT + 1, extra=routes("10s")) as parent:
        tier = f'parents = ["{url(parent, "")}"]\nparent_ca = "{parent.data}/ca.pem"'
        with Node(workers=2, gates=True, extra=guarded_routes(Path(folder)) + routes("10s", tier) + WEBHOOK) as node:
            return asyncio.run(run(node, parent))


if __name__ == "__main__":
    raise SystemExit(not main())
