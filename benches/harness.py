"""Helpers for the Python benchmarks: the binary, the test data, a running node, and a process's resource use.

They need Linux and the packages in requirements.txt. The binary is target/dist/menshen, from
`cargo build --profile dist`, unless MENSHEN names another. Those that recognise faces need
MENSHEN_TEST_DATA to name a folder with models/ and faces/ in it.
"""

import ctypes
import os
import resource
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import httpx
import psutil

ROOT = Path(__file__).resolve().parents[1]
NODE_PORT, STATIC_ORIGIN_PORT, EVENT_ORIGIN_PORT = 24440, 24000, 24001
START_SECONDS = 60
CLONE_NEWNET = 0x40000000


def binary() -> str:
    path = Path(os.environ.get("MENSHEN") or ROOT / "target/dist/menshen").resolve()
    if not path.is_file():
        sys.exit(f"there is no {path}; run `cargo build --profile dist`, or set MENSHEN to a binary")
    return str(path)


def test_data(name: str) -> Path:
    folder = os.environ.get("MENSHEN_TEST_DATA")
    if not folder:
        sys.exit("set MENSHEN_TEST_DATA to the folder that holds models/ and faces/")
    path = Path(folder, name).resolve()
    if not path.exists():
        sys.exit(f"there is no {path}; check MENSHEN_TEST_DATA")
    return path


def require(*programs: str) -> None:
    if missing := [program for program in programs if not shutil.which(program)]:
        sys.exit(f"not on PATH: {', '.join(missing)}")


def cargo_bench(name: str) -> list[str]:
    """The command that runs one of the Rust benchmarks that read the models."""
    require("cargo")
    # Cargo runs it in another folder.
    os.environ["MENSHEN_TEST_DATA"] = str(test_data("."))
    manifest = f"--manifest-path={ROOT / 'benches/Cargo.toml'}"
    return ["cargo", "bench", "--quiet", "--profile", "dist", manifest, "--bench", name]


def populate(config: Path, people: int) -> None:
    """Adds synthetic people, with three photos each, to a stopped node. POPULATE may name a built program."""
    command = shlex.split(os.environ.get("POPULATE", "")) or [*cargo_bench("populate"), "--"]
    subprocess.run([*command, str(config), str(people), "3"], cwd=ROOT, check=True)


def raise_file_limit() -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def isolate() -> None:
    """Enters a new network namespace. Loopback's default 64 KiB MTU would allow unrealistically large QUIC packets."""
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET) != 0:
        sys.exit(f"a network namespace needs root: {os.strerror(ctypes.get_errno())}")
    subprocess.run(["ip", "link", "set", "lo", "up", "mtu", "1500"], check=True)
    raise_file_limit()


def process_tree(pid: int) -> list[psutil.Process]:
    parent = psutil.Process(pid)
    return [parent, *parent.children(recursive=True)]


def cpu_seconds(pid: int) -> float:
    return float(sum(sum(process.cpu_times()[:2]) for process in process_tree(pid)))


def rss_kib(pid: int) -> int:
    return int(sum(process.memory_info().rss for process in process_tree(pid))) >> 10


def peak_rss_bytes(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) << 10


