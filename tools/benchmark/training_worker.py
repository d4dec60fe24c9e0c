"""`worker.py` for a training step: `training_worker.py RUNTIME THREADS SHAPE DEVICE TRUTH FILE...`.

A step is the forward pass, the loss, the backward pass, and an update with momentum and decay.
"""

import ctypes
import os
import re
import runpy
import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from worker import Run, serve

_RATE = 1e-7  # so that no number of steps on one mini-batch makes the weights diverge


def irconv(files: list[str], x: Any, threads: int) -> Run:
    import ir_convert

    device, truth, *model_files = files
    place = {} if device == "cpu" else {"backend": "torch", "device": device}
    settings = {"batch": len(x), "subdivisions": 1, "learning_rate": _RATE}
    trainer = ir_convert.Trainer(
        ir_convert.load(*model_files), threads=threads, **place, **settings
    )
    return _awaited(partial(trainer.step, x, np.load(truth)), device)


def pytorch(files: list[str], x: Any, threads: int, layout: str = "contiguous_format") -> Run:
    """Its loss is a sum of squares, which costs less than darknet's. Its input is on the device."""
    import torch

    torch.set_num_threads(threads)
    torch.backends.cudnn.allow_tf32 = False
    device, _, module = files
    place = {"device": device, "memory_format": getattr(torch, layout)}
    net = runpy.run_path(module)["load"]().train().to(**place)
    tensor = torch.from_numpy(x).to(**place)
    optimizer = torch.optim.SGD(net.parameters(), _RATE, 0.9, weight_decay=5e-4, fused=True)

    def step() -> None:
        optimizer.zero_grad()
        results = net(tensor)
        sum(
            y.square().mean() for y in (results if isinstance(results, tuple) else [results])
        ).backward()
        optimizer.step()

    return _awaited(step, device)


channels_last = partial(pytorch, layout="channels_last")


def _awaited(step: Run, device: str) -> Run:
    """A GPU's work goes on after the call that starts it."""
    if device == "cpu":
        return step
    import torch

    return lambda: (step(), torch.cuda.synchronize(device))


class _Matrix(ctypes.Structure):
    _fields_ = (("rows", ctypes.c_int), ("columns", ctypes.c_int), ("data", ctypes.c_void_p))


class _Data(ctypes.Structure):
    _fields_ = (("size", ctypes.c_int * 2), ("xy", _Matrix * 2), ("unused", ctypes.c_byte * 24))


def darknet(files: list[str], x: Any, threads: int) -> Run:
    _, truth_file, library_file, *model_files = files
    library, truth = ctypes.CDLL(library_file), np.load(truth_file).astype(np.float32)
    library.load_network.restype = ctypes.c_void_p
    cfg, weights = map(os.fsencode, [*model_files, ""][:2])
    net = ctypes.c_void_p(library.load_network(cfg, weights, 0))
    if truth.ndim == 3:
        truth = np.pad(truth, [(0, 0), (0, _boxes(model_files[0]) - truth.shape[1]), (0, 0)])
    data = _Data()
    data.kept = [(array, np.array([row.ctypes.data for row in array])) for array in (x, truth)]
    for index, (array, addresses) in enumerate(data.kept):
        data.xy[index] = _Matrix(len(array), array[0].size, addresses.ctypes.data)
    return partial(library.train_network, net, data)


def _boxes(cfg: str) -> int:
    """How many boxes darknet's truth has room for in each image."""
    text = Path(cfg).read_text("utf-8")
    given = re.findall(r"(?m)^max\s*=\s*(\d+)", text)
    return int(given[-1]) if given else 90 if "[yolo]" in text else 30


if __name__ == "__main__":
    serve(globals(), *sys.argv[1:])
