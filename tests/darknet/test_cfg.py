"""Reading cfg and weights files: as people save them, and when they are wrong."""

import struct
import warnings
from pathlib import Path

import numpy as np
import pytest

import ir_convert
from ir_convert import ModelError, ModelWarning, ops

CFG = """[net]
channels=3
height=8
width=12

[convolutional]
batch_normalize=1
filters=4
size=3
pad=1
activation=leaky

[maxpool]
size=2
stride=2

[route]
layers=-1

[convolutional]
filters=14
activation=linear

[yolo]
mask=0,1
anchors=3,4, 5,3
classes=2
num=2
"""
BACKBONE, HEAD = 4 * 4 + 4 * 27, 14 + 14 * 4
X = np.random.default_rng(0).random((2, 3, 8, 12), np.float32)


def write(folder, text=CFG, count=BACKBONE + HEAD, version=(0, 2, 0)):
    folder.mkdir(exist_ok=True)
    cfg, weights = folder / "net.cfg", folder / "net.weights"
    cfg.write_bytes(text if isinstance(text, bytes) else text.encode())
    numbers = np.random.default_rng(1).uniform(0.1, 1, count).astype("<f4")
    weights.write_bytes(struct.pack("<3iq", *version, 640) + numbers.tobytes())
    return cfg, weights


def result(*files, **options):
    return ir_convert.Session(ir_convert.load(*files, **options)).run(X)["layer_4"]


@pytest.mark.parametrize(
    "text",
    [
        CFG.replace("\n", "\r\n"),
        CFG.replace("\n", "\r"),
        "\ufeff" + CFG,
        CFG.replace("=", " \t= ").replace("\n", "  \n\t"),
        CFG.rstrip(),
        "# café ½ 网络\n" + CFG,
        "; réseau\n".encode("latin-1") + CFG.encode(),
        "# 网络\n".encode("gbk") + CFG.encode(),
        CFG.replace("[maxpool]", "[max] # halves").replace("filters=14", "filters=14 # 2 x 7"),
        CFG.replace("5,3", "5,3,"),
    ],
)
def test_ordinary_ways_of_saving_change_nothing(tmp_path, text):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        found = result(*write(tmp_path / "modèle 网", text))
    np.testing.assert_array_equal(found, result(*write(tmp_path)))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("=leaky", "=leaky # note", r"line 11 is ambiguous.*activation=relu.*activation=leaky"),
        ("=leaky", "=laeky", r"line 11 is unknown \(did you mean 'leaky'\?\)"),
        ("layers=-1", "layers=-1,", r"line 18 is ambiguous.*layers=-1,0 .*layers=-1 "),
        ("layers=-1", "layers=-1 # a, b", "line 18 is ambiguous"),
        ("layers=-1", "layers=7", "names layer 7"),
        ("pad=1", "pad=1\nxnor=1", "xnor=1 on line 11 asks for binarised"),
        ("pad=1", "\u00a0pad=1", r"net.cfg:10: .*U\+00A0"),
        ("filters=4", "filters=four", "not a number"),
        ("filters=4", "filters=2000000000", "past the limit"),
        ("size=2", "size=0", "at least 1"),
        ("classes=2", "classes=3", "need 16 channels.*gives 14"),
        ("mask=0,1", "mask=0,2", "exceeds 2 anchors"),
        ("[maxpool]", "[Maxpool]", r"net.cfg:13: .*did you mean 'maxpool'"),
        ("[net]", "", r"expected \[net\]"),
        ("height=8", "", "needs channels, height and width"),
    ],
)
def test_faults_name_their_place(tmp_path, old, new, message):
    with pytest.raises(ModelError, match=message):
        ir_convert.load(*write(tmp_path, CFG.replace(old, new)))


@pytest.mark.parametrize(
    ("line", "message"),
    [("strde=2", "ignores 'strde'.*'stride'"), ("size=5", "second size"), ("stride", "no value")],
)
def test_what_darknet_ignores_gets_a_warning_with_its_line(tmp_path, line, message):
    with pytest.warns(ModelWarning, match=f"net.cfg:11: .*{message}"):
        found = result(*write(tmp_path, CFG.replace("pad=1", f"pad=1\n{line}")))
    np.testing.assert_array_equal(found, result(*write(tmp_path)))


@pytest.mark.parametrize(
    ("count", "message"),
    [
        (BACKBONE, "run out in layer 3.*backbone-only"),
        (BACKBONE + 3, "run out in layer 3.*cut short"),
        (BACKBONE + HEAD + 3 * 10, "size for 5 classes, and the cfg has 2"),
        (BACKBONE + HEAD + 1, "another cfg"),
    ],
)
def test_weights_of_the_wrong_length_are_explained(tmp_path, count, message):
    with pytest.raises(ModelError, match=message):
        ir_convert.load(*write(tmp_path, count=count))


@pytest.mark.parametrize("count", [BACKBONE, BACKBONE + HEAD + 30])
def test_partial_weights_keep_the_backbone(tmp_path, count):
    whole = ir_convert.load(*write(tmp_path / "whole")).parameters
    model = ir_convert.load(*write(tmp_path, count=count), partial=True)
    assert model.metadata["untrained"] == ["layer_3"]
    kernel = "layer_0.weight"
    np.testing.assert_array_equal(model.parameters[kernel].data, whole[kernel].data)
    assert model.parameters["layer_3.weight"].data.std() > 0


