import runpy
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import ir_convert
from ir_convert.cli import main

SHAPES = Path(__file__).parents[2] / "examples" / "shapes"
COLOURS = {"blue": (30, 30, 220), "green": (30, 220, 30), "red": (220, 30, 30)}

_BODY = "[convolutional]\nbatch_normalize=1\nfilters=6\nsize=3\nstride=2\npad=1\nactivation=leaky\n"
_OUT = "[convolutional]\nfilters={filters}\nsize=1\nactivation=linear\n"


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def irconv():
    def run(*arguments, status=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture
def cfg():
    """Write a tiny cfg: a detector if `head` is given. Of two equal keys, the first counts."""

    def write(net="", head=None, classes=3, name="net"):
        side = 16 if head is None else 32
        settings = f"{net} width={side} height={side} channels=3 batch=8 max_batches=6".split()
        lines = {line.partition("=")[0]: line for line in reversed(settings)}.values()
        text = "\n".join(["[net]", *lines, _BODY * 2])
        if head is None:
            text += _OUT.format(filters=classes) + "[avgpool]\n[softmax]\n"
        else:
            text += _OUT.format(filters=classes + 5) + "[yolo]\n" + head.replace(" ", "\n")
            text += f"\nclasses={classes}\nanchors=10,10\n"
        Path(f"{name}.cfg").write_text(text)
        return Path(f"{name}.cfg")

    return write


@pytest.fixture
def detector(cfg):
    return ir_convert.load(cfg(head=""))


@pytest.fixture
def classifier(cfg):
    return ir_convert.load(cfg())


@pytest.fixture
def example():
    return SHAPES


@pytest.fixture
def make_shapes():
    return runpy.run_path(str(SHAPES / "make_dataset.py"))["make_dataset"]


@pytest.fixture
def shapes(make_shapes):
    """The .data file of a small detection dataset."""
    return make_shapes(Path("set"), 10, 4)


@pytest.fixture
def colours():
    """A folder for each class, in a train and a val split."""
    random = np.random.default_rng(0)
    for split, count in {"train": 5, "val": 2}.items():
        for name, colour in COLOURS.items():
            folder = Path("colours", split, name)
            folder.mkdir(parents=True)
            for number in range(count):
                pixels = colour + random.integers(-25, 25, (20, 24, 3))
                Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.png")
    return Path("colours")
