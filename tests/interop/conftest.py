"""The real binary on free loopback ports, and Debian's Chromium with a photo for its camera."""

import json
import os
import re
import shutil
import socket
import subprocess
import time
import urllib.request
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright

ROOT = Path(__file__).resolve().parents[2]
BINARY = os.environ.get("MENSHEN", ROOT / "target/debug/menshen")
HAS_TEST_DATA = bool(os.environ.get("MENSHEN_TEST_DATA"))
TEST_DATA = ROOT / (os.environ.get("MENSHEN_TEST_DATA") or "MENSHEN_TEST_DATA is not set")
ANN = [TEST_DATA / f"faces/staff/00061/{number}.jpg" for number in (1, 2, 3)]

expect.set_options(timeout=20_000)


def require_test_data():
    """Skips the test or the module that calls it if there are no real models and photos. In CI it fails."""
    if TEST_DATA.is_dir():
        return
    if HAS_TEST_DATA or os.environ.get("CI"):
        pytest.fail("MENSHEN_TEST_DATA must name the folder of models and photos (see docs/testing.md)")
    pytest.skip("needs MENSHEN_TEST_DATA", allow_module_level=True)


def pytest_terminal_summary(terminalreporter):
    if not HAS_TEST_DATA:
        terminalreporter.write_sep("=", "The tests that need real models and photos did NOT run", red=True, bold=True)
        terminalreporter.write_line("To run them, set MENSHEN_TEST_DATA to the folder that docs/testing.md describes.")


def stay_silent_for(seconds):
    """A client or an origin sends nothing, while the node times it."""
    time.sleep(seconds)


def pace(seconds):
    """The gap that gives a sender its rate."""
    time.sleep(seconds)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def openssl(folder, words):
    subprocess.run(["openssl", *words.split()], cwd=folder, check=True, capture_output=True)


def eventually(look):
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        with suppress(OSError):
            if found := look():
                return found
        time.sleep(0.1)
    raise TimeoutError


def wait_until_ready(admin):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    eventually(lambda: direct.open(f"http://{admin}/readyz")).close()


@pytest.fixture
def start(tmp_path):
    with ExitStack() as stack:

        def run(*command, **options):
            process = stack.enter_context(subprocess.Popen(command, cwd=tmp_path, **options))
            stack.callback(process.kill)
            return process

        yield run


@pytest.fixture
def serve_text(tmp_path):
    processes = []

    def start(text):
        config = tmp_path / "menshen.toml"
        config.write_text(text)
        command = [BINARY, "serve", "--json", "--config", config, "--admin", "127.0.0.1:0"]
        processes.append(subprocess.Popen(command, stdout=subprocess.PIPE))
        banner = json.loads(processes[-1].stdout.readline())
        return SimpleNamespace(address=banner["listeners"][0]["address"], admin=banner["admin"], ca=Path(banner["ca"]))

    yield start
    for process in processes:
        process.kill()
        process.wait()


@pytest.fixture
def serve(serve_text):
    def start(example, origin_port):
        text = (ROOT / "proxy-config/examples" / example).read_text()
        text = text.replace("[::]:8443", "127.0.0.1:0")
        return serve_text(re.sub(r"http://127\.0\.0\.1:\d+", f"http://127.0.0.1:{origin_port}", text))

    return start


class Node:
    def __init__(self, folder):
        self.folder, self.process, self.admin = folder, None, "127.0.0.1:0"
        self.env = {"PATH": os.environ["PATH"], "MENSHEN_MODELS": str(TEST_DATA / "models")}

    def start(self, *flags):
        """A config file is given a free port. It has the same admin address after a restart."""
        if "--config" in flags:
            file = Path(flags[1])
            shutil.copytree(file.parent, self.folder / "config", dirs_exist_ok=True)
            own = self.folder / "config" / file.name
            own.write_text(own.read_text() + '\n[[listener]]\naddress = "127.0.0.1:0"\n')
            flags = ["--config", own, *flags[2:]]
        else:
            flags = ["--listen", "127.0.0.1:0", *flags]
        self.serve(*flags)

    def serve(self, *flags):
        words = [BINARY, "serve", "--json", "--admin", self.admin, "--data-dir", "data", *flags]
        self.process = subprocess.Popen(words, cwd=self.folder, env=self.env, stdout=subprocess.PIPE)
        self.banner = json.loads(self.process.stdout.readline())
        self.admin, self.url = self.banner["admin"], "https://" + self.banner["listeners"][0]["address"]
        wait_until_ready(self.admin)

    def stop(self):
        with self.process:
            self.process.kill()

    def run(self, *words):
        return json.loads(subprocess.check_output([BINARY, *words, "--json", "--admin", self.admin], cwd=self.folder))


@pytest.fixture
def node(tmp_path):
    require_test_data()
    node = Node(tmp_path)
    yield node
    if node.process:
        node.stop()


@pytest.fixture
def chromium(tmp_path):
    """Opens a page in a browser with these further flags. It reaches nothing but loopback. Its camera plays
    camera.mjpeg, and its back/forward cache is on."""
    camera = tmp_path / "camera.mjpeg"
    if HAS_TEST_DATA:
        camera.write_bytes(ANN[1].read_bytes())
    usual = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream", "--no-proxy-server"]
    usual += [f"--use-file-for-fake-video-capture={camera}", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:

        def open_page(*flags, **options):
            browser = playwright.chromium.launch(
                executable_path=shutil.which("chromium"),
                args=[*usual, *flags],
                ignore_default_args=["--disable-back-forward-cache"],
            )
            return browser.new_context(**options).new_page()

        yield open_page


@pytest.fixture
def page(chromium):
    return chromium(ignore_https_errors=True)


@pytest.fixture
def tab(chromium):
    """A page for the console. It fails the test if a script throws, or if the page's policy has to stop anything."""
    page, faults = chromium(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda line: re.search("Security Policy|Trusted", line.text) and faults.append(line.text))
    yield page
    assert faults == []
