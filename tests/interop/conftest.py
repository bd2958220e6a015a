"""Starts the real binary on one of the example configs, moved to free loopback ports."""

import json
import os
import re
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

ROOT = Path(__file__).resolve().parents[2]
BINARY = os.environ.get("MENSHEN", ROOT / "target/debug/menshen")


@pytest.fixture
def serve(tmp_path):
    processes = []

    def start(example, origin_port):
        text = (ROOT / "proxy-config/examples" / example).read_text()
        text = text.replace("[::]:8443", "127.0.0.1:0")
        text = re.sub(r"http://127\.0\.0\.1:\d+", f"http://127.0.0.1:{origin_port}", text)
        config = tmp_path / example
        config.write_text(text)
        command = [BINARY, "serve", "--json", "--config", config, "--admin", "127.0.0.1:0"]
        processes.append(subprocess.Popen(command, stdout=subprocess.PIPE))
        banner = json.loads(processes[-1].stdout.readline())
        return SimpleNamespace(address=banner["listeners"][0]["address"], ca=Path(banner["ca"]))

    yield start
    for process in processes:
        process.kill()
        process.wait()
