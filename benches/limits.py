"""Tests each input limit, just under it and far over it, on a node capped at 1 GiB of memory.

It needs root. docs/endurance.md has the method, and harness.py the set-up.
"""

import asyncio
import io
import json
import struct
import time
import zipfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta

import jwt
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric import ec
from harness import NODE_PORT, STATIC_ORIGIN_PORT, Node, capped, peak_rss_bytes, test_data
from PIL import Image

KIB, MIB = 1 << 10, 1 << 20
PLAIN, ADMIN = NODE_PORT + 2, NODE_PORT + 500
FACE = test_data("faces/staff/00061/1.jpg").read_bytes()
JSON = "Content-Type: application/json\r\n"
ORIGIN, SIGNER = f"http://127.0.0.1:{STATIC_ORIGIN_PORT}", ec.generate_private_key(ec.SECP256R1())


@dataclass
class Ask:
    line: str
    body: bytes = b""
    fields: str = ""
    # The body is padded to this size with spaces, and sent without Content-Length.
    size: int = 0
    token: str = ""
    # What is too much is another server's answer, so the client gets 503.
    is_relayed: bool = False


def ask(line: str, **fields: object) -> Ask:
    return Ask(line, json.dumps(fields).encode())


def names(count: int) -> list[str]:
    return [str(number + 1) for number in range(count)]


def picture(megapixels: int) -> bytes:
    if megapixels < 100:
        Image.new("L", (5000, 200 * megapixels)).save(file := io.BytesIO(), "JPEG")
        return file.getvalue()
    chunks = [b"IHDR" + struct.pack(">IIBxxxx", 60_000, megapixels * 17, 8), b"IDAT" + zlib.compress(bytes(MIB))]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(it) - 4) + it + struct.pack(">I", zlib.crc32(it)) for it in chunks
    )


def form(frames: int) -> Ask:
    part = b'--b\r\nContent-Disposition: form-data; name="image"\r\n\r\n' + FACE + b"\r\n"
    return Ask("POST /v1/recognize", part * frames + b"--b--\r\n", "Content-Type: multipart/form-data; boundary=b\r\n")


def roster(rows: int) -> Ask:
    return Ask("POST /v1/roster?dry_run=true", ("id,name\n" + "".join(f"{it},N\n" for it in names(rows))).encode())


def workbook(mebibytes: int) -> Ask:
    """A workbook with one person, and this much whitespace between the rows."""
    cell = '<c t="inlineStr"><is><t>{}</t></is></c>'.format
    link = '<Relationships><Relationship Id="r" Type="http://schemas.openxmlformats.org/officeDocument/2006/relationships/{}" Target="{}"/></Relationships>'.format
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book:
        book.writestr("_rels/.rels", link("officeDocument", "xl/workbook.xml"))
        book.writestr("xl/workbook.xml", '<workbook xmlns:r="r"><sheets><sheet name="a" r:id="r"/></sheets></workbook>')
        book.writestr("xl/_rels/workbook.xml.rels", link("worksheet", "worksheets/a.xml"))
        with book.open("xl/worksheets/a.xml", "w") as sheet:
            sheet.write(f"<worksheet><sheetData><row>{cell('id')}{cell('name')}</row>".encode())
            sheet.writelines(b" " * MIB for _ in range(mebibytes))
            sheet.write(f"<row>{cell('a')}{cell('A')}</row></sheetData></worksheet>".encode())
    return Ask("POST /v1/roster?dry_run=true", file.getvalue())


def days(count: int) -> list[str]:
    return [str(date(2030, 1, 1) + timedelta(2 * day)) for day in range(count)]