def test_a_backbone_file_serves_a_cut_model(tmp_path):
    model = ir_convert.load(*write(tmp_path, count=BACKBONE), outputs=["layer_1"])
    assert "untrained" not in model.metadata


def test_cutting_before_an_unknown_section_is_a_way_out(tmp_path):
    files = write(tmp_path, CFG.replace("[route]", "[transformer]"))
    assert ir_convert.load(*files, outputs=["layer_1"]).outputs == {"layer_1": (1, 4, 4, 6)}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html>", "HTML page"),
        (b"404: Not Found, and some more text", "text file"),
        (b"", "empty"),
    ],
)
def test_impostors_are_named(tmp_path, content, message):
    cfg, weights = write(tmp_path)
    weights.write_bytes(content)
    with pytest.raises(ModelError, match=f"net.weights is .*{message}"):
        ir_convert.load(cfg, weights)


def test_swapped_arguments_are_named(tmp_path):
    with pytest.raises(ModelError, match="swapped"):
        ir_convert.load(*reversed(write(tmp_path)))


@pytest.mark.parametrize(
    ("text", "version", "dialect"),
    [
        (CFG, (0, 2, 0), "pjreddie"),
        (CFG, (0, 2, 5), "alexeyab"),
        (CFG.replace("leaky", "mish"), (0, 2, 0), "alexeyab"),
        (CFG + "scale_x_y=1.1", (0, 2, 0), "alexeyab"),
        (CFG, None, "alexeyab"),
        (CFG + "[l2norm]", None, "pjreddie"),
    ],
)
def test_dialect(tmp_path, text, version, dialect):
    files = write(tmp_path, text, version=version or (0, 2, 0))[: 2 if version else 1]
    assert ir_convert.load(*files).metadata["darknet"]["dialect"] == dialect


def test_the_size_of_the_weights_settles_an_old_batchnorm(tmp_path):
    files = write(tmp_path, CFG + "[batchnorm]", BACKBONE + HEAD + 3 * 14, (0, 2, 5))
    with pytest.warns(ModelWarning, match="batchnorm as without-bias"):
        assert "layer_5.bias" not in ir_convert.load(*files).parameters
    with pytest.raises(ModelError, match="run out in layer 5"):
        ir_convert.load(*files, readings={"batchnorm": "with-bias"})


def test_dontload_passes_over_no_numbers(tmp_path):
    files = write(tmp_path, CFG.replace("pad=1", "pad=1\ndontload=1"), HEAD)
    model = ir_convert.load(*files)
    assert model.metadata["untrained"] == ["layer_0"]
    assert model.parameters["layer_3.bias"].data.tobytes() == files[1].read_bytes()[20:76]


def test_a_custom_section_takes_its_weights_in_turn(tmp_path):
    def gain(builder, layer):
        x = layer.inputs[0]
        return ops.scale(x, layer.weights(0, x.shape[1:2])) * float(layer.settings["times"])

    files = write(tmp_path, CFG + "[gain]\ntimes=2", BACKBONE + HEAD + 14)
    model = ir_convert.load(*files, layers={"gain": gain}, outputs=["layer_4", "layer_5"])
    before, after = ir_convert.Session(model).run(X).values()
    gains = np.frombuffer(files[1].read_bytes()[-56:], "<f4")
    np.testing.assert_allclose(after, before * gains[:, None, None] * 2, rtol=1e-6)


def test_a_fault_in_a_custom_section_is_placed(tmp_path):
    def gain(builder, layer):
        return layer.settings["times"]

    with pytest.raises(ModelError, match=r"'layer_5' \(gain\): its function raised KeyError"):
        ir_convert.load(*write(tmp_path, CFG + "[gain]"), layers={"gain": gain})


def test_summing_blocks_that_do_not_tile_the_map_is_refused(tmp_path):
    with pytest.raises(ModelError, match=r"stride=-4 .* does not divide a 4x6 map"):
        ir_convert.load(*write(tmp_path, CFG + "[upsample]\nstride=-4"))


def test_thousands_of_leading_zeros(tmp_path):
    with pytest.raises(ModelError, match="is not a number"):
        ir_convert.load(*write(tmp_path, CFG.replace("stride=2", f"stride={'0' * 5000}2")))


def test_a_tree_whose_name_is_too_long_for_a_file(tmp_path):
    with pytest.raises(ModelError, match="tree=aaa"):
        ir_convert.load(*write(tmp_path, CFG + "[softmax]\ntree=" + "a" * 5000))


def test_a_tree_cannot_lie_outside_the_models_folder(tmp_path):
    (tmp_path / "secret").write_text("a -1\n")
    files = write(tmp_path / "model", CFG + "[softmax]\ntree=../secret")
    with pytest.raises(ModelError, match="missing: put secret by the cfg"):
        ir_convert.load(*files)


def test_input_size_can_change(tmp_path):
    model = ir_convert.load(*write(tmp_path), input_shapes={"data": (2, 3, 16, 10)})
    assert model.outputs == {"layer_4": (2, 14, 8, 5)}


@pytest.mark.parametrize("name", ["yolov3-tiny", "yolo9000", "go", "gru", "cifar", "densenet201"])
def test_cfgs_that_darknet_ships_load(name):
    cfg = Path("/usr/share/darknet/cfg", f"{name}.cfg")
    if not cfg.exists():
        pytest.skip("darknet is not installed")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ModelWarning)
        assert ir_convert.load(cfg).metadata["untrained"] is True
