"""Layers that the random nets do not reach, against their definitions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ir_convert
from ir_convert import ModelError
from ir_convert.errors import ModelWarning
from ir_convert.shapes import is_free


def layer(kind, bottoms="x", tops="y", settings=""):
    wires = [f'bottom: "{x}"' for x in bottoms.split()] + [f'top: "{x}"' for x in tops.split()]
    return f'layer {{ name: "{tops[:1]}" type: "{kind}" {" ".join(wires)} {settings} }}\n'


def conv(bottom, top, settings, kind="Convolution"):
    return layer(kind, bottom, top, f"convolution_param {{ {settings} }}")


@pytest.mark.parametrize(
    ("layers", "blobs", "shapes"),
    [
        (conv("x", "y", "num_output: 2 kernel_size: 2 axis: 2"), [(2, 3, 2), (2,)], [(2, 2, 3, 5)]),
        (conv("x", "y", "num_output: 2 kernel_size: 2 axis: 0"), [(2, 3, 2), (2,)], [(3, 5)]),
        (
            conv("x", "y", "num_output: 2 kernel_size: 2"),
            [(2, 1, 2, 2, 2), (2,)],
            [(2, 1, 3, 4, 3)],
        ),
        (
            layer("InnerProduct", settings="inner_product_param { num_output: 2 axis: 0 }"),
            [(2, 6), (2,)],
            [(2, 3)],
        ),
        (
            layer("Embed", settings="embed_param { num_output: 2 input_dim: 3 }"),
            [(3, 2), (2,)],
            [(2, 4)],
        ),
        (
            layer("Scale", "x b", settings="scale_param { axis: 0 bias_term: true }"),
            [(2, 3)],
            [(2, 3, 4), (2, 3)],
        ),
        (
            conv("x", "y", "num_output: 2 kernel_size: 3 stride: 2"),
            [(2, 1, 3, 3), (2,)],
            [(2, 1, 2, 6)],
        ),
        (layer("BatchReindex", "x b"), [], [(3, 2), (5,)]),
        (layer("Filter", "x b"), [], [(6, 2), (6, 1)]),
        (layer("LSTMUnit", "x b c", "y z"), [], [(1, 2, 3), (1, 2, 12), (1, 2)]),
        (layer("MVN"), [], [(2, 3, 5)]),
        (layer("Reshape", settings="reshape_param { shape { dim: 1 } axis: -1 }"), [], [(2, 3)]),
    ],
)
def test_against_real_caffe(files, real_caffe, layers, blobs, shapes):
    random = np.random.default_rng(0)
    inputs = {name: random.integers(0, 3, x) for name, x in zip("xbc", shapes, strict=False)}
    ours = files.run(layers, {"y": blobs}, **inputs)
    theirs = real_caffe.run(files.folder / "net.prototxt", files.folder / "net.caffemodel", inputs)
    for name, found in ours.items():
        assert_allclose(found, theirs[name], atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("in_place", "blobs"),
    [
        (conv("y", "y", "num_output: 2 kernel_size: 3 pad: 1"), [(2, 2, 3, 3), (2,)]),
        (layer("LRN", "y", "y", "lrn_param { norm_region: WITHIN_CHANNEL }"), []),
    ],
)
def test_layers_that_caffe_can_run_in_place(files, real_caffe, noise, in_place, blobs):
    x = noise(2, 2, 6, 6)
    ours = files.run(layer("TanH").replace('name: "y"', "") + in_place, {"y": blobs}, x=x)
    model = files.folder / "net.prototxt", files.folder / "net.caffemodel"
    assert_allclose(ours["y"], real_caffe.run(*model, {"x": x})["y"], atol=1e-5)


def test_writing_in_place_reaches_the_blobs_that_share_its_memory(files):
    layers = layer("Power", "x", "a") + layer("Flatten", "a", "f") + layer("ReLU", "f", "f")
    found = files.run(layers + layer("Power", "a", "y"), x=[[[-1, 2]]])
    assert_array_equal(found["y"], [[[0, 2]]])


def test_in_place_values_keep_names(files):
    layers = layer("AbsVal") + layer("Exp", "y", "y").replace('name: "y"', 'name: "exp"')
    layers += layer("TanH", "y", "y").replace('name: "y"', 'name: "tanh"')
    found = files.run(layers, options={"outputs": ["y/absval", "exp", "y"]}, x=[-1])
    assert_allclose(np.ravel(list(found.values())), [1, np.e, np.tanh(np.e)], rtol=1e-6)


@pytest.mark.parametrize(
    ("layers", "outputs", "message"),
    [
        (layer("ReLU", "x", "x"), ["x"], "rewritten in place"),
        (layer("Eltwise", "x x", "x"), None, "overwrites its input"),
        (conv("x", "x", "num_output: 2 kernel_size: 1"), None, "overwrites its input"),
        (layer("Tile", "x", "x", "tile_param { tiles: 2 }"), None, "overwrites its input"),
        (layer("Dropout", settings="phase: TRAIN"), None, "random at inference"),
        (layer("Upsample", "x x"), None, "takes 1 bottom"),
        (layer("Slice", "x", "a b c"), None, "2 entries do not split into 3"),
        (layer("ReLU", "x", "a b"), None, r"gives 1 top\(s\), and names 2"),
    ],
)
def test_refusals(files, layers, outputs, message):
    with pytest.raises(ModelError, match=message):
        files.run(layers, options={"outputs": outputs}, x=[[1, 2]])


def test_a_kernel_that_overhangs_its_map_fixes_the_size_but_not_the_batch(files):
    text = 'input: "x" input_dim: [1, 1, 2, 2]'
    model = files.load(text + conv("x", "y", "num_output: 1 kernel_size: 3 stride: 2"))
    session = ir_convert.Session(model, backend="plain")
    assert session.run(np.ones((3, 1, 2, 2)))["y"].shape == (3, 1, 1, 1)
    with pytest.raises(ModelError, match="cannot be 1x1x4x4"):
        session.run(np.ones((1, 1, 4, 4)))


def test_interp_aligns_corners_at_any_size(files):
    model = files.load(
        'input: "x" input_dim: [1, 1, 9, 9]'
        + layer("Interp", settings="interp_param { zoom_factor: 2 pad_end: -1 }")
    )
    found = ir_convert.Session(model).run(np.tile([0, 2, 6, 99], (1, 1, 3, 1)))["y"]
    assert_allclose(found, np.tile([0, 1, 2, 4, 6], (1, 1, 3, 1)))


def test_the_batch_of_a_recurrent_net_is_its_second_axis(files):
    model = files.load(
        'input: ["x", "c", "s"] input_shape [{ dim: [4, 2, 3] }, { dim: [4, 2] }, { dim: [2, 5] }]'
        + layer("LSTM", "x c s", settings="recurrent_param { num_output: 2 }")
    )
    free = {name: [*map(is_free, shape)] for name, shape in model.inputs.items()}
    assert free == {"x": [False, True, False], "c": [False, True], "s": [True, False]}


# A padded identity, halved by pooling and doubled again: aligned, it gives back a linear ramp.
HED = (
    'input: "x" input_dim: [1, 1, 8, 8]'
    + conv("x", "c", "num_output: 1 kernel_size: 3 pad: 5 bias_term: false")
    + layer("Pooling", "c", "p", "pooling_param { pool: AVE kernel_size: 2 stride: 2 }")
    + conv("p", "u", "num_output: 1 kernel_size: 4 stride: 2 bias_term: false", "Deconvolution")
    + layer("Crop", "u x")
)
HED_BLOBS = {
    "c": [np.pad([[1]], 1)[None, None]],
    "u": [np.outer([1, 3, 3, 1], [1, 3, 3, 1])[None, None] / 16],
}


def test_hed_maps_are_aligned_where_the_caffemodel_shows_its_fork(files, irconv):
    ramp = np.arange(64).reshape(1, 1, 8, 8)
    weights = files.caffemodel(HED_BLOBS, 'layer { name: "data" type: "ImageLabelmapData" }')
    with pytest.warns(ModelWarning, match="reading crop as hed"):
        model = ir_convert.load(files.prototxt(HED), weights)
    found = ir_convert.Session(model).run(ramp)["y"]
    assert_allclose(found[..., 1:-1, 1:-1], ramp[..., 1:-1, 1:-1], rtol=1e-6)

    irconv("merge", files.folder / "net.prototxt", weights)
    with pytest.warns(ModelWarning, match="reading crop as hed"):
        ir_convert.load(files.folder / "net.merged.caffemodel")


def test_crop_keeps_to_bvlc_without_evidence(files):
    with pytest.warns(ModelWarning, match="reading crop as bvlc"):
        assert files.load(HED, HED_BLOBS).nodes[-1].attrs["offsets"] == (0, 0)
    assert files.load(HED, HED_BLOBS, readings={"crop": "hed"}).nodes[-1].attrs["offsets"] == (5, 5)


def gain(builder, layer):
    shift = layer.settings["gain_param"]["shift"]
    return layer.inputs[0] * layer.weights(0, layer.inputs[0].shape[1:]) + shift


@pytest.mark.parametrize(
    ("kind", "key"), [("Gain", "Gain"), ("Python", "Gain"), ("Python", "mine.Gain")]
)
def test_a_custom_layer(files, kind, key):
    text = layer(
        kind, settings='python_param { module: "mine" layer: "Gain" } gain_param { shift: 1 }'
    )
    found = files.run(text, {"y": [[2, 3]]}, {"layers": {key: gain}}, x=[[10, 10]])
    assert_array_equal(found["y"], [[21, 31]])
    with pytest.raises(ModelError, match="--layer Gain="):
        files.run(text, x=[[10, 10]])


def test_a_fault_in_a_custom_layer_is_placed(files):
    with pytest.raises(ModelError, match=r"layer 'y' \(Gain\): its function raised KeyError"):
        files.run(layer("Gain"), options={"layers": {"Gain": gain}}, x=[[1]])
