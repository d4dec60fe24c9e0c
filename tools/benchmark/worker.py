"""One runtime in a process of its own: `worker.py RUNTIME THREADS SHAPE FILE...`.

For each number of seconds on its input, it runs the model for that long and prints the times.
It may be started by an interpreter that has NumPy and that one runtime, but not irconv.
"""

import ctypes
import json
import os
import runpy
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

Run = Callable[[], object]


def irconv(files: list[str], x: Any, threads: int) -> Run:
    import ir_convert

    session = ir_convert.Session(ir_convert.load(*files, input_shapes={"": x.shape}), threads)
    return lambda: session.run(x)


def opencv(files: list[str], x: Any, threads: int) -> Run:
    import cv2

    cv2.setNumThreads(threads)
    net = cv2.dnn.readNet(*files)
    outputs = net.getUnconnectedOutLayersNames()

    def run() -> object:
        net.setInput(x)
        return net.forward(outputs)

    return run


def onnxruntime(files: list[str], x: Any, threads: int) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(files[0], options)
    feed = {session.get_inputs()[0].name: x}
    return lambda: session.run(None, feed)


def openvino(files: list[str], x: Any, threads: int) -> Run:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # keeps it off the network
    import openvino

    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = openvino.Core().compile_model(files[0], "CPU", settings).create_infer_request()
    return lambda: request.infer([x])


def pytorch(files: list[str], x: Any, threads: int) -> Run:
    import torch

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    load = runpy.run_path(files[0])["load"]

    def prepared(layout: Any) -> Run:
        net, tensor = load().to(memory_format=layout), torch.from_numpy(x).to(memory_format=layout)
        return lambda: net(tensor)

    candidates = map(prepared, (torch.contiguous_format, torch.channels_last))
    return min(candidates, key=lambda run: min(timed(run, 0.3, least=3)))


def darknet(files: list[str], x: Any, threads: int) -> Run:
    library = ctypes.CDLL(files[2])
    library.load_network.restype = ctypes.c_void_p
    net = ctypes.c_void_p(library.load_network(*map(os.fsencode, files[:2]), 0))
    predict = getattr(library, "network_predict_ptr", library.network_predict)  # AlexeyAB's name
    return lambda: predict(net, ctypes.c_void_p(x.ctypes.data))


def timed(run: Run, seconds: float, least: int = 1) -> list[float]:
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline or len(times) < least:
        run()
        times.append(time.perf_counter() - start)
    return times


def serve(runtimes: dict[str, Any], runtime: str, threads: str, shape: str, *files: str) -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # some runtimes chatter on standard output
    x = np.random.default_rng(0).random(json.loads(shape), np.float32)
    run = runtimes[runtime](list(files), x, int(threads))
    timed(run, 0, least=1 if runtime == "darknet" else 3)
    for line in sys.stdin:
        print(json.dumps(timed(run, float(line))), file=replies, flush=True)


if __name__ == "__main__":
    serve(globals(), *sys.argv[1:])
