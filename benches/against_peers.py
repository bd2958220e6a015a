"""Times each network on the engine, ONNX Runtime and OpenVINO: one thread, f32, in milliseconds.

The three take turns on one core, run by run, so that a machine whose speed drifts treats them
alike. harness.py has the set-up.  usage: python benches/against_peers.py
"""

import os
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import numpy
import onnxruntime
import openvino
from harness import ROOT, cargo_bench

ROUNDS = 100


def timed(infer: Callable[[], object]) -> Callable[[], float]:
    def seconds() -> float:
        start = time.perf_counter()
        infer()
        return time.perf_counter() - start

    return seconds


def peers(file: str, width: int, height: int) -> list[Callable[[], float]]:
    picture = numpy.random.default_rng(1).integers(256, size=(1, 3, height, width)).astype("f")

    one_thread = onnxruntime.SessionOptions()
    one_thread.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file, one_thread, ["CPUExecutionProvider"])
    inputs = {session.get_inputs()[0].name: picture}

    graph = openvino.Core().read_model(file)
    graph.reshape(picture.shape)
    config = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    request = openvino.compile_model(graph, "CPU", config).create_infer_request()

    return [
        timed(lambda: session.run(None, inputs)),
        timed(lambda: request.infer(picture, share_inputs=True, share_outputs=True)),
    ]


def main() -> int:
    bench = cargo_bench("networks")
    os.chdir(ROOT)
    subprocess.run([*bench, "--no-run"], check=True)
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    engine = subprocess.Popen(
        [*bench, "--", "paced"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
    )
    answers = engine.stdout
    assert answers is not None

    def ask(command: str) -> str:
        print(command, file=engine.stdin)
        return answers.readline()

    title = answers.readline().split("  ")[0]
    print(f"{title:32}{'engine':>16}{'ONNX Runtime':>16}{'OpenVINO':>16}   (fastest, median)")
    network = answers.readline()
    while network:
        width, height, file = network.strip().split(" ", 2)
        runners = [lambda: float(ask("run")), *peers(file, int(width), int(height))]
        rounds = [[1000 * runner() for runner in runners] for _ in range(ROUNDS)]
        cells = (f"{min(times):9.2f}{statistics.median(times):7.2f}" for times in zip(*rounds))
        print(f"{Path(file).stem} {width}x{height}".ljust(32) + "".join(cells))
        network = ask("next")
    return engine.wait()


if __name__ == "__main__":
    raise SystemExit(main())
