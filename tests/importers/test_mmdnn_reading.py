"""MMdnn's IR, written here as MMdnn writes it, against channels-last arithmetic in NumPy."""

import pickle

import numpy as np
import pytest
from numpy.lib import format as npy
from numpy.lib.stride_tricks import sliding_window_view

import ir_convert
from ir_convert import ModelError
from ir_convert.frontends.mmdnn.weights import read_weights
from ir_convert.irfile import write_message
from ir_convert.schema import graph as schema

RANDOM = np.random.default_rng(0)
ONES = [1, 1, 1, 1]


def rand(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def write(folder, nodes, weights=None, shape=(-1, 6, 5, 3)):
    """`nodes` are (name, op, inputs, attributes). They are written last first."""
    message = schema.GraphDef()
    for name, op, inputs, attrs in reversed(nodes):
        node = message.node.add(name=name, op=op, input=inputs.split())
        for key, value in attrs.items():
            if isinstance(value, list):
                node.attr[key].list.i.extend(value)
            else:
                field = {bool: "b", int: "i", float: "f", bytes: "s"}[type(value)]
                setattr(node.attr[key], field, value)
    data = message.node.add(name="x", op="DataInput")
    for size in shape:
        data.attr["shape"].shape.dim.add(size=size)
    write_message(message, folder / "m.pb")
    np.save(folder / "m.npy", weights or {})
    return folder / "m.pb"


def run(path, x, **options):
    return ir_convert.Session(ir_convert.load(path, **options), backend="plain").run(x)


def conv(x, kernel, pads=((0, 0), (0, 0)), stride=1):
    windows = sliding_window_view(np.pad(x, ((0, 0), *pads, (0, 0))), kernel.shape[:2], (1, 2))
    return np.einsum("nhwcij,ijco->nhwo", windows[:, ::stride, ::stride], kernel)


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4, strict=False)
    assert found.shape == expected.shape


@pytest.fixture
def classifier(tmp_path):
    weights = {
        "conv": {"weights": np.asfortranarray(rand(3, 2, 3, 4)), "bias": rand(1, 1, 1, 4)},
        "fc": {"weights": rand(5 * 5 * 4, 7)},
    }
    nodes = [
        ("conv", "Conv", "x", {"strides": ONES, "pads": [0, 1, 0, 0, 0, 0, 1, 0]}),
        ("relu", "Relu", "conv:0", {}),
        ("flat", "Flatten", "relu", {}),
        ("drop", "Dropout", "flat", {"keep_prob": 0.25}),
        ("fc", "FullyConnected", "drop", {"units": 7, "use_bias": False}),
    ]
    x = rand(2, 6, 5, 3)
    relu = np.maximum(
        conv(x, weights["conv"]["weights"], ((1, 0), (0, 1))) + weights["conv"]["bias"], 0
    )
    flat = relu.reshape(2, -1)
    return (
        write(tmp_path, nodes, weights),
        x,
        {"relu": relu, "flat": flat, "fc": flat @ weights["fc"]["weights"]},
    )


@pytest.mark.parametrize("suffix", [".pb", ".json"])
def test_a_classifier_is_channels_first_inside(classifier, suffix):
    path, x, expected = classifier
    model = ir_convert.load(path.with_suffix(suffix))
    assert [node.op for node in model.nodes] == [
        "Transpose",
        "Conv",
        "Relu",
        "Flatten",
        "Dropout",
        "Dense",
    ]
    close(ir_convert.Session(model, backend="plain").run(x)["fc"], expected["fc"])


def test_inner_tensors_are_channels_last_when_asked_for(classifier):
    path, x, expected = classifier
    for name, found in run(path, x, outputs=list(expected)).items():
        close(found, expected[name])


def test_same_padding_is_worked_out_for_the_size_asked(tmp_path):
    kernel = rand(3, 3, 3, 2)
    attrs = {"strides": [1, 2, 2, 1], "auto_pad": b"SAME_LOWER", "pads": [0, 0, 1, 0, 0, 1, 1, 0]}
    path = write(tmp_path, [("y", "Conv", "x", attrs)], {"y": {"weights": kernel}})
    x = rand(1, 7, 4, 3)
    close(run(path, x, input_shapes={"x": x.shape})["y"], conv(x, kernel, ((1, 1), (0, 1)), 2))
    with pytest.raises(ModelError, match="cannot be 1x7x4x3"):
        run(path, x)


def test_an_unknown_size_must_be_given(tmp_path):
    path = write(tmp_path, [("y", "Relu", "x", {})], shape=(-1, -1, -1, 3))
    with pytest.raises(ModelError, match=r"--input-shape x=1,\?,\?,3"):
        ir_convert.load(path)


def test_depthwise_channels_are_ordered_by_input_then_multiplier(tmp_path):
    kernel, x = rand(2, 2, 3, 2), rand(2, 6, 5, 3)
    path = write(tmp_path, [("y", "DepthwiseConv", "x", {})], {"y": {"weights": kernel}})
    parts = [conv(x[..., [c]], kernel[:, :, [c]]) for c in range(3)]
    close(run(path, x)["y"], np.concatenate(parts, 3))


