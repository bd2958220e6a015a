"""Kills, cuts off and fills the disks of a centre and two edges, and kills NATS and Mosquitto, under mixed load.

It needs root, and nats-server, mosquitto, mosquitto_sub, ip and nft on PATH.
docs/endurance.md has the method, and harness.py the set-up.
usage: python benches/faults.py [SEED]
"""

import asyncio
import json
import os
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, closing, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
from harness import NODE_PORT, Node, isolate, require
from traffic import (
    CHAT,
    INPUT_TOKENS,
    NO_ANSWER,
    WEBHOOK,
    WORDS,
    Traffic,
    add_door,
    admin,
    bearer,
    routes,
    traffic,
    url,
)

# The load has its own random numbers, so that the seed alone decides the faults.
PLAN = random.Random(int(sys.argv[1]) if len(sys.argv) > 1 else 1)
PARENT_PORT, STAFF, CLOSINGS = NODE_PORT + 9, 1000, 8
# A crash may lose 2 s of usage. The rest allows for a busy machine.
UNSAVED_SECONDS = 2 + 1
MONTH = f"{datetime.now(UTC).replace(day=1) - timedelta(days=1):%Y-%m}"


class Member(Node):
    """A node whose data folder is a small tmpfs. It reaches NATS and its parent at an address of its own."""

    def __init__(self, number: int, token: str = "") -> None:
        self.name, self.token = f"edge {number}" if token else "the centre", token
        self.link = f"127.0.1.{number + 1}"
        fleet = f'[fleet]\nnats = ["nats://{self.link}:4222"]\n'
        if token:
            parents = f'parents = ["http://{self.link}:{PARENT_PORT}"]'
            extra = f'{routes("2m", parents)}{fleet}role = "edge"\njoin_token_file = "token"'
        else:
            listener = f'[[listener]]\naddress = "0.0.0.0:{PARENT_PORT}"\ntls = false\n'
            broker = f'[mqtt]\nurl = "mqtt://{self.link}:1883"\n'
            extra = f'{routes("2m")}{listener}{WEBHOOK}{broker}{fleet}role = "centre"'
        super().__init__(NODE_PORT + number, workers=2, gates=True, extra=extra)

    def start(self) -> None:
        if not self.data.exists():
            (self.folder / "token").write_text(self.token)
            self.data.mkdir()
            subprocess.run(["mount", "-t", "tmpfs", "-o", "size=128m,mode=700", "menshen", self.data], check=True)
        super().start()

    def __exit__(self, *_: object) -> None:
        self.stop()
        subprocess.run(["umount", self.data], check=True)
        super().__exit__()


class Program:
    def __init__(self, name: str, *command: str | Path) -> None:
        self.name, self.command = name, command
        self.start()

    def start(self) -> None:
        self.process = subprocess.Popen(self.command, stderr=subprocess.DEVNULL)

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()


def start_broker(folder: Path) -> Program:
    """It writes each message to disk, for a subscriber whose session it keeps."""
    lines = ["listener 1883", "allow_anonymous true", "user root", "max_queued_messages 0", "persistence true"]
    lines += [f"persistence_location {folder}", "autosave_on_changes true", "autosave_interval 1"]
    (config := folder / "mosquitto.conf").write_text("\n".join(lines))
    return Program("Mosquitto", "mosquitto", "-c", config)


