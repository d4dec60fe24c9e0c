"""Prototxts and caffemodels as people save them, and those to refuse."""

import struct
import warnings
from random import Random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ir_convert
from ir_convert import ModelError
from ir_convert.errors import ModelWarning
from ir_convert.schema import caffe
from ir_convert.streaming import nested

NET = """name: "tiny"
input: "data" input_shape { dim: 1 dim: 2 dim: 9 dim: 8 }
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv"
  convolution_param { num_output: 3 kernel_size: 3 bias_term: true } }
layer { name: "relu" type: "ReLU" bottom: "conv" top: "conv" relu_param { negative_slope: 0.5 } }
layer { name: "pool" type: "Pooling" bottom: "conv" top: "pool"
  pooling_param { pool: AVE kernel_size: 2 stride: 2 } }
layer { name: "fc" type: "InnerProduct" bottom: "pool" top: "fc"
  inner_product_param { num_output: 4 } }
"""
BLOBS = {"conv": [(3, 2, 3, 3), (3,)], "fc": [(4, 36), (4,)]}
X = np.linspace(-1, 1, 288, dtype=np.float32).reshape(2, 2, 9, 8)


def result(model):
    return ir_convert.Session(model, backend="plain").run(X)["fc"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"\n", b"\r\n"),
        (b"\n", b" # caf\xe9 { \xb2\xe3\r"),
        (b"\n", ' # été " }\n'.encode()),
        (b" ", b"\t\xc2\xa0"),
        (b'name: "tiny"', b'\xef\xbb\xbfname: "a # b"'),
        (b'"conv"', b"'c\\157' \"n\\x76\""),
        (b"dim: 1 dim: 2 dim: 9 dim: 8", b"dim: [1, 0x2, 011]; dim: 8,"),
        (b"{ negative_slope: 0.5 }", b": < negative_slope: .5f >"),
        (b"0.5", b"5E-1"),
        (b"true", b"t"),
        (b"AVE", b"1 engine: MKL2017"),
        (b'type: "ReLU"', b'type: "ReLU" forward_math: FLOAT16 blobs_lr: 1'),
        (b"stride: 2", b"stride: 2 stride: 0x2"),
    ],
)
def test_respelling_changes_nothing(files, old, new):
    with warnings.catch_warnings(action="error"):
        respelt = files.load(NET.encode().replace(old, new), BLOBS)
    assert_array_equal(result(respelt), result(files.load(NET, BLOBS)))


def test_older_generations_mean_the_same(files):
    old = """input: "data" input_dim: 1 input_dim: 2 input_dim: 7 input_dim: 6
    layers { layer { name: "pad" type: "padding" pad: 1 } bottom: "data" top: "pad" }
    layers { layer { name: "conv" type: "conv" num_output: 3 kernelsize: 3 blobs_lr: 2 }
      bottom: "pad" top: "conv" }
    layers { name: "pool" type: POOLING bottom: "conv" top: "pool"
      pooling_param { kernel_size: 2 stride: 2 } }
    layer { name: "fc" type: "InnerProduct" bottom: "pool" top: "fc"
      inner_product_param { num_output: 4 } }"""
    model = files.load(old, BLOBS)
    assert [node.op for node in model.nodes] == ["Conv", "MaxPool", "Flatten", "Dense"]
    assert model.nodes[0].attrs["pads"] == (1, 1, 1, 1)
    assert model.parameters["conv.weight"].learning_rate == 2


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("num_output: 4 } }", "num_output: 4 }", r"net.prototxt:8: the file ends before this '{'"),
        ('"tiny"', '"tiny', "net.prototxt:1: a quote is not closed"),
        ("stride: 2", "stride 2", "net.prototxt:7: expected ':'"),
        ("stride: 2", "strides: 2", "pooling_param.strides on line 7 is unknown .*'stride'"),
        ("stride: 2", "stride: -2", "must be a whole number from 0 up, not '-2'"),
        ("stride: 2", "stride: 2 stride: 1", "given twice"),
        ("AVE", "MEAN", "must be MAX or AVE or STOCHASTIC"),
        ("AVE", "STOCHASTIC", "STOCHASTIC pooling"),
        ('layer { name: "relu"', 'layr { name: "relu"', "5: expected 'layer', found 'layr'"),
        ('"ReLU"', '"Relu"', r"5: layer 'relu'.*did you mean 'ReLU'.*--output-tensor conv"),
        ('bottom: "pool"', 'bottom: "pol"', "no earlier layer writes 'pol'"),
        ('top: "fc"', 'top: "conv"', "writes 'conv', which layer 'relu' has written"),
        ("num_output: 4", "num_output: 5", "'fc'.*should be 5x36.*trained with num_output: 4"),
        ("dim: 9", "dim: 19", "another input size"),
        ("bias_term: true", "bias_term: false", "takes 1 blob.*has 2"),
        ('name: "fc"', 'name: "fc1"', "net.caffemodel has none under its name.*'fc'"),
        ("dim: 9", "dim: 9000000000", "past the limit"),
        ('name: "tiny"', "a {" * 100, "nested past the limit"),
        (NET, 'net: "train.prototxt" base_lr: 0.1', "is a solver"),
    ],
)
def test_faults_are_named(files, old, new, message):
    with pytest.raises(ModelError, match=message):
        files.load(NET.replace(old, new), BLOBS)


