"""Run the `irconv` commands and the Python in the manual, with small stand-ins for its files."""

import gzip
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import ir_convert
from ir_convert import ops
from ir_convert.backend import backend_names

ROOT = Path(__file__).parents[2]
SHAPES = ROOT / "examples" / "shapes"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These have tests of their own, which supply a dataset, OpenCV or several processes.
ELSEWHERE = ("gpu.md", "opencv5.md", "train-command.md")

SSD = """input: "data" input_shape { dim: 1 dim: 3 dim: 8 dim: 8 }
layer { name: "loc" type: "InnerProduct" bottom: "data" top: "loc"
        inner_product_param { num_output: 256 } }
layer { name: "conf" type: "InnerProduct" bottom: "data" top: "conf"
        inner_product_param { num_output: 128 } }
layer { name: "priors" type: "PriorBox" bottom: "data" bottom: "data" top: "priors"
        prior_box_param { min_size: 4 } }
layer { name: "out" type: "DetectionOutput" bottom: "loc" bottom: "conf" bottom: "priors"
        top: "out" detection_output_param { num_classes: 2 nms_param { nms_threshold: 0.4 } } }
"""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def classifier(size):
    net = ir_convert.GraphBuilder()
    x = net.conv(net.input("data", (None, 3, size, size)), 3, batch_norm=True, activation="relu")
    return net.build(net.softmax(net.dense(net.global_pool(x), 2), name="prob"))


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    shutil.copytree(SHAPES, folder / "examples" / "shapes")
    shutil.copytree(SHAPES, folder, dirs_exist_ok=True)
    for stem in ("yolov4", "yolov4-tiny"):
        for suffix in (".cfg", ".weights"):
            shutil.copy(SHAPES / f"shapes{suffix}", folder / f"{stem}{suffix}")
    (folder / "photos").mkdir()
    for name in ("dog.jpg", "photos/a.png"):
        shutil.copy(SHAPES / "sample.png", folder / name)
    shutil.copy(SHAPES / "shapes.names", folder / "coco.names")
    (folder / "imagenet.names").write_text("cat\ndog\n")
    for name in ("darknet19.cfg", "net.cfg", "resnet18.onnx", "unet.onnx"):
        ir_convert.save(classifier(8), folder / name)
    for name in ("net", "old", "deploy"):
        ir_convert.save(classifier(8), folder / f"{name}.prototxt")
    shutil.copy(folder / "net.caffemodel", folder / "weights.caffemodel")
    ir_convert.save(classifier(8), folder / "model.pb", "mmdnn")
    (folder / "ssd.prototxt").write_text(SSD)
    ir_convert.save(ir_convert.load(folder / "ssd.prototxt"), folder / "face.prototxt")
    return folder


@pytest.fixture
def workplace(stand_ins, tmp_path, monkeypatch):
    shutil.copytree(stand_ins, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("webbrowser.open", lambda url: True)
    yield
    sys.modules.pop("shapes_numpy", None)


def pages_with(language):
    found = [page for page in PAGES if page.name not in ELSEWHERE and blocks(page, language)]
    return pytest.mark.parametrize("page", found, ids=lambda page: page.name)


@pages_with("sh")
def test_commands(page, workplace, irconv):
    lines = "".join(blocks(page, "sh")).splitlines()
    commands = [found[1] for line in lines if (found := re.search(r"(?:^|/)irconv (.*)", line))]
    for command in commands:
        if "--to jax" in command and "jax" not in backend_names():
            pytest.skip("irconv-jax is not installed")
        result = irconv(*shlex.split(command, comments=True))
        assert result.exit_code == 0, f"{command}\n{result.output}"


def write_tiny_fashion_mnist(folder):
    """Ten blank images, one of each class, in MNIST's format."""
    folder.mkdir()
    arrays = {"images-idx3": np.zeros((10, 28, 28), "u1"), "labels-idx1": np.arange(10, dtype="u1")}
    for kind, array in arrays.items():
        header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
        for split in ("train", "t10k"):
            (folder / f"{split}-{kind}-ubyte.gz").write_bytes(gzip.compress(header + array.data))


def test_the_training_page_on_less_data(tmp_path, monkeypatch, irconv):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    write_tiny_fashion_mnist(tmp_path / "idx")
    shortening = {
        "examples/shapes/make_dataset.py": ["--train", "16", "--valid", "2"],
        "examples/fashion_mnist/make_dataset.py": ["--source", "idx"],
        "train": ["--max-batches", "2", "--batch", "4"],
    }
    printed = ""
    for line in "".join(blocks(ROOT / "docs" / "train-command.md", "sh")).splitlines():
        program, *arguments = shlex.split(line)
        arguments += shortening.get(arguments[0], [])
        if program == "python":
            monkeypatch.setattr(sys, "argv", arguments)
            runpy.run_path(arguments[0], run_name="__main__")
        elif program != "apt":
            result = irconv(*arguments)
            assert (program, result.exit_code) == ("irconv", 0), f"{line}\n{result.output}"
            printed += result.stdout
    after_training, evaluated = re.findall(r"mAP@0.5 \S+ on 2 images", printed)
    assert after_training == evaluated
    assert re.search(r"top-1 0.1000, top-5 0.5000 on 10 images", printed)


def test_the_gpu_page_on_the_cpu(workplace, irconv, monkeypatch):
    pytest.importorskip("torch")
    page = ROOT / "docs" / "gpu.md"
    monkeypatch.setattr(sys, "argv", ["make_dataset.py", "set", "--train", "16", "--valid", "2"])
    runpy.run_path("make_dataset.py", run_name="__main__")
    names = {"obj.data": "set/shapes.data", "yolo.": "shapes.", "cuda": "cpu"}

    def on_the_cpu(text):
        return re.sub("|".join(map(re.escape, names)), lambda found: names[found[0]], text)

    commands = re.findall(r"(?m)(?:^irconv|-m ir_convert) (.*)", "".join(blocks(page, "sh")))
    for command in map(on_the_cpu, commands):
        shortening = ["--max-batches", "2", "--batch", "4"] * command.startswith("train")
        result = irconv(*shlex.split(command), *shortening)
        assert result.exit_code == 0, f"{command}\n{result.output}"
    model = ir_convert.load("shapes.cfg")
    batch = [(np.zeros((2, *model.inputs["data"][1:])), [[], []])]
    variables = {"ir_convert": ir_convert, "model": model, "batches": [batch]}
    for block in blocks(page, "python"):
        exec(on_the_cpu(block), variables)
    assert commands and variables["trainer"].seen == 2


@pages_with("python")
def test_python(page, workplace):
    images, truth = np.zeros((2, 3, 8, 8), np.float32), np.eye(2, dtype=np.float32)
    names = {"ir_convert": ir_convert, "np": np, "ops": ops, "Trainer": ir_convert.Trainer}
    names |= {"images": images, "truth": truth, "all_images": images, "all_truth": truth}
    names["model"] = ir_convert.load("shapes.cfg", "shapes.weights")
    names["x"] = np.zeros(names["model"].inputs["data"])
    for block in blocks(page, "python"):
        exec(block, names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings]
