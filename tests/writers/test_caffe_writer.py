import itertools
import re
from dataclasses import replace

import numpy as np
import pytest

from ir_convert import GraphBuilder, ModelError, load, ops, save
from ir_convert.errors import ModelWarning

pytestmark = pytest.mark.filterwarnings("error::ir_convert.errors.ModelWarning")

FORMS = {
    "upsample": lambda x, w: ops.upsample(x, factors=(2, 3)),
    "resize": lambda x, w: ops.resize_bilinear(x, size=(5, 13), align_corners=False),
    "mish": lambda x, w: ops.mish(x * 20),
    "gelu": lambda x, w: ops.gelu(x),
    "clip": lambda x, w: ops.clip(x, low=-0.5, high=2),
    "yolo": lambda x, w: ops.yolo(
        ops.conv(x, w(14, 4, 1, 1)), anchors=(1, 2, 3, 4), mask=(0, 1), classes=2, scale_xy=1.2
    ),
    "reorg": lambda x, w: ops.reorg(x.slice(2, 1), block=2),
    "shuffle": lambda x, w: ops.channel_shuffle(x, groups=2),
    "slices": lambda x, w: ops.concat(x.slice(1, 2), x.slice(1, 0, 1), x.slice(1, 0, 3)),
    "strided-slice": lambda x, w: x.slice(2, 1, -1, 3),
    "pad": lambda x, w: ops.pad(x, pads=(0, 1, 0, 2, 0, 0, 3, 1), value=0.5),
    "gather": lambda x, w: ops.gather(x, x.constant([[3, 0], [1, 1]]), axis=2),
    "uneven-conv": lambda x, w: ops.conv(x, w(3, 4, 3, 2), w(3), strides=(2, 1), pads=(0, 1, 1, 0)),
    "uneven-dilated-conv": lambda x, w: ops.conv(
        x, w(3, 4, 2, 2), pads=(0, 0, 1, 1), dilations=(2, 2)
    ),
    "uneven-deconv": lambda x, w: ops.conv_transpose(
        x, w(4, 1, 3, 3), strides=(2, 2), pads=(1, 1, 0, 0), groups=2
    ),
    "norm-outside": lambda x, w: ops.batch_norm(
        x, w(4), w(4, low=0, high=1e-8), w(4), w(4), epsilon=1e-6, epsilon_outside=True
    ),
    "norm-bias-only": lambda x, w: ops.batch_norm(x, w(4), w(4, low=0.1), None, w(4)),
    "empty-window": lambda x, w: ops.avg_pool(x, kernel=(3, 3), pads=(0, 0, 4, 0), count_pads=True),
    "gate": lambda x, w: ops.sigmoid(ops.global_pool(x)) * x,
    "spatial-gate": lambda x, w: x * ops.reduce(x, kind="max", axes=(1,)),
    "outer-sum": lambda x, w: x.slice(2, 0, 1) + x.slice(3, 0, 1),
    "gapped-constant": lambda x, w: w(4, 1, 8) - x,
    "divide": lambda x, w: x / (ops.absolute(x.slice(1, 0, 1)) + 1) / w(8, low=1, high=2),
    "maximum": lambda x, w: x.maximum(w(9, 1)).minimum(x.slice(1, 0, 1)),
    "greater": lambda x, w: x > x.slice(3, 0, 1),
    "matmul": lambda x, w: ops.matmul(x, w(8, 3)),
    "sums": lambda x, w: ops.reduce(x, kind="sum", axes=(1, 3), keep=False),
    "top": lambda x, w: ops.top_indices(ops.relu(x), count=3, axis=2),
    "even-lrn": lambda x, w: ops.lrn(x, size=2, less_channel=1, alpha=0.01),
    "shared-prelu": lambda x, w: ops.prelu(x, w(1)),
}


def layer_types(text):
    return re.findall(r'(?m)^  type: "(\w+)"', text)


@pytest.mark.parametrize("form", FORMS)
def test_stock_layers_give_the_same_numbers_at_another_batch_size(form, graph_of, agrees):
    agrees(graph_of(FORMS[form]), "caffe", batch=3)


def test_every_order_of_axes(agrees):
    builder = GraphBuilder()
    x = builder.input("x", (2, 3, 4, 5))
    orders = itertools.permutations(range(4))
    agrees(builder.build({str(order): x.transpose(*order) for order in orders}), "caffe")


@pytest.mark.parametrize("rounding", ["floor", "ceil"])
def test_every_small_pooling_window(rounding, agrees):
    builder, outputs = GraphBuilder(), {}
    x = builder.input("x", (None, 1, 7, 6))
    for size, stride in itertools.product((1, 2, 3), repeat=2):
        for before, after in itertools.product(range(size), repeat=2):
            window = {"kernel": (size, 2), "strides": (stride, 2), "rounding": rounding}
            window["pads"] = (before, 0, after, 1)
            outputs[f"max {window}"] = ops.max_pool(x, **window)
            for count in (False, True):
                outputs[f"mean {count} {window}"] = ops.avg_pool(x, count_pads=count, **window)
    agrees(builder.build(outputs), "caffe", batch=2)


