"""What people are left with: a training prototxt, a lone caffemodel, a mean file; and merging."""

import base64

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ir_convert
from ir_convert import ModelError
from ir_convert.errors import ModelWarning
from ir_convert.schema import caffe
from ir_convert.shapes import is_free
from ir_convert.streaming import nested

pytestmark = pytest.mark.filterwarnings("ignore::ir_convert.errors.ModelWarning")

INPUT = 'input: "data" input_dim: [1, 1, 12, 12]\n'
DATA = """layer { name: "train" type: "Data" top: "data" top: "label" include { phase: TRAIN }
  data_param { batch_size: 64 } transform_param { crop_size: 12 scale: 0.5 mean_value: 7 } }
"""
BODY = """layer { name: "conv" type: "Convolution" bottom: "data" top: "conv"
  convolution_param { num_output: 2 kernel_size: 5 } }
layer { name: "pool" type: "Pooling" bottom: "conv" top: "pool"
  pooling_param { kernel_size: 2 stride: 2 } }
layer { name: "fc" type: "InnerProduct" bottom: "pool" top: "fc"
  inner_product_param { num_output: 3 } }
"""
JUDGES = """layer { name: "flat" type: "Flatten" bottom: "label" top: "flat" }
layer { name: "accuracy" type: "Accuracy" bottom: "fc" bottom: "flat" top: "accuracy" }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "flat" top: "loss" }
"""
SOFTMAX = 'layer { name: "prob" type: "Softmax" bottom: "fc" top: "prob" }\n'
BLOBS = {"conv": [(2, 1, 5, 5), (2,)], "fc": [(3, 32), (3,)]}
X = np.linspace(-1, 1, 288, dtype=np.float32).reshape(2, 1, 12, 12)


def results(model):
    return ir_convert.Session(model, backend="plain").run(X)


@pytest.fixture
def expected(files):
    return results(files.load(INPUT + BODY + SOFTMAX, BLOBS))["prob"]


@pytest.mark.parametrize("tail", [JUDGES, JUDGES + SOFTMAX])
def test_a_training_net_becomes_its_deploy_net(files, expected, tail):
    with pytest.warns(ModelWarning, match="describes training"):
        model = files.load(DATA + BODY + tail, BLOBS)
    assert (model.inputs, model.outputs) == ({"data": (1, 1, 12, 12)}, {"prob": (1, 3)})
    assert is_free(model.inputs["data"][0])
    assert model.metadata["preprocess"] == {"bgr": True, "mean": [7], "scale": 0.5}
    assert_array_equal(results(model)["prob"], expected)


@pytest.mark.parametrize(
    ("data", "statistics"), [(DATA, "rolling"), (DATA + DATA.replace("TRAIN", "TEST"), "batch")]
)
def test_batch_statistics_are_kept_only_if_testing_used_them(files, data, statistics):
    norm = """layer { type: "BatchNorm" bottom: "fc" top: "fc"
        batch_norm_param { use_global_stats: false } }"""
    model = files.load(data + BODY + norm + JUDGES)
    assert model.producers["fc"].attrs["statistics"] == statistics


def test_nvidias_precision_fields_are_harmless_in_a_binary(files):
    layer = caffe.LayerParameter(type="ReLU", bottom=["data"], top=["y"]).SerializeToString()
    forward_type = b"\x88\x09\x01"  # field 145, a number
    net = caffe.NetParameter(input=["data"], input_dim=[1, 1, 2, 2]).SerializeToString()
    path = files.prototxt(b"".join([net, *nested(100, [layer, forward_type])]), "nv.caffemodel")
    assert ir_convert.load(path).outputs == {"y": (1, 1, 2, 2)}


def test_other_losses_leave_their_prediction(files):
    loss = """layer { name: "truth" type: "Power" bottom: "label" top: "truth" }
    layer { name: "loss" type: "EuclideanLoss" bottom: "truth" bottom: "fc" top: "loss" }"""
    model = files.load(DATA + BODY + loss, BLOBS)
    assert (list(model.inputs), list(model.outputs)) == (["data"], ["fc"])


def test_an_unstated_size_comes_from_the_weights_or_the_user(files):
    text = DATA.replace("crop_size: 12", "") + BODY + JUDGES
    with pytest.warns(ModelWarning, match="taking 1x12x12.*squares of 11 to 12"):
        assert files.load(text, BLOBS).inputs == {"data": (1, 1, 12, 12)}
    with pytest.raises(ModelError, match="--input-shape data="):
        files.load(text)
    assert files.load(text, input_shapes={"": (4, 3, 9, 9)}).inputs == {"data": (4, 3, 9, 9)}


def test_rules_choose_the_layers(files):
    def shift(amount, rule):
        return f"""layer {{ name: "add{amount}" type: "Power" bottom: "y" top: "y"
            power_param {{ shift: {amount} }} {rule} }}"""

    rules = [
        "include { phase: TEST }",
        "include { phase: TRAIN }",
        'include { stage: "a" } include { stage: "b" }',
        'exclude { not_stage: "c" }',
        "include { min_level: 2 }",
        "exclude { max_level: 0 }",
    ]
    start = 'state { stage: "b" level: 1 } layer { type: "AbsVal" bottom: "x" top: "y" }'
    text = start + "".join(shift(2**index, rule) for index, rule in enumerate(rules))
    assert files.run(text, x=[0])["y"] == 1 + 4 + 32


