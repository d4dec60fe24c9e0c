"""What `deploy` builds in gives the Detector's results in other runtimes."""

import json
import runpy

import numpy as np
import onnx
import onnxruntime
import pytest

import ir_convert
from deploy import toys
from ir_convert import ModelError, ops

DETECTORS = [
    *((head, "pjreddie") for head in ("yolo", "reorg", "tree", "v1")),
    *((head, "alexeyab") for head in ("greedy", "gaussian", "new_coords", "tree")),
]


def in_onnx(model, folder, **options):
    ir_convert.save(model, folder / "model.onnx", **options)
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    return lambda *arrays: session.run(
        None,
        {name: np.asarray(x, np.float32) for name, x in zip(model.inputs, arrays, strict=False)},
    )


def rows_of(detector, images):
    found = enumerate(detector.each(images))
    return [(image, box.class_id, *box[2:]) for image, boxes in found for box in boxes]


def toy(folder, head, dialect="pjreddie"):
    return ir_convert.load(*toys.darknet(folder, head, dialect))


@pytest.mark.parametrize("letterbox", [False, True])
@pytest.mark.parametrize(("head", "dialect"), DETECTORS)
def test_onnx_with_everything_inside(tmp_path, head, dialect, letterbox):
    model, settings = toy(tmp_path, head, dialect), {"threshold": 0.02, "letterbox": letterbox}
    run = in_onnx(ir_convert.deploy(model, preprocess=True, **settings), tmp_path)
    for size in toys.SIZES:
        images = [toys.photo(*size, seed) for seed in range(2)]
        toys.assert_same_rows(
            run(images)[0], rows_of(ir_convert.Detector(model, **settings), images)
        )


def test_a_letterbox_takes_each_images_size(tmp_path):
    model, images = toy(tmp_path, "greedy", "alexeyab"), [toys.photo(*size) for size in toys.SIZES]
    detector = ir_convert.Detector(model, letterbox=True)
    run = in_onnx(ir_convert.deploy(model, boxes="nms", letterbox=True), tmp_path, opset=21)
    toys.assert_same_rows(run(*detector.preprocessing(images))[0], rows_of(detector, images))


@pytest.mark.parametrize("head", ["yolo", "greedy"])
def test_finding_nothing_gives_no_rows(tmp_path, head):
    model = ir_convert.deploy(toy(tmp_path, head, "alexeyab"), threshold=1, preprocess=True)
    assert in_onnx(model, tmp_path)([toys.photo()])[0].shape == (0, 7)
    assert ir_convert.Session(model).run([toys.photo()])["detections"].shape == (0, 7)


@pytest.mark.parametrize("rule", [{"distance_power": 0.6}, {"eta": 0.9}])
def test_looped_nms_keeps_what_the_engine_keeps(tmp_path, rule):
    random = np.random.default_rng(0)
    low = random.random((2, 60, 2)) * 0.3
    boxes = np.concatenate([low, low + 0.3 + random.random(low.shape) * 0.2], axis=2)
    scores = random.random((2, 3, 60)).round(1)  # with many ties

    def model(**attrs):
        builder = ir_convert.GraphBuilder()
        inputs = builder.input("boxes", (None, 60, 4)), builder.input("scores", (None, 3, 60))
        return builder.build({"kept": ops.suppress(*inputs, overlap=0.7, threshold=0.25, **attrs)})

    def kept(**attrs):
        return ir_convert.Session(model(**attrs)).run({"boxes": boxes, "scores": scores})["kept"]

    assert (kept(**rule) != kept()).any()
    np.testing.assert_array_equal(in_onnx(model(**rule), tmp_path)(boxes, scores)[0], kept(**rule))


@pytest.mark.parametrize("head", ["yolo", "reorg"])
def test_free_size_decodes_like_a_model_of_that_size(tmp_path, head):
    files, x = toys.darknet(tmp_path, head), np.random.default_rng(0).random((2, 3, 64, 40))
    options = {"boxes": "decoded", "letterbox": False}
    free = ir_convert.deploy(ir_convert.load(*files), free_size=True, **options)
    fixed = ir_convert.deploy(ir_convert.load(*files, input_shapes={"": x.shape}), **options)
    expected = ir_convert.Session(fixed).run(x).values()
    for found, wanted in zip(in_onnx(free, tmp_path)(x), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5)
    with pytest.raises(ModelError, match="cannot be 1x3x32x48"):
        ir_convert.Session(fixed).run(np.zeros((1, 3, 32, 48)))


def test_ssd_with_everything_inside(tmp_path):
    model, images = ir_convert.load(*toys.ssd(tmp_path)), [toys.photo(seed=i) for i in range(2)]
    settings = {"mean": [104, 177, 123], "letterbox": True, "threshold": 0.3}
    run = in_onnx(ir_convert.deploy(model, preprocess=True, **settings), tmp_path)
    toys.assert_same_rows(run(images)[0], rows_of(ir_convert.Detector(model, **settings), images))


