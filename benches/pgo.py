"""Makes a profile-guided build: python benches/pgo.py [ARGUMENTS FOR CARGO], such as --no-default-features.

It builds twice with `--profile dist`, under target/pgo, and prints the binary's path. In between it trains the
proxy on loopback. It needs nginx, an h2load with HTTP/3, and the llvm-profdata of the compiler's own LLVM version,
from `rustup component add llvm-tools` or named by LLVM_PROFDATA.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().with_name("proxies")))

import rig
from harness import ROOT, raise_file_limit
from throughput import cases

FOLDER = ROOT / "target/pgo"
# Counts, not durations, so that the profile does not depend on the machine's speed.
REQUESTS = {"1k": 20_000, "1m": 100}
CONNECTIONS, UPLOADS = 200, 20


def rustc(what: str) -> str:
    return subprocess.check_output(["rustc", "--print", what], cwd=ROOT, text=True).strip()


def build(name: str, flag: str, arguments: list[str]) -> Path:
    # Naming the target keeps the flag from build scripts and macros.
    target, folder = rustc("host-tuple"), FOLDER / name
    flags = {"CARGO_ENCODED_RUSTFLAGS": "\x1f".join([*os.environ.get("RUSTFLAGS", "").split(), flag])}
    command = ["cargo", "build", "--profile=dist", "--bin=menshen", f"--target={target}", f"--target-dir={folder}"]
    subprocess.run([*command, *arguments], cwd=ROOT, env=os.environ | flags, check=True)
    return folder / target / "dist/menshen"


def train(binary: Path) -> None:
    os.environ["MENSHEN"] = str(binary)
    raise_file_limit()
    with rig.origin() as folder, rig.Node() as node:
        server = rig.Server.of("Menshen", node)
        for size, requests in REQUESTS.items():
            for case in cases(size) + cases(size, as_browser=True):
                rig.load(f"-n{requests}", *case.arguments(server))
        for protocol in rig.PROTOCOLS.values():
            rig.load(
                protocol, f"-c{CONNECTIONS}", f"-n{CONNECTIONS}", "-r10", "--rate-period=20ms", server.url("/hit/1k")
            )
            for size in REQUESTS:
                rig.load(protocol, f"-n{UPLOADS}", f"--data={folder / 'bodies' / size}", server.url("/upload"))
        # The profile is written only on a clean exit.
        node.process.terminate()
        if node.process.wait(60) != 0:
            sys.exit("the node did not stop cleanly")


def main() -> None:
    if {"-h", "--help"} & set(sys.argv):
        return print(__doc__)
    rig.require("cargo", "rustc", "nginx", "h2load")
    profdata = os.environ.get("LLVM_PROFDATA") or Path(rustc("target-libdir")).with_name("bin") / "llvm-profdata"
    if not shutil.which(profdata):
        sys.exit(f"there is no {profdata}; run `rustup component add llvm-tools`, or set LLVM_PROFDATA")
    raw, merged = FOLDER / "raw", FOLDER / "menshen.profdata"
    instrumented = build("instrumented", f"-Cprofile-generate={raw}", sys.argv[1:])
    shutil.rmtree(raw, ignore_errors=True)
    train(instrumented)
    profiles = list(raw.glob("*.profraw")) or sys.exit("the node wrote no profile")
    # Functions that never ran, such as recognition's, are left out. With counts of zero they would be compiled as cold.
    subprocess.run([profdata, "merge", "--sparse", "-o", merged, *profiles], check=True)
    print(build("optimised", f"-Cprofile-use={merged}", sys.argv[1:]))


if __name__ == "__main__":
    main()