def test_lstm_stays_one_layer(agrees):
    builder, random = GraphBuilder(), np.random.default_rng(0)
    x, cont = builder.input("x", (5, 2, 8)), builder.input("cont", (5, 2))
    y = ops.lstm(x, cont > 0, builder.parameter("w", random.normal(size=(8, 2))))
    assert layer_types(agrees(builder.build({"y": y}), "caffe"))[2:] == ["Threshold", "LSTM"]


def test_a_block_is_written_in_place_under_its_name(agrees):
    builder = GraphBuilder()
    x = builder.conv(builder.input("x", (None, 3, 6, 6)), 4, batch_norm=True, activation="leaky")
    text = agrees(builder.build([x, builder.dense(x, 3, name='a "name"\n')]), "caffe")
    expected = ["Input", "Convolution", "BatchNorm", "Scale", "ReLU", "InnerProduct"]
    assert layer_types(text) == expected
    assert text.count('top: "conv1"') == 4


def test_shared_and_frozen_weights_stay_so(tmp_path):
    builder = GraphBuilder()
    x = builder.input("x", (None, 2))
    weight = builder.parameter("w", [[1, 2], [3, 4]], learning_rate=0)
    save(builder.build({"y": ops.dense(ops.dense(x, weight), weight)}), tmp_path / "m.prototxt")
    back = load(tmp_path / "m.prototxt", tmp_path / "m.caffemodel")
    assert [parameter.learning_rate for parameter in back.parameters.values()] == [0]


def test_a_batch_that_caffe_cannot_follow_is_fixed_with_a_warning(graph_of, agrees):
    with pytest.warns(ModelWarning, match="fixed batch size"):
        agrees(graph_of(lambda x, w: ops.reduce(x, kind="max", axes=(0,))), "caffe")


def test_old_layers_are_upgraded(tmp_path, agrees):
    (tmp_path / "old.prototxt").write_text("""
        input: "data" input_dim: 1 input_dim: 2 input_dim: 5 input_dim: 5
        layers { bottom: "data" top: "c"
                 layer { name: "c" type: "conv" num_output: 3 kernelsize: 3 } }
        layers { bottom: "c" top: "c" layer { name: "r" type: "relu" } }""")
    graph = load(tmp_path / "old.prototxt")
    graph = replace(graph, metadata={})  # its random weights are meant
    text = agrees(graph, "caffe")
    assert layer_types(text) == ["Input", "Convolution", "ReLU"]
    assert text.count('top: "c"') == 2


SSD = """
    layer { name: "in" type: "Input" top: "data" input_param { shape { dim: [1, 12, 3, 3] } } }
    layer { name: "n" type: "Normalize" bottom: "data" top: "n"
            norm_param { across_spatial: false channel_shared: false scale_filler { value: 2 } } }
    layer { name: "p" type: "Permute" bottom: "n" top: "p" permute_param { order: [0, 2, 3, 1] } }
    layer { name: "b" type: "PriorBox" bottom: "n" bottom: "data" top: "b"
            prior_box_param { min_size: 2 aspect_ratio: 2 variance: [0.1, 0.1, 0.2, 0.2] } }
    layer { name: "d" type: "DetectionOutput" bottom: "p" bottom: "p" bottom: "b" top: "d"
            detection_output_param { num_classes: 4 keep_top_k: 9 code_type: CENTER_SIZE } }"""


@pytest.fixture
def ssd(tmp_path):
    (tmp_path / "ssd.prototxt").write_text(SSD)
    return lambda **options: replace(load(tmp_path / "ssd.prototxt", **options), metadata={})


def test_fork_layers_of_the_source_are_kept(ssd, agrees):
    assert layer_types(agrees(ssd(), "caffe")) == re.findall(r'type: "(\w+)"', SSD)


def test_fork_layers_can_be_replaced(ssd, agrees):
    text = agrees(ssd(outputs=["p", "b"]), "caffe", forks=False)
    assert not {"Normalize", "Permute", "PriorBox"} & set(layer_types(text))


def test_fork_layers_on_request(graph_of, agrees):
    graph = graph_of(lambda x, w: ops.mish(ops.upsample(x)).transpose(0, 2, 1, 3))
    text = agrees(graph, "caffe", forks=True)
    assert layer_types(text) == ["Input", "Upsample", "Mish", "Permute"]


def test_refusal_lists_every_node_and_a_cut_and_writes_nothing(tmp_path):
    builder = GraphBuilder()
    x = builder.name(ops.relu(builder.input("x", (None, 3))), "good")
    graph = builder.build({"first": ops.floor(x), "second": ops.stair(x)})
    with pytest.raises(ModelError, match=r"(?s)'first'.*'second'.*cut before that, at 'good'"):
        save(graph, tmp_path / "m.prototxt")
    assert not list(tmp_path.iterdir())


def test_taking_by_other_indices_than_argmax_is_refused(graph_of, tmp_path):
    graph = graph_of(lambda x, w: ops.take_along(x, ops.arg_max(-x)))
    with pytest.raises(ModelError, match="TakeAlong"):
        save(graph, tmp_path / "m.prototxt")