class Node:
    """A node in a temporary folder, which runs inside a `with` block.

    It proxies /events/ to the event origin and the rest to the static origin. `extra` is more TOML for its site.
    """

    def __init__(
        self, port: int = NODE_PORT, workers: int = 1, quic: str = "quinn", gates: bool = False, extra: str = ""
    ) -> None:
        self.port, self.admin_port = port, port + 500
        self.config_text = f"""
            workers = {workers}
            admin.address = "127.0.0.1:{self.admin_port}"
            [[listener]]
            address = "127.0.0.1:{port}"
            quic = "{quic}"
            [[site]]
            hosts = ["*"]
            [[site.route]]
            path = "/"
            origins = ["http://127.0.0.1:{STATIC_ORIGIN_PORT}"]
            cache = true
            [[site.route]]
            path = "/events/"
            origins = ["http://127.0.0.1:{EVENT_ORIGIN_PORT}"]
            cache = true
            compress = true
            read_timeout = "10s"
        """
        if gates:
            self.config_text += f"""
                [[site.route]]
                path = "/v1/"
                service = "gates"
                [recognition]
                models = '{test_data("models")}'
            """
        self.config_text += extra
        self.serve: list[str | Path] = [binary(), "serve", "--json", "--config"]

    def __enter__(self) -> Self:
        self.folder = Path(tempfile.mkdtemp(prefix="menshen-bench-"))
        self.config, self.data = self.folder / "menshen.toml", self.folder / "data"
        self.config.write_text(self.config_text)
        self.admin = httpx.Client(base_url=f"http://127.0.0.1:{self.admin_port}", timeout=60, trust_env=False)
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self.admin.close()
        shutil.rmtree(self.folder)

    def start(self) -> None:
        log = self.folder / "stderr"
        with log.open("ab") as stderr:
            self.process = subprocess.Popen([*self.serve, self.config], stdout=subprocess.PIPE, stderr=stderr)
        assert self.process.stdout
        # The node prints a line once it has bound its ports, so no other process can be answering on them.
        if not self.process.stdout.readline():
            sys.exit(f"the node did not start:\n{log.read_text()}")
        deadline = time.monotonic() + START_SECONDS
        while not self.admin.get("/readyz").is_success:
            if time.monotonic() > deadline:
                sys.exit(f"the node was not ready in {START_SECONDS} s:\n{log.read_text()}")
            time.sleep(0.05)
        self.admin.headers["authorization"] = f"Bearer {(self.data / 'admin.token').read_text().strip()}"

    def stop(self) -> None:
        """Sends SIGKILL. The data folder remains for the next `start`."""
        self.process.kill()
        self.process.__exit__(None, None, None)

    def command(self, *words: str | Path) -> list[str | Path]:
        """Returns a `menshen` command line for this node."""
        return [binary(), *words, f"--admin=127.0.0.1:{self.admin_port}", f"--data-dir={self.data}"]

    def succeeds(self, *words: str) -> bool:
        return subprocess.run(self.command(*words), capture_output=True, timeout=60, check=False).returncode == 0

    def enrol(self, person: str, photos: Iterable[Path]) -> None:
        """The node may reject some of the photos for poor quality."""
        url = f"/v1/people/{person}"
        self.admin.put(url, json={"name": person, "consent": True}).raise_for_status()
        for photo in photos:
            self.admin.post(f"{url}/photos", content=photo.read_bytes())

    def add_gate(self, liveness: str = "off", **settings: object) -> dict[str, str]:
        """Returns the headers with which that gate sends a JPEG."""
        self.admin.put("/v1/zones/default", json={"liveness": liveness}).raise_for_status()
        gate = self.admin.post("/v1/gates", json={"id": "entrance", **settings}).raise_for_status().json()
        return {"authorization": f"Bearer {gate['token']}", "content-type": "image/jpeg"}


@contextmanager
def capped(node: Node, mebibytes: int) -> Iterator[None]:
    """Caps the node's memory in a child of this process's cgroup, and restarts it there, since its defaults follow the cap."""
    groups = {line.split(":")[1]: line.split(":")[2] for line in Path("/proc/self/cgroup").read_text().splitlines()}
    kind, file = ("memory", "memory.limit_in_bytes") if "memory" in groups else ("", "memory.max")
    (group := Path(f"/sys/fs/cgroup/{kind}{groups[kind]}/menshen-{os.getpid()}")).mkdir()
    try:
        (group / file).write_text(str(mebibytes << 20))
        node.stop()
        node.serve = ["sh", "-c", 'echo $$ > "$0" && exec "$@"', group / "cgroup.procs", *node.serve]
        node.start()
        yield
    finally:
        node.stop()
        group.rmdir()