async def subscribe(arrivals: dict[str, int]) -> None:
    """Notes the place of each trace id among the broker's first arrivals."""
    words = ["mosquitto_sub", "-c", "-i", "trial", "-q", "1", "-t", "menshen/gates/+/event"]
    while True:
        process = await asyncio.create_subprocess_exec(*words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        assert process.stdout
        try:
            async for line in process.stdout:
                arrivals.setdefault(json.loads(line)["trace_id"], len(arrivals))
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()
        await asyncio.sleep(0.2)


@contextmanager
def full_disk(node: Member, spare: int = 0) -> Iterator[None]:
    with tempfile.TemporaryFile(dir=node.data, buffering=0) as filler:
        with suppress(OSError):
            while True:
                filler.write(bytes(1 << 20))
        filler.truncate(filler.tell() - spare)
        yield


@contextmanager
def cut_off(node: Member) -> Iterator[None]:
    rules = f"type filter hook input priority 0; ip daddr {node.link} drop; ip saddr {node.link} drop;"
    subprocess.run(["nft", f"table ip cut {{ chain in {{ {rules} }}; }}"], check=True)
    yield
    subprocess.run(["nft", "delete table ip cut"], check=True)


class Trial:
    def __init__(self, load: Traffic, nodes: list[Member]) -> None:
        self.load, self.nodes, self.centre = load, nodes, nodes[0]
        # Each dead key's refusal, and the nodes that have given it.
        self.dead: dict[str, tuple[str, set[Node]]] = {}
        self.purged, self.leave_days, self.closed_export = 0, 0, b""

    @asynccontextmanager
    async def killed(self, victim: Member | Program) -> AsyncIterator[None]:
        victim.stop()
        if isinstance(victim, Member):
            self.load.kills[victim].append(time.monotonic())
        yield
        await asyncio.to_thread(victim.start)

    async def ask(self, node: Node, key: str) -> str:
        async with self.load.http.post(url(node, CHAT), json={"model": "m"}, headers=bearer(key)) as reply:
            return "admitted" if reply.ok else str((await reply.json())["error"]["code"])

    async def probe(self, node: Node, keys: list[str] | None = None) -> bool:
        """Returns whether the node refuses these dead keys, or else the latest."""
        keys = keys or list(self.dead)[-3:]
        for key in keys:
            refusal, known_at = self.dead[key]
            is_known, answer = node in known_at, await self.ask(node, key)
            self.load.counts["uses of dead keys"] += 1
            self.load.check(answer == refusal or not is_known, f"a key stays {refusal}", (node.port, answer))
            if answer == refusal:
                known_at.add(node)
        return all(node in self.dead[key][1] for key in keys)

    async def new_key(self, name: str, budget: int) -> str:
        order = {"name": name, "budget": {"tokens": budget, "per": "month"}}
        return str((await admin(self.centre, "POST", "keys", json=order))["key"])

    async def counted(self, name: str) -> list[int]:
        replies = [await asyncio.to_thread(node.admin.get, f"/v1/keys/{name}") for node in self.nodes]
        return [reply.json().get("tokens_this_month", -1) for reply in replies]

    async def spend_a_key(self, name: str) -> None:
        key = await self.new_key(name, 1)

        async def is_at_least(tokens: int) -> bool:
            return min(await self.counted(name)) >= tokens

        await self.load.until("a new key reaches every node", lambda: is_at_least(0))
        await self.ask(PLAN.choice(self.nodes), key)
        await self.load.until("spending reaches every node", lambda: is_at_least(1))
        self.dead[key] = ("insufficient_quota", set())
        await self.check_keys()

    async def revoke_and_purge(self, name: str, key: str) -> None:
        """The centre may be down or full. Only what it confirms must hold."""
        with suppress(httpx.HTTPError):
            await admin(self.centre, "DELETE", f"keys/{name}")
            self.dead[key] = ("unauthorized", {self.centre})
        with suppress(*NO_ANSWER):
            self.purged = await self.load.purge(self.centre, "fleet") or self.purged

    async def check_keys(self, rule: str = "every node refuses dead keys") -> None:
        async def are_refused() -> bool:
            with suppress(*NO_ANSWER):
                return all([await self.probe(node, list(self.dead)) for node in self.nodes])
            return False

        await self.load.until(rule, are_refused)

    async def check_purge(self) -> None:
        async def has_purged() -> bool:
            return all(edge["has_purged"] for edge in (await admin(self.centre, "GET", "nodes"))["nodes"])

        await self.load.until("a purge reaches every edge", has_purged)
        for node in self.nodes:
            self.load.oldest[node, "fleet"] = self.purged
            await self.load.fetch(node, "fleet")

    async def check_spending(self) -> None:
        load, each = self.load, INPUT_TOKENS + WORDS
        due = each * sum(
            not any(0 <= kill - load.origin.finished_at[question] < UNSAVED_SECONDS for kill in load.kills[node])
            for question, node in load.answered.items()
        )

        async def is_counted() -> bool:
            return min(await self.counted("load")) >= due

        await load.until("a kill loses only the last seconds' spending", is_counted)
        counted = max(await self.counted("load"))
        load.check(counted <= each * len(load.origin.finished_at), "nothing is billed twice", counted)
        load.counts["tokens in whole answers"], load.counts["tokens billed"] = each * len(load.answered), counted

    async def export(self) -> bytes:
        return bytes(await admin(self.centre, "GET", "attendance", params={"month": MONTH, "format": "csv"}))

    async def add_leave(self) -> None:
        """Changes everybody's month, so that a part which is wrongly frozen, or wrongly not, shows."""
        self.leave_days += 1
        rows = "".join(f"p{each},annual,{MONTH}-{self.leave_days:02}\n" for each in range(STAFF))
        await admin(self.centre, "POST", "leave?confirm=true", content=f"id,type,from\n{rows}")

    async def close(self) -> bool:
        with suppress(httpx.HTTPError):
            return bool(await admin(self.centre, "POST", f"months/{MONTH}/close", json={"force": True}))
        return False

    async def interrupt_closings(self) -> None:
        await admin(self.centre, "PUT", "shifts/default", json={"hours": ["mon-sun 09:00-18:00"]})
        rows = "".join(f"p{each},P,{MONTH}-01\n" for each in range(STAFF))
        await admin(self.centre, "POST", "roster", content=f"id,name,valid_from\n{rows}")
        await self.add_leave()
        seconds = 0.0
        for turn in range(CLOSINGS + 1):
            before, began = await self.export(), time.monotonic()
            if turn == 0:
                how, is_confirmed, seconds = "undisturbed", await self.close(), time.monotonic() - began
            elif turn % 2:
                attempt = asyncio.create_task(self.close())
                await asyncio.sleep(PLAN.uniform(0, 1.2 * seconds))
                async with self.killed(self.centre):
                    how, is_confirmed = "killed", await attempt
            else:
                # Otherwise the month would fit in the room that the write-ahead log already has.
                async with self.killed(self.centre):
                    with closing(sqlite3.connect(self.centre.data / "menshen.db")) as store:
                        store.execute("PRAGMA wal_checkpoint(TRUNCATE)")
                with full_disk(self.centre, spare=PLAN.randrange(400_000)):
                    how, is_confirmed = "on a full disk", await self.close()
            is_closed = bool((await admin(self.centre, "GET", "months"))["months"])
            self.load.counts[f"closings {how}, left {'closed' if is_closed else 'open'}"] += 1
            self.load.check(is_closed or not is_confirmed, "a confirmed closing holds")
            self.load.check(await self.export() == before, "closing changes no export", how)
            await self.add_leave()
            after = await self.export()
            changed = len(set(after.splitlines()) - set(before.splitlines()))
            self.load.check(changed == (0 if is_closed else STAFF), "a month is wholly closed or open", (how, changed))
            if is_closed:
                await admin(self.centre, "POST", f"months/{MONTH}/reopen", json={"note": "Again"})
        self.closed_export = await self.export()
        self.load.check(await self.close(), "a month can be closed after all")
        await self.add_leave()

    async def suffer(self, number: int, victim: Member | Program, faults: tuple[str, ...]) -> None:
        """Revokes and purges just before the faults and during them, and checks everything afterwards."""
        names = f"early{number}", f"late{number}"
        early, late = [await self.new_key(name, 10**9) for name in names]
        await self.spend_a_key(f"spent{number}")
        await self.revoke_and_purge(names[0], early)
        print(f"{victim.name}: {', then '.join(faults)}", flush=True)
        async with AsyncExitStack() as stack:
            for fault in faults:
                if fault == "killed":
                    await stack.enter_async_context(self.killed(victim))
                else:
                    assert isinstance(victim, Member)
                    stack.enter_context(full_disk(victim) if fault == "full" else cut_off(victim))
                await self.revoke_and_purge(names[1], late)
                await asyncio.sleep(PLAN.uniform(2, 8))
                if fault == "full":
                    await self.check_keys("a node with a full disk refuses dead keys")
        await asyncio.gather(self.check_keys(), self.check_purge(), self.check_spending(), self.load.check_events())
        self.load.check(await self.export() == self.closed_export, "a closed month exports the same")


async def run(programs: list[Program], nodes: list[Member], gate: str) -> bool:
    async with traffic(list(nodes)) as load:
        trial = Trial(load, nodes)
        subscriber = asyncio.create_task(subscribe(load.arrivals.setdefault("the broker", {})))
        key = await trial.new_key("load", 10**12)
        await trial.spend_a_key("spent")
        for node in nodes:
            load.repeat(0.2, load.swipe, node, gate)
            load.repeat(0.2, trial.probe, node)
            load.repeat(2, load.purge, node, f"local{node.port}")
            for name in ("fleet", f"local{node.port}"):
                load.repeat(0.2, load.fetch, node, name)
        for _ in range(12):
            load.repeat(0.2, load.stream, key)
        await trial.interrupt_closings()
        plan: list[tuple[Member | Program, tuple[str, ...]]] = [(it, ("killed",)) for it in programs]
        plan += [(node, (fault,)) for node in nodes for fault in ("killed", "full", "cut off")]
        plan += [(node, ("cut off", "killed")) for node in nodes[:2]]
        PLAN.shuffle(plan)
        for number, (victim, faults) in enumerate(plan):
            await trial.suffer(number, victim, faults)
        await load.finish()
        subscriber.cancel()
        await trial.check_spending()
        return load.report()


def main() -> bool:
    require("nats-server", "mosquitto", "mosquitto_sub", "ip", "nft")
    os.environ["TZ"] = "UTC"
    isolate()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        programs = [Program("NATS", "nats-server", "--jetstream", "--store_dir", folder), start_broker(folder)]
        for program in programs:
            stack.callback(program.stop)
        nodes = [centre := stack.enter_context(Member(0))]
        gate = asyncio.run(add_door(centre))
        for number in (1, 2):
            token = centre.admin.post("/v1/nodes", json={"id": f"edge-{number}"}).raise_for_status().json()["token"]
            nodes.append(stack.enter_context(Member(number, token)))
        return asyncio.run(run(programs, nodes, gate))


if __name__ == "__main__":
    raise SystemExit(not main())