def test_a_classifiers_crop_goes_inside(tmp_path):
    model, pixels = toy(tmp_path, "classifier", "alexeyab"), toys.photo()
    classifier = ir_convert.Classifier(model)
    (found,) = in_onnx(ir_convert.deploy(model, preprocess=True), tmp_path)([pixels])
    expected = classifier.run(classifier.preprocessing([pixels])[0])
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("target", ["numpy", "pytorch"])
def test_generated_source_gets_it_too(irconv, tmp_path, target):
    wrap = pytest.importorskip("torch").from_numpy if target == "pytorch" else np.asarray
    files, path = toys.darknet(tmp_path, "greedy", "alexeyab"), tmp_path / "toy.py"
    flags = "--preprocess", "--boxes", "nms", "--letterbox"
    assert irconv("to-code", *files, *flags, "--to", target, "-o", path).exit_code == 0
    found = runpy.run_path(str(path))["load"]()(wrap(toys.photo()[None].astype(np.float32)))
    detector = ir_convert.Detector(ir_convert.load(*files), letterbox=True)
    toys.assert_same_rows(found.tolist(), rows_of(detector, [toys.photo()]))


@pytest.mark.parametrize("suffix", ["onnx", "pb"])
def test_a_deployed_model_reads_back(tmp_path, suffix):
    model, images = toy(tmp_path, "greedy", "alexeyab"), [toys.photo(32, 48)]
    ir_convert.save(
        ir_convert.deploy(model, preprocess=True, boxes="nms"), tmp_path / f"a.{suffix}"
    )
    back = ir_convert.load(tmp_path / f"a.{suffix}")
    found = ir_convert.Session(back).run(images)["detections"]
    toys.assert_same_rows(found, rows_of(ir_convert.Detector(model), images))
    with pytest.raises(ModelError, match="built in already"):
        ir_convert.Detector(back)


def test_float16_is_in_the_layers_and_not_in_the_decoding(tmp_path):
    model = ir_convert.deploy(toy(tmp_path, "yolo"), boxes="decoded", letterbox=False)
    x = np.random.default_rng(0).random((1, 3, 32, 48))
    found = in_onnx(model, tmp_path, float16=True)(x)
    for half, whole in zip(found, ir_convert.Session(model).run(x).values(), strict=True):
        np.testing.assert_allclose(half, whole, rtol=2e-2, atol=2e-3)
    graph = onnx.shape_inference.infer_shapes(onnx.load(tmp_path / "model.onnx")).graph
    types = {value.name: value.type.tensor_type.elem_type for value in graph.value_info}
    halves = {n.op_type for n in graph.node if types.get(n.output[0]) == onnx.TensorProto.FLOAT16}
    assert {"Conv", "LeakyRelu"} <= halves <= {"Cast", "Conv", "Identity", "LeakyRelu"}


def test_float16_refuses_weights_that_it_cannot_hold(tmp_path):
    builder = ir_convert.GraphBuilder()
    y = ops.dense(builder.input("x", (1, 1)), builder.parameter("w", [[-1e5]]))
    with pytest.raises(ModelError, match="'big' pass 65504"):
        ir_convert.save(builder.build({"big": y}), tmp_path / "big.onnx", float16=True)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("opset", range(13, 22))
def test_every_opset_is_valid(tmp_path, opset):
    model, image = toy(tmp_path, "greedy", "alexeyab"), toys.photo()
    run = in_onnx(ir_convert.deploy(model, preprocess=True, boxes="nms"), tmp_path, opset=opset)
    assert onnx.load(tmp_path / "model.onnx").opset_import[0].version == opset
    toys.assert_same_rows(run([image])[0], rows_of(ir_convert.Detector(model), [image]))


def test_names_and_preprocessing_are_in_the_metadata(irconv, tmp_path):
    files, path = toys.darknet(tmp_path, "yolo"), tmp_path / "toy.onnx"
    (tmp_path / "pets.names").write_text("cat\ndog\n猫\n", "utf-8")
    assert irconv("convert", *files, "-o", path, "--threshold", 0.3).exit_code == 0
    facts = {entry.key: json.loads(entry.value) for entry in onnx.load(path).metadata_props}
    assert facts["labels"] == ["cat", "dog", "猫"]
    assert (facts["preprocess"]["fit"], facts["preprocess"]["scale"]) == ("letterbox", 1 / 255)
    assert (facts["deployed"]["boxes"], facts["deployed"]["threshold"]) == ("nms", 0.3)


def test_the_models_own_names_give_way(tmp_path):
    text = toys.SSD.replace('"data"', '"image"').replace('"score"', '"detections"')
    prototxt, weights = toys.ssd(tmp_path)
    prototxt.write_text(text)
    model = ir_convert.deploy(ir_convert.load(prototxt, weights), preprocess=True, mean=0, nms=0.4)
    assert (list(model.inputs), list(model.outputs)) == (["image"], ["detections"])


@pytest.mark.parametrize(
    ("head", "flags", "message"),
    [
        ("classifier", "--boxes nms", "gives no boxes"),
        ("v1", "--free-size", "layer_2"),
        ("yolo", "--boxes decoded --threshold 0.3", "goes with boxes 'nms'"),
        ("yolo", "--opset 12", "13 to 21"),
        ("yolo", "--opset 0", "13 to 21"),
        ("yolo", "--fork-layers", "no option"),
        ("yolo", "--preprocess --mean 1,2", "each of 3 channels"),
    ],
)
def test_refusals(irconv, tmp_path, head, flags, message):
    path = tmp_path / "toy.onnx"
    result = irconv("convert", *toys.darknet(tmp_path, head), "-o", path, *flags.split())
    assert result.exit_code == 1
    assert message in result.stderr
    assert not path.exists()