def test_an_unknown_field_can_be_waved_through(files):
    text = NET.replace("stride: 2", "stride: 2 tiling { size: 3 }")
    with pytest.raises(ModelError, match="--ignore-field tiling"):
        files.load(text, BLOBS)
    for name in ("tiling", "pooling_param.tiling"):
        assert files.load(text, BLOBS, ignore_fields=[name]).outputs == {"fc": (1, 4)}
    assert list(files.load(text, BLOBS, outputs=["conv"]).outputs) == ["conv"]


def test_an_unknown_field_of_the_net_is_named(files):
    with pytest.warns(ModelWarning, match="net.prototxt:1: .*colour"):
        files.load("colour: RED\n" + NET, BLOBS)


def _serialized(**fields):
    return caffe.BlobProto(**fields).SerializeToString()


VALUES = np.arange(6, dtype=np.float32) / 4
SHAPE = {"dim": [2, 3]}


@pytest.mark.parametrize(
    "blob",
    [
        _serialized(shape=SHAPE, data=VALUES, diff=VALUES * 9),
        _serialized(num=1, channels=1, height=2, width=3, data=VALUES),
        _serialized(shape=SHAPE, data=VALUES * 9, double_data=VALUES),
        _serialized(shape=SHAPE, raw_data_type=2, raw_data=VALUES.astype("<f2").tobytes()),
        _serialized(shape=SHAPE) + b"".join(b"\x2d" + struct.pack("<f", x) for x in VALUES),
        _serialized(data=VALUES[:2]) + _serialized(shape=SHAPE, data=VALUES[2:]),
    ],
    ids=["gradients", "legacy", "double", "float16", "unpacked", "pieces"],
)
def test_blob_encodings(files, blob):
    clash = nested(143, [b"\xff\xff"])  # a fork's block under BVLC's number
    layer = nested(100, [*nested(1, [b"w\xe9"]), *clash, *nested(7, [blob])])
    text = b"""layer { name: "w\xe9" type: "Parameter" top: "w"
        parameter_param { shape { dim: [2, 3] } } }"""
    model = ir_convert.load(files.prototxt(text), files.prototxt(b"".join(layer), "w.caffemodel"))
    (parameter,) = model.parameters.values()
    assert_array_equal(parameter.data, VALUES.reshape(2, 3))


def test_weights_are_not_copied(files):
    assert not files.load(NET, BLOBS).parameters["fc.weight"].data.flags.writeable


def test_a_truncated_caffemodel_names_the_layer(files):
    weights = files.caffemodel(BLOBS)
    weights.write_bytes(weights.read_bytes()[:-40])
    with pytest.raises(ModelError, match=r"net.caffemodel is truncated.*'fc'.*40 bytes"):
        ir_convert.load(files.prototxt(NET), weights)


@pytest.mark.filterwarnings("ignore::ir_convert.errors.ModelWarning")
@pytest.mark.parametrize("is_binary", [False, True])
def test_damage_never_gives_a_traceback(files, is_binary):
    whole = (files.caffemodel(BLOBS, NET) if is_binary else files.prototxt(NET)).read_bytes()
    random, refused = Random(0), 0
    for trial in range(150):
        damaged = bytearray(whole)
        damaged[random.randrange(len(whole))] = random.choice(b'019-{}:"\x00\x12\xff')
        try:
            ir_convert.load(files.prototxt(bytes(damaged), f"{trial}.model"))
        except ModelError:
            refused += 1
    assert refused


def test_a_prototxt_alone_is_seeded_and_marked(files):
    first, again, other = (files.load(NET, seed=seed) for seed in (1, 1, 2))
    assert first.metadata["untrained"] is True
    assert_array_equal(result(first), result(again))
    assert not np.allclose(result(first), result(other))


def test_partial_starts_only_the_misfits_afresh(files):
    model = files.load(NET.replace("num_output: 4", "num_output: 7"), BLOBS, partial=True)
    assert model.metadata["untrained"] == ["fc"]
    stored = files.load(NET, BLOBS).parameters["conv.weight"].data
    assert_array_equal(model.parameters["conv.weight"].data, stored)


def test_shared_weights_are_one_parameter_and_the_last_copy_wins(files):
    layers = "".join(
        f'layer {{ name: "{x}" type: "Scale" bottom: "x" top: "{x}" param {{ name: "w" }} }}'
        for x in "abc"
    )
    found = files.run(layers, {"b": [[1, 2]], "a": [[3, 4]]}, x=[[1, 1]])
    assert_allclose(list(found.values()), [[[3, 4]]] * 3)


def test_layers_of_one_name_take_their_blobs_in_order(files):
    net = caffe.NetParameter()
    for value in (2, 3):
        net.layer.add(name="s").blobs.add(shape={"dim": [1]}, data=[value])
    text = """input: "x" input_shape { dim: [1, 1] }
    layer { name: "s" type: "Scale" bottom: "x" top: "y" }
    layer { name: "s" type: "Bias" bottom: "y" top: "y" }"""
    weights = files.prototxt(net.SerializeToString(), "two.caffemodel")
    model = ir_convert.load(files.prototxt(text), weights)
    assert ir_convert.Session(model, backend="plain").run([[10]])["y"] == 23
    with pytest.raises(ModelError, match="2 layers with weights have this name"):
        files.load(text, {"s": [[2]]})