def test_a_mean_file_gives_the_size_and_the_mean(files):
    pixels = np.arange(144, dtype=np.float32)
    blob = caffe.BlobProto(num=1, channels=1, height=12, width=12, data=pixels)
    mean = files.prototxt(blob.SerializeToString(), "mean.binaryproto")
    data = DATA.replace("crop_size: 12", "").replace("mean_value: 7", 'mean_file: "m"')
    paths = files.prototxt(data + BODY + JUDGES), files.caffemodel(BLOBS)
    found = ir_convert.load(*paths, mean).metadata["preprocess"]
    assert (found["mean"], found["mean_image"]["shape"]) == ([71.5], [1, 12, 12])
    assert base64.b64decode(found["mean_image"]["data"]) == pixels.tobytes()
    with pytest.warns(ModelWarning, match="mean image 'm'"):
        assert ir_convert.load(*paths).metadata["preprocess"]["mean"] is None
    with pytest.raises(ModelError, match="is a mean image"):
        ir_convert.load(mean)


def test_a_snapshot_reads_alone(files, expected):
    """Caffe saves its own Split layers, and stamps every layer with the phase."""
    dropout = 'layer { type: "Dropout" bottom: "fc" top: "fc" include { phase: TRAIN } }'
    split = 'layer { type: "Split" bottom: "fc" top: "fc_0" top: "fc_1" }'
    judges = JUDGES.replace('"fc"', '"fc_0"', 1).replace('"fc"', '"fc_1"')
    text = (DATA + BODY + dropout + split + judges).replace("layer {", "layer { phase: TRAIN")
    model = ir_convert.load(files.caffemodel(BLOBS, text))
    assert list(model.outputs) == ["prob"]
    assert_array_equal(results(model)["prob"], expected)


def test_a_lone_caffemodel_may_need_its_prototxt(files):
    with pytest.raises(ModelError, match="holds only weights"):
        ir_convert.load(files.caffemodel(BLOBS))
    clash = 'layer { type: "Interp" bottom: "data" top: "y" input_param {} }'
    with pytest.raises(ModelError, match=r"field 143.*only the prototxt"):
        ir_convert.load(files.caffemodel({}, INPUT + clash))


def test_pooling_field_13_is_settled_by_the_weights(files):
    text = INPUT + BODY.replace("kernel_size: 2", "kernel_size: 3 round_mode: FLOOR")
    for features, choice in (18, "round_mode"), (32, "ceil_mode"):
        model = ir_convert.load(files.caffemodel(BLOBS | {"fc": [(3, features), (3,)]}, text))
        assert model.metadata["readings"]["pooling-field-13"]["choice"] == choice
    with pytest.raises(ModelError, match="weights fit both"):
        ir_convert.load(files.folder / "net.caffemodel", outputs=["pool"])
    readings = {"pooling-field-13": "ceil_mode"}
    model = ir_convert.load(files.folder / "net.caffemodel", outputs=["pool"], readings=readings)
    assert model.outputs["pool"] == (1, 2, 4, 4)


def merged(files, irconv, text, blobs=BLOBS, *options):
    target = files.folder / "merged.caffemodel"
    done = irconv("merge", files.prototxt(text), files.caffemodel(blobs), "-o", target, *options)
    assert target.exists() == (done.exit_code == 0)
    return target, done.stderr


def test_a_merged_file_is_the_same_model(files, irconv):
    text = INPUT + BODY.replace("kernel_size: 2", "kernel_size: 3 ceil_mode: false")
    text += """layer { name: "drop" type: "Dropout" bottom: "fc" top: "fc"
        dropout_param { scale_train: false } }"""
    blobs = BLOBS | {"fc": [(3, 18), (3,)]}
    target, errors = merged(files, irconv, text, blobs)
    net = caffe.NetParameter.FromString(target.read_bytes())
    assert (errors, net.layer[0].type, list(net.input)) == ("", "Input", [])
    assert net.layer[2].pooling_param.round_mode == caffe.PoolingParameter.FLOOR
    assert_array_equal(
        results(ir_convert.load(target))["fc"], results(files.load(text, blobs))["fc"]
    )


def test_real_caffe_loads_a_merged_file(files, irconv, real_caffe, expected):
    target, _ = merged(files, irconv, DATA + BODY + JUDGES)
    found = real_caffe.run(files.prototxt(INPUT + BODY + SOFTMAX), target, {"data": X})
    assert_allclose(found["prob"], expected, atol=1e-6)


def test_merge_passes_over_a_missing_layer(files, irconv):
    target, errors = merged(files, irconv, INPUT + BODY, {"conv": BLOBS["conv"]})
    assert "'fc'" in errors
    assert "'pool'" not in errors
    with pytest.raises(ModelError, match=r"'fc'.*needs weights"):
        ir_convert.load(target)


UNKNOWN = BODY.replace('"Pooling"', '"Mystery"')


@pytest.mark.parametrize(
    ("text", "blobs", "message"),
    [
        (BODY, {"other": [(1,)]}, "no layer of"),
        (BODY, BLOBS | {"fc": [(3, 31), (3,)]}, "should be 3x32"),
        (UNKNOWN, BLOBS | {"fc": [(4, 32), (4,)]}, "for 3 outputs"),
        (BODY.replace("stride: 2", "torch: true"), BLOBS, "torch on line 5 is unknown"),
    ],
)
def test_merge_refuses(files, irconv, text, blobs, message):
    target, errors = merged(files, irconv, INPUT + text, blobs)
    assert message in errors
    assert not target.exists()


def test_merge_keeps_layers_that_irconv_cannot_compute(files, irconv):
    target, errors = merged(files, irconv, INPUT + UNKNOWN)
    assert "what layer 'pool' computes is unknown" in errors
    assert len(caffe.NetParameter.FromString(target.read_bytes()).layer[3].blobs) == 2
