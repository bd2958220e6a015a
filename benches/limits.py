"""Tests each input limit, just under it and far over it, on a node capped at 1 GiB of memory.

It needs root. docs/endurance.md has the method, and harness.py the set-up.
"""

import asyncio
import io
import json
import os
import struct
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

from harness import NODE_PORT, Node, peak_rss_bytes, test_data
from PIL import Image

KIB, MIB = 1 << 10, 1 << 20
PLAIN, ADMIN = NODE_PORT + 2, NODE_PORT + 500
FACE = test_data("faces/staff/00061/1.jpg").read_bytes()


@dataclass
class Ask:
    line: str
    body: bytes = b""
    fields: str = ""
    # The body is padded to this size with spaces, and sent without Content-Length.
    size: int = 0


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


# The limit, an amount just under it and one far over, where it is sent, and how.
LIMITS: list[tuple[str, int, int, int, Callable[[int], Ask]]] = [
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
]


async def send(port: int, token: str, it: Ask) -> int:
    """Returns the status, which may arrive before the whole body has been sent."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    framing = "Transfer-Encoding: chunked" if it.size else f"Content-Length: {len(it.body)}"

    async def write() -> None:
        head = (
            f"{it.line} HTTP/1.1\r\nHost: localhost\r\nAuthorization: {token}\r\n{framing}\r\n{it.fields}\r\n".encode()
        )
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


@contextmanager
def capped(node: Node) -> Iterator[None]:
    """Caps the node's memory in a child of this process's cgroup."""
    groups = {line.split(":")[1]: line.split(":")[2] for line in Path("/proc/self/cgroup").read_text().splitlines()}
    kind, file = ("memory", "memory.limit_in_bytes") if "memory" in groups else ("", "memory.max")
    (group := Path(f"/sys/fs/cgroup/{kind}{groups[kind]}/menshen-{os.getpid()}")).mkdir()
    try:
        (group / file).write_text(str(1024 * MIB))
        (group / "cgroup.procs").write_text(str(node.process.pid))
        yield
    finally:
        node.stop()
        group.rmdir()


async def main() -> bool:
    more = f'[[site.route]]\npath = "/fixed"\nreply = "ok"\n[[listener]]\naddress = "127.0.0.1:{PLAIN}"\ntls = false\n'
    is_good = True
    with Node(gates=True, extra=more) as node, capped(node):
        tokens = {PLAIN: node.add_gate()["authorization"], ADMIN: node.admin.headers["authorization"]}
        for kind, count in (("groups", 256), ("campuses", 16)):
            for name in names(count):
                node.admin.put(f"/v1/{kind}/{name}", json={}).raise_for_status()
        for name in names(256):
            node.admin.post("/v1/gates", json={"id": name}).raise_for_status()
        for name, under, over, port, make in LIMITS:
            taken, too_much = await send(port, tokens[port], make(under)), make(over)
            began, refused = time.monotonic(), await send(port, tokens[port], too_much)
            print(
                f"{name}: {under:,} gets {taken}, and {over:,} gets {refused} in {1000 * (time.monotonic() - began):.0f} ms",
                flush=True,
            )
            is_good &= taken < 300 and 400 <= refused < 500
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
