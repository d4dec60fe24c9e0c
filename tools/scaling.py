"""Show that ten times the layers, or the weights, cost about ten times the processor time."""

import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import ir_convert

TARGETS = {"ir": ".pb", "onnx": ".onnx", "pytorch": ".py", "caffe": ".prototxt", "darknet": ".cfg"}


def chain(layers: int, channels: int) -> str:
    """A residual chain that stays finite at any depth, with a loss at its end."""
    net = f"[net]\nchannels={channels}\nheight=4\nwidth=4\nlearning_rate=0\n"
    block = f"[convolutional]\nfilters={channels}\nsize=3\npad=1\nactivation=logistic\n"
    return net + block * 2 + f"[shortcut]\nfrom=-2\n{block}" * (layers // 2 - 1) + "[cost]\n"


def jobs(folder: Path, layers: int, channels: int) -> Iterator[tuple[str, Callable[[], object]]]:
    cfg, x = folder / "chain.cfg", np.ones((1, channels, 4, 4), np.float32)
    cfg.write_text(chain(layers, channels))
    model = ir_convert.load(cfg)
    for target, suffix in TARGETS.items():
        path = folder / f"{target}{suffix}"
        yield f"write {target}", lambda p=path, t=target: ir_convert.save(model, p, t)
        if target != "pytorch":
            weights = {"caffe": [".caffemodel"], "darknet": [".weights"]}.get(target, [])
            files = [path, *map(path.with_suffix, weights)]
            yield f"read {target}", lambda files=files: ir_convert.load(*files)
    yield "run", lambda: ir_convert.Session(model, 1).run(x)
    yield "train", lambda: ir_convert.Trainer(model, threads=1).step(x, x)


def seconds(layers: int, channels: int) -> dict[str, float]:
    times = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, job in jobs(Path(folder), layers, channels):
            start = time.process_time()
            job()
            times[name] = time.process_time() - start
    return times


if __name__ == "__main__":
    seconds(4, 2)  # pays for the imports
    sizes = {
        "2,000 layers": (2000, 2),
        "20,000 layers": (20_000, 2),
        "100 MB": (20, 503),
        "1 GB": (20, 1591),
    }
    columns = [seconds(*size) for size in sizes.values()]
    print(f"| Seconds | {' | '.join(sizes)} |\n|---|{'---:|' * len(sizes)}")
    for name in columns[0]:
        print(f"| {name} | {' | '.join(f'{column[name]:.2f}' for column in columns)} |")