def leave(person_days: int) -> Ask:
    rows = "".join(f"{it},annual,2030-01-01,2032-09-26\n" for it in names(person_days // 1000))
    return Ask("POST /v1/leave", f"id,type,from,to\n{rows}".encode())


def rota(person_days: int) -> Ask:
    rows = "".join(f"{it}{',off' * 250}\n" for it in names(person_days // 250))
    return Ask("POST /v1/rota", f"id,{','.join(days(250))}\n{rows}".encode())


def holidays(rows: int) -> Ask:
    """A calendar has room for half as many, so each date comes more than once."""
    return Ask("POST /v1/calendars/h/import", "\n".join(["date", *days(1000) * (rows // 1000)]).encode())


async def answer(request: web.BaseRequest) -> web.StreamResponse:
    """Reads any body, and answers with a key set of `keys` keys that is padded to `bytes`."""
    async for _ in request.content.iter_any():
        pass
    key = jwt.algorithms.ECAlgorithm.to_jwk(SIGNER.public_key(), as_dict=True)
    text = json.dumps({"keys": [key] * int(request.query.get("keys", 1))})
    return web.Response(text=text.ljust(int(request.query.get("bytes", 0))), content_type="application/json")


def reloaded(node: Node, extra: str, file_size: int = 0) -> Ask:
    """Adds to the node's config, which may name `page.html`."""
    (node.folder / "page.html").write_text("x" * file_size)
    node.config.write_text(node.config_text + extra)
    return Ask("POST /v1/reload")


def guarded(node: Node, guard: str, what: str, amount: int) -> Ask:
    """Calls a new route, whose guard asks the origin."""
    path, guard = f"/{len(node.config_text)}", guard.replace("URL", f"{ORIGIN}/?{what}={amount}")
    node.config_text += f'[[site.route]]\npath = "{path}"\nreply = "ok"\n{guard}\n'
    node.config.write_text(node.config_text)
    node.admin.post("/v1/reload").raise_for_status()
    token = jwt.encode({"iss": "us", "aud": "us", "exp": int(time.time()) + 600}, SIGNER, "ES256")
    return Ask(f"GET {path}", token=f"Bearer {token}", is_relayed=True)


def nth_key(node: Node, count: int) -> Ask:
    """Writes the earlier ones into the node's file, which it reads before each change."""
    stored = json.loads((file := node.data / "api-keys.json").read_text())
    stored["keys"] = [stored["keys"][0] | {"name": it, "sha256": it.zfill(64)} for it in names(count - 1)]
    file.write_text(json.dumps(stored))
    return ask("POST /v1/keys", name="last")


# The limit, an amount just under it and one far over, where it is sent, and how.
Limit = tuple[str, int, int, int, Callable[[int], Ask]]
LIMITS: list[Limit] = [
    ("A head's bytes", 31 * KIB, 50 * MIB, PLAIN, lambda n: Ask("GET /fixed", fields=f"X: {'x' * n}\r\n")),
    ("Its fields", 124, 5000, PLAIN, lambda n: Ask("GET /fixed", fields="X: x\r\n" * n)),
    ("A frame's bytes", 8 * MIB, 4096 * MIB, PLAIN, lambda n: Ask("POST /v1/recognize", FACE, size=n)),
    ("Its megapixels", 25, 3600, PLAIN, lambda n: Ask("POST /v1/recognize", picture(n))),
    ("An attempt's frames", 16, 500, PLAIN, form),
    (
        "An Idempotency-Key",
        255,
        30_000,
        PLAIN,
        lambda n: Ask("POST /v1/recognize", FACE, f"Idempotency-Key: {'k' * n}\r\n"),
    ),
    ("A QR code", 4096, 30_000, PLAIN, lambda n: Ask(f"POST /v1/recognize?qr={'q' * n}")),
    (
        "An admin body",
        64 * KIB,
        4096 * MIB,
        ADMIN,
        lambda n: Ask("PUT /v1/people/a", b'{"name":"A","consent":true}', size=n),
    ),
    ("Its nesting", 0, 30_000, ADMIN, lambda n: Ask("PUT /v1/people/a", b'{"name":%b"A"%b}' % (b"[" * n, b"]" * n))),
    ("An id", 128, 30_000, ADMIN, lambda n: ask(f"PUT /v1/people/{'i' * n}", name="A")),
    ("A name", 256, 60_000, ADMIN, lambda n: ask("PUT /v1/people/a", name="n" * n)),
    ("A person's groups", 64, 5000, ADMIN, lambda n: ask("PUT /v1/people/a", groups=names(n))),
    ("Their cards", 8, 5000, ADMIN, lambda n: ask("PUT /v1/people/a", cards=names(n))),
    ("Their campuses", 16, 5000, ADMIN, lambda n: ask("PUT /v1/people/b", name="B", campuses=names(n))),
    ("A photo's bytes", 25 * MIB, 4096 * MIB, ADMIN, lambda n: Ask("POST /v1/people/a/photos", FACE, size=n)),
    ("Its megapixels", 64, 3600, ADMIN, lambda n: Ask("POST /v1/photos/check", picture(n))),
    ("A zone's groups", 256, 5000, ADMIN, lambda n: ask("PUT /v1/zones/z", groups=names(n))),
    (
        "A schedule's hours",
        64,
        3000,
        ADMIN,
        lambda n: ask("PUT /v1/schedules/s", hours=[f"{it // 60 % 22:02}:{it % 60:02}-23:00" for it in range(n)]),
    ),
    ("A calendar's entries", 1000, 4000, ADMIN, lambda n: ask("PUT /v1/calendars/c", holidays=days(n))),
    (
        "A report's days",
        366,
        40_000,
        ADMIN,
        lambda n: Ask(f"GET /v1/attendance?from=2026-01-01&to={date(2026, 1, 1) + timedelta(n - 1)}"),
    ),
    (
        "A feed's filters",
        256,
        2500,
        ADMIN,
        lambda n: Ask("GET /v1/events?" + "&".join(f"gate={it}" for it in names(n))),
    ),
    ("A roster's rows", 99_999, 1_500_000, ADMIN, roster),
    ("Its bytes", 16 * MIB, 4096 * MIB, ADMIN, lambda n: Ask(roster(1).line, roster(1).body, size=n)),
    ("Its MiB, unpacked", 255, 2000, ADMIN, workbook),
    (
        "A leave's days",
        1100,
        40_000,
        ADMIN,
        lambda n: Ask(
            "POST /v1/people/a/leave",
            json.dumps(
                {"type": "annual", "from": "2030-01-01", "to": str(date(2030, 1, 1) + timedelta(n - 1))}
            ).encode(),
        ),
    ),
    ("A leave file's days", 500_000, 90_000_000, ADMIN, leave),
    ("A rota file's days", 500_000, 3_900_000, ADMIN, rota),
    ("A holiday file's rows", 2000, 99_000, ADMIN, holidays),
    (
        "A prompt's bytes",
        64 * MIB,
        4096 * MIB,
        PLAIN,
        lambda n: Ask("POST /llm/chat/completions", b'{"model":"m"}', JSON, n),
    ),
    ("A key's name", 64, 60_000, ADMIN, lambda n: ask("POST /v1/keys", name="k" * n)),
    ("Its models", 64, 5000, ADMIN, lambda n: ask("POST /v1/keys", name=f"many{n}", models=names(n))),
    ("A model's name", 256, 60_000, ADMIN, lambda n: ask("POST /v1/keys", name=f"long{n}", models=["m" * n])),
]


def node_limits(node: Node) -> list[Limit]:
    """The limits on what the node reads from its own files and from other servers."""
    page = '[[site.route]]\npath = "/page"\nreply = "ok"\nerror_pages = { 404 = "page.html" }\n'
    hook = f'[[webhook]]\nurl = "{ORIGIN}/{{}}"\nsecret = "whsec_{"A" * 32}"\n'.format
    issuer = 'jwt = { jwks = "URL", issuer = "us", audience = "us" }'
    return [
        ("A key set's bytes", 256 * KIB, 100 * MIB, PLAIN, lambda n: guarded(node, issuer, "bytes", n)),
        ("Its keys", 100, 1500, PLAIN, lambda n: guarded(node, issuer, "keys", n)),
        (
            "A forward-auth answer",
            64 * KIB,
            100 * MIB,
            PLAIN,
            lambda n: guarded(node, 'forward_auth.url = "URL"', "bytes", n),
        ),
        ("An error page", MIB, 100 * MIB, ADMIN, lambda n: reloaded(node, page, n)),
        ("Webhooks", 32, 5000, ADMIN, lambda n: reloaded(node, "".join(map(hook, names(n))))),
        ("A config's bytes", 15 * MIB, 100 * MIB, ADMIN, lambda n: reloaded(node, "#" * n)),
        ("Managed keys", 10_000, 10_001, ADMIN, lambda n: nth_key(node, n)),
    ]


async def send(port: int, token: str, it: Ask) -> int:
    """Returns the status, which may arrive before the whole body has been sent."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    framing = "Transfer-Encoding: chunked" if it.size else f"Content-Length: {len(it.body)}"

    async def write() -> None:
        head = f"{it.line} HTTP/1.1\r\nHost: localhost\r\nAuthorization: {it.token or token}\r\n{framing}\r\n{it.fields}\r\n".encode()
        if not it.size:
            return writer.write(head + it.body)
        writer.write(head + b"%x\r\n%b\r\n" % (len(it.body), it.body))
        with suppress(ConnectionError):
            for sent in range(len(it.body), it.size, 64 * KIB):
                writer.write(b"%x\r\n%b\r\n" % (length := min(64 * KIB, it.size - sent), b" " * length))
                await writer.drain()
                await asyncio.sleep(0)
            writer.write(b"0\r\n\r\n")

    writing = asyncio.create_task(write())
    try:
        return int((await asyncio.wait_for(reader.readline(), 120)).split()[1])
    finally:
        writing.cancel()
        writer.transport.abort()


async def main() -> bool:
    more = f'[[site.route]]\npath = "/fixed"\nreply = "ok"\n[[listener]]\naddress = "127.0.0.1:{PLAIN}"\ntls = false\n'
    more += f'[[site.route]]\npath = "/llm/"\nllm = true\norigins = ["{ORIGIN}"]\n'
    await (origin := web.ServerRunner(web.Server(answer))).setup()
    await web.TCPSite(origin, "127.0.0.1", STATIC_ORIGIN_PORT).start()
    is_good = True
    with Node(gates=True, extra=more) as node, capped(node, 1024):
        tokens = {PLAIN: node.add_gate()["authorization"], ADMIN: node.admin.headers["authorization"]}
        for kind, count in (("groups", 256), ("campuses", 16)):
            for name in names(count):
                node.admin.put(f"/v1/{kind}/{name}", json={}).raise_for_status()
        for name in names(256):
            node.admin.post("/v1/gates", json={"id": name}).raise_for_status()
        node.admin.post("/v1/roster", content=roster(2000).body).raise_for_status()
        for name, under, over, port, make in LIMITS + node_limits(node):
            taken, too_much = await send(port, tokens[port], make(under)), make(over)
            began, refused = time.monotonic(), await send(port, tokens[port], too_much)
            print(
                f"{name}: {under:,} gets {taken}, and {over:,} gets {refused} in {1000 * (time.monotonic() - began):.0f} ms",
                flush=True,
            )
            is_good &= taken < 300 and (refused == 503 if too_much.is_relayed else 400 <= refused < 500)
        for what, each in (
            ("8 MiB", Ask("POST /v1/recognize", FACE, size=8 * MIB)),
            ("25 megapixels", Ask("POST /v1/recognize", picture(25))),
        ):
            crowd = await asyncio.gather(*(send(PLAIN, tokens[PLAIN], each) for _ in range(300)))
            print(f"300 frames of {what} at once: {crowd.count(200)} decided, {crowd.count(503)} shed")
            is_good &= set(crowd) <= {200, 503}
        print(f"At most {peak_rss_bytes(node.process.pid) / 1e6:.0f} MB were resident")
        return is_good and await send(PLAIN, tokens[PLAIN], Ask("POST /v1/recognize", FACE)) == 200


if __name__ == "__main__":
    raise SystemExit(not asyncio.run(main()))
