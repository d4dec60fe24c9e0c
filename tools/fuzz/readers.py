"""For each reader: sound files to start from, which of them to damage, and how to read them."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from math import prod
from pathlib import Path

from PIL import Image

import ir_convert
import random_caffe
import random_darknet
from ir_convert.comparing import seeded_inputs
from ir_convert.schema import caffe, graph
from ir_convert.testing import CASES
from ir_convert.training.data.dataset import open_dataset
from ir_convert.training.data.layout import Layout

_RARE_SECTIONS = [
    "[rnn]\noutput=3\nhidden=2\nlogistic=1\n[gru]\noutput=2\n[lstm]\noutput=2\n[cost]\ntype=sse",
    "[crnn]\nhidden=2\noutput=2\npad=1\n[batchnorm]\n[implicit]\nfilters=2\n[scale_channels]\nfrom=1",
    "[conv]\nfilters=12\nantialiasing=1\nflipped=1\n[Gaussian_yolo]\nclasses=3\nmask=0\nnum=2",
    "[conv]\nfilters=3\n[conv]\nfilters=3\nshare_index=0\n[maxpool]\nmaxpool_depth=1\n[reorg3d]",
    "[deconv]\nsize=2\nstride=2\n[l2norm]\n[conn]\noutput=7\n[detection]\ncoords=4\nside=1\nclasses=2",
]


@dataclass
class Sample:
    files: dict[str, bytes]
    arguments: list[str]
    """The files that the reader is given."""
    targets: list[str]
    """Those that may be damaged."""


def load_and_run(*paths: Path) -> None:
    """A model that loads must also run, or say why not."""
    model = ir_convert.load(*paths)
    if sum(map(prod, model.shapes.values())) < 1_000_000:
        ir_convert.Session(model, backend="plain").run(seeded_inputs(model))


@dataclass
class Reader:
    samples: Callable[[Path], Iterator[Sample]]
    messages: dict[str, Callable[[], type]] = field(default_factory=dict)
    """By suffix, the protobuf message that a binary file holds."""
    read: Callable[..., None] = load_and_run


def _sample(folder: Path, arguments: list[str], targets: list[str]) -> Sample:
    files = {path.name: path.read_bytes() for path in folder.iterdir()}
    for path in folder.iterdir():
        path.unlink()
    return Sample(files, arguments, targets)


def _cfgs(folder: Path) -> Iterator[Sample]:
    for seed in range(30):
        random_darknet.write_net(seed, folder, ("pjreddie", "alexeyab")[seed % 2])
        yield _sample(folder, ["net.cfg", "net.weights"][: 1 + (seed % 3 == 0)], ["net.cfg"])
    for text in _RARE_SECTIONS * 2:
        cfg = f"[net]\nchannels=3\nheight=4\nwidth=4\n{text}\n"
        yield Sample({"net.cfg": cfg.encode()}, ["net.cfg"], ["net.cfg"])


def _weights(folder: Path) -> Iterator[Sample]:
    for seed in range(30):
        random_darknet.write_net(seed, folder, ("pjreddie", "alexeyab")[seed % 2])
        yield _sample(folder, ["net.cfg", "net.weights"], ["net.weights"])


def _prototxts(folder: Path) -> Iterator[Sample]:
    for seed in range(40):
        random_caffe.write_net(seed, folder)
        yield _sample(folder, ["net.prototxt", "net.caffemodel"][: 1 + seed % 2], ["net.prototxt"])
    for _ in _exported_cases(folder, "net.prototxt", "caffe"):
        yield _sample(folder, ["net.prototxt"], ["net.prototxt"])


def _caffemodels(folder: Path) -> Iterator[Sample]:
    from ir_convert.frontends.caffe.merge import merge

    for seed in range(40):
        files, _, _ = random_caffe.write_net(seed, folder)
        merge(*files, folder / "merged.caffemodel")
        arguments = ["merged.caffemodel"] if seed % 2 else ["net.prototxt", "net.caffemodel"]
        yield _sample(folder, arguments, arguments[-1:])


def _exported_cases(folder: Path, name: str, target: str) -> Iterator[None]:
    for case in CASES:
        with suppress(ir_convert.ModelError):
            ir_convert.save(case.build()[0], folder / name, target)
            yield


def _exports(target: str, name: str, targets: list[str]) -> Callable[[Path], Iterator[Sample]]:
    def samples(folder: Path) -> Iterator[Sample]:
        for index, _ in enumerate(_exported_cases(folder, name, target)):
            if index % 4 == 0 and name.endswith(".pb"):
                yield _sample(folder, ["m.json"], ["m.json"])
            else:
                yield _sample(folder, [name], targets)

    return samples


def _datasets(folder: Path) -> Iterator[Sample]:
    Image.effect_noise((9, 7), 40).save(folder / "a.png")
    Image.effect_noise((9, 7), 40).convert("RGB").save(folder / "b.jpg")
    texts = {
        "a.txt": "0 0.5 0.5 0.2 0.3\n1 0.25 0.75 0.1 0.1\n",
        "b.txt": "1 0.5 0.5 1 1\n",
        "list.txt": "a.png\nb.jpg\n",
        "set.names": "cat\ndog\n",
        "set.data": "classes = 2\ntrain = list.txt\nvalid = list.txt\nnames = set.names\n",
    }
    for name, text in texts.items():
        (folder / name).write_text(text)
    cfg = "[net]\nchannels=3\nheight=8\nwidth=8\n[conv]\nfilters=7\n[yolo]\nclasses=2\n"
    (folder / "net.cfg").write_text(cfg)
    yield _sample(folder, ["set.data", "net.cfg"], [*texts, "a.png", "b.jpg"])


def _read_dataset(data: Path, cfg: Path) -> None:
    open_dataset(Layout.read(data), "train", ir_convert.load(cfg))


def _onnx_model() -> type:
    import onnx

    return onnx.ModelProto


_GRAPH = {".pb": lambda: graph.GraphDef}
READERS = {
    "cfg": Reader(_cfgs),
    "weights": Reader(_weights),
    "prototxt": Reader(_prototxts),
    "caffemodel": Reader(_caffemodels, {".caffemodel": lambda: caffe.NetParameter}),
    "ir": Reader(_exports("ir", "m.pb", ["m.pb"] * 9 + ["m.npy"]), _GRAPH),
    "mmdnn": Reader(_exports("mmdnn", "m.pb", ["m.pb", "m.pb", "m.npy"]), _GRAPH),
    "onnx": Reader(_exports("onnx", "m.onnx", ["m.onnx"]), {".onnx": _onnx_model}),
    "dataset": Reader(_datasets, read=_read_dataset),
}