def test_a_keras_transposed_convolution_multiplies_an_odd_size(tmp_path):
    kernel, x = rand(3, 3, 2, 3), rand(1, 6, 5, 3)
    attrs = {"strides": [1, 2, 2, 1], "auto_pad": b"SAME_LOWER", "pads": [0, 0, 1, 0, 0, 1, 1, 0]}
    path = write(tmp_path, [("y", "ConvTranspose", "x", attrs)], {"y": {"weights": kernel}})
    full = np.zeros((1, 13, 11, 2))
    for i, j in np.ndindex(3, 3):
        full[:, i : i + 12 : 2, j : j + 10 : 2] += x @ kernel[i, j].T
    close(run(path, x)["y"], full[:, :12, :10])


def test_split_crop_and_concat(tmp_path):
    nodes = [
        ("s", "Split", "x", {"axis": 3, "split": [1, 2]}),
        ("c", "Concat", "s:1 s", {"axis": 3}),
        ("y", "Crop", "c", {"border": [1, 2, 0, 1]}),
    ]
    x = rand(2, 6, 5, 3)
    close(run(write(tmp_path, nodes), x)["y"], x[:, 1:-2, :-1, [1, 2, 0]])


def test_every_unknown_op_is_listed_unless_it_is_cut_off(tmp_path):
    nodes = [("r", "Relu", "x", {}), ("a", "LSTM", "r", {}), ("b", "Unpool", "a", {})]
    path = write(tmp_path, nodes)
    with pytest.raises(ModelError, match=r"(?s)'a' \(LSTM\).*'b' \(Unpool\)"):
        ir_convert.load(path)
    assert list(ir_convert.load(path, outputs=["r"]).outputs) == ["r"]


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([("y", "Relu", "z", {})], "no tensor 'z'"),
        ([("y", "Relu", "x:1", {})], "no output 1"),
        ([("y", "Relu", "x x", {})], "cannot have 2 inputs"),
        ([("a", "Add", "x b", {}), ("b", "Relu", "a", {}), ("y", "Relu", "b", {})], "on itself"),
        ([("y", "Conv", "x", {})], "lacks its array 'weights'"),
        ([("y", "LeakyRelu", "x", {"alpha": b"a"})], "alpha cannot be"),
        ([("y", "SeparableConv", "x", {"use_bias": True})], "did not save"),
    ],
)
def test_a_faulty_graph_is_refused(tmp_path, nodes, message):
    with pytest.raises(ModelError, match=message):
        ir_convert.load(write(tmp_path, nodes))


def test_a_tensorflow_graph_is_named(tmp_path):
    message = schema.GraphDef(node=[{"name": "x", "op": "Placeholder"}])
    (tmp_path / "frozen.pb").write_bytes(message.SerializeToString())
    with pytest.raises(ModelError, match="is a TensorFlow graph"):
        ir_convert.load(tmp_path / "frozen.pb")


def with_pickle(folder, data):
    with (folder / "w.npy").open("wb") as file:
        npy.write_array_header_1_0(file, {"descr": "|O", "fortran_order": False, "shape": ()})
        file.write(data)
    return folder / "w.npy"


@pytest.mark.parametrize("protocol", [2, 3, 4])
def test_weights_equal_what_pickle_gives(tmp_path, protocol):
    shared = rand(3)
    arrays = {
        "a": np.asfortranarray(rand(2, 3)),
        "b": rand(4).astype(">f8"),
        "c": shared,
        "d": shared,
    }
    found = read_weights(with_pickle(tmp_path, pickle.dumps(np.array({"é": arrays}), protocol)))
    np.testing.assert_equal(found, {"é": arrays})


def test_a_pickle_that_names_another_global_is_not_run(tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    with pytest.raises(ModelError, match=r"names '_?io\.open'"):
        read_weights(with_pickle(tmp_path, pickle.dumps(np.array({"a": {"b": Touch()}}))))
    assert not (tmp_path / "touched").exists()


def pickled(array):
    return pickle.dumps(np.array({"a": {"b": array}}), 3)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pickled(np.array([{}, {}])), "array of objects"),
        (pickled(np.array(["text"])), "not of real numbers"),
        (pickled("text"), "other than arrays"),
        (pickled(np.zeros(77, "f")).replace(b"KM\x85", b"J\xff\xff\xff\x7f\x85"), "size that it"),
        (b"\x80\x03cnumpy\nndarray\nJ\xff\xff\xff\x7f\x85R.", "makes a call"),
        (b"\x80\x04\x8e" + (2**60).to_bytes(8, "little"), "damaged"),
        (b"\x80\x03}r\xff\xff\xff\xff.", "damaged"),
        (pickled(np.zeros(9, "f"))[:-30], "damaged"),
    ],
    ids=["objects", "strings", "text", "false size", "ndarray()", "long bytes", "far memo", "cut"],
)
def test_a_pickle_of_anything_but_arrays_is_refused(tmp_path, data, message):
    with pytest.raises(ModelError, match=message):
        read_weights(with_pickle(tmp_path, data))
