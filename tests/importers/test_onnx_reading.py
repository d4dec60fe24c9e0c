"""Small ONNX models as exporters write them, against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper, parser

import ir_convert
from ir_convert import ModelError, ops
from ir_convert.draft import Draft
from ir_convert.errors import ModelWarning
from ir_convert.shapes import is_free

RANDOM = np.random.default_rng(0)
TO_FIRST, TO_LAST = "Transpose<perm=[0,3,1,2]>", "Transpose<perm=[0,2,3,1]>"


def rand(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


@pytest.fixture
def write(tmp_path):
    def write(shape, body, opset=17, **arrays):
        header = f'<ir_version: 8, opset_import: ["": {opset}]>'
        model = parser.parse_model(f"{header} g (float[{shape}] x) => (float[] y) {{ {body} }}")
        for name, array in arrays.items():
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
        onnx.save(model, tmp_path / "m.onnx")
        return tmp_path / "m.onnx"

    return write


def run(model, x):
    return ir_convert.Session(model, backend="plain").run(x)["y"]


def checked(path, *shape, **options):
    """The loaded model, once it has given ONNX Runtime's result on an input of this shape."""
    model, x = ir_convert.load(path, **options), rand(*shape)
    (expected,) = onnxruntime.InferenceSession(path).run(None, {"x": x})
    np.testing.assert_allclose(run(model, x), expected, rtol=1e-4, atol=1e-4, strict=True)
    return model


def op_names(model):
    return " ".join(node.op for node in model.nodes)


def test_a_channels_last_export_becomes_whole_layers(write):
    body = f"""
        p = Pad(x, pads)  a = {TO_FIRST}(p)  c = Conv(a, w)  l = {TO_LAST}(c)  biased = Add(l, b)
        centred = Sub(biased, mean)  scaled = Mul(centred, gain)  n = Add(scaled, b)
        gate = Sigmoid(n)  s = Mul(gate, n)  mixed = MatMul(s, pointwise)
        soft = Softplus(mixed)  t = Tanh(soft)  m = Mul(mixed, t)
        wide = Unsqueeze(m, two)  tiled = Tile(wide, twice)  up = Reshape(tiled, taller)
        f = Flatten(up)  d = MatMul(f, matrix)  y = Add(d, b)"""
    arrays = {"w": rand(4, 3, 3, 3), "pointwise": rand(4, 2), "matrix": rand(8 * 5 * 2, 4)}
    arrays |= {"b": rand(4), "mean": rand(4), "gain": rand(1, 1, 1, 4)}
    arrays |= {"pads": [0, 0, 1, 0, 0, 1, 0, 0], "two": [2], "twice": [1, 1, 2, 1, 1]}
    model = checked(write("N,5,6,3", body, taller=[-1, 8, 5, 2], **arrays), 3, 5, 6, 3)
    assert op_names(model) == "Transpose Conv Scale Swish Conv Mish Upsample Flatten Dense"
    assert {(p.kind, p.decay, p.data.ndim > 1) for p in model.parameters.values()} == {
        ("weight", 1, True),
        ("weight", 0, False),
    }


def test_statistics_and_preprocessing_are_not_weights(write):
    body = "a = Sub(x, mean)  y = BatchNormalization(a, g, b, m, v)"
    arrays = {"g": rand(3), "b": rand(3), "m": rand(3), "v": rand(3) ** 2}
    model = checked(write("N,3,2,2", body, mean=rand(3, 1, 1), **arrays), 2, 3, 2, 2)
    kinds = [[model.parameters[x].kind for x in node.inputs[1:] if x] for node in model.nodes]
    assert kinds == [["constant"], ["statistic", "statistic", "weight", "weight"]]


SHUFFLE = """
    s = Shape(x)  n = Slice(s, zero, one)  c = Slice(s, one, two)  hw = Slice(s, two, four)
    half = Div(c, two)  grouped = Concat<axis=0>(n, two, half, hw)  g = Reshape(x, grouped)
    t = Transpose<perm=[0,2,1,3,4]>(g)  back = Concat<axis=0>(n, rest, hw)  y = Reshape(t, back)"""
NUMBERS = {"zero": [0], "one": [1], "two": [2], "four": [4], "rest": [-1]}


def test_shape_arithmetic_is_folded_and_leaves_the_batch_free(write):
    model = checked(write("N,6,4,2", SHUFFLE, **NUMBERS), 3, 6, 4, 2)
    assert op_names(model) == "Reshape Transpose Reshape"
    with pytest.raises(ModelError, match="cannot be 1x6x2x4"):
        run(model, rand(1, 6, 2, 4))


def test_symbolic_sizes_must_be_given(write):
    path = write("N,6,H,W", SHUFFLE, **NUMBERS)
    with pytest.raises(ModelError, match=r"--input-shape x=1,6,\?,\?"):
        ir_convert.load(path)
    checked(path, 2, 6, 3, 5, input_shapes={"x": (1, 6, 3, 5)})


def test_a_fixed_batch_is_freed_if_samples_do_not_meet(write):
    body = "p = ReduceMean<axes=[2,3]>(x)  f = Reshape(p, flat)  y = Gemm<transB=1>(f, w)"
    weight, x = rand(2, 3), rand(4, 3, 7, 9)
    model = checked(write("1,3,5,5", body, flat=[1, 3], w=weight), 1, 3, 5, 5)
    assert op_names(model) == "GlobalPool Flatten Dense"
    np.testing.assert_allclose(run(model, x), x.mean((2, 3)) @ weight.T, atol=1e-5)


def test_a_fixed_batch_can_be_changed_and_a_constant_size_cannot(write):
    path = write("1,6,2,2", "y = Reshape(x, cells)", cells=[-1, 2, 3, 2, 2])
    model = ir_convert.load(path, input_shapes={"x": (4, 6, 2, 2)})
    assert model.outputs == {"y": (4, 2, 3, 2, 2)}
    with pytest.raises(ModelError, match="cannot be 1x6x4x4"):
        run(model, rand(1, 6, 4, 4))


@pytest.mark.parametrize(
    "body", ["y = Softmax<axis=0>(x)", "y = Reshape(x, rows)", "y = Concat<axis=1>(x, token)"]
)
def test_a_fixed_batch_stays_fixed_otherwise(write, body):
    model = checked(write("1,4,6", body, rows=[4, -1], token=rand(1, 1, 6)), 1, 4, 6)
    with pytest.raises(ModelError, match="cannot be 2x4x6"):
        run(model, rand(2, 4, 6))


def test_a_constant_is_expanded_to_the_batch(write):
    body = """s = Shape<end=1>(x)  shape = Concat<axis=0>(s, ones)  tokens = Expand(token, shape)
        y = Concat<axis=1>(tokens, x)"""
    checked(write("N,4,6", body, ones=[1, 1], token=rand(1, 1, 6)), 3, 4, 6)


def test_a_batch_size_that_must_be_folded_is_fixed_with_a_warning(write):
    body = "s = Shape<end=1>(x)  counts = Concat<axis=0>(one, s)  y = Tile(x, counts)"
    with pytest.warns(ModelWarning, match="batch size is fixed"):
        model = checked(write("N,4", body, one=[1]), 2, 4, input_shapes={"": (2, 4)})
    assert not is_free(*model.inputs["x"])


def test_integers_divide_as_integers(write):
    body = """i = Cast<to=7>(x)  a = Mul(i, seven)  q = Div(a, three)  r = Mod(a, three)
        s = Add(q, r)  y = Cast<to=1>(s)"""
    checked(write("N,50", body, seven=7, three=3), 2, 50)


@pytest.mark.parametrize("op", ["Equal", "GreaterOrEqual", "LessOrEqual"])
def test_nan_equals_nothing(write, op):
    model = ir_convert.load(write("1,4", f"same = {op}(x, x)  y = Cast<to=1>(same)"))
    assert run(model, [[np.nan, np.inf, -np.inf, 0]]).tolist() == [[0, 1, 1, 1]]


def test_every_unreadable_node_is_listed_unless_it_is_cut_off(write):
    body = """a = Relu(x)  b = Sin(a)  c = Tanh(b)  d = Cos(c)  e = Pad<mode="odd">(a, pads)
        y = Add(d, e)"""
    path = write("N,4", body, pads=[0, 0, 0, 0])
    with pytest.raises(ModelError, match=r"(?s)'b' \(Sin\).*'d' \(Cos\).*'e' \(Pad\): its mode"):
        ir_convert.load(path)
    assert op_names(ir_convert.load(path, outputs=["a"])) == "Relu"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Relu(z)", "no tensor 'z'"),
        ("y = Relu<size=1>(x)", "Unrecognized attribute"),
        ("y = Reshape(x, x)", "must be constant"),
        ("a = ConstantOfShape(huge)  y = Add(x, a)", "past the limit"),
        ("a = Tile(row, huge)  y = Add(x, a)", "past the limit"),
        ("a = Cast<to=2>(x)  y = Add(a, a)", "arithmetic in uint8"),
    ],
)
def test_a_faulty_model_is_refused(write, body, message):
    with pytest.raises(ModelError, match=message):
        ir_convert.load(write("N,4", body, huge=[40_000, 40_000], row=rand(1, 1)))


@pytest.fixture
def external(write, tmp_path):
    model = onnx.load(write("N,3", "y = MatMul(x, w)", w=rand(3, 2)))
    path = tmp_path / "folder" / "m.onnx"
    path.parent.mkdir()
    onnx.save(model, path, save_as_external_data=True, location="w.bin", size_threshold=0)
    return path


def test_external_data_is_read_and_must_be_whole(external):
    checked(external, 2, 3)
    external.with_name("w.bin").unlink()
    external.with_name("w.bin").write_bytes(bytes(20))
    with pytest.raises(ModelError, match="does not hold its 24 bytes"):
        ir_convert.load(external)


@pytest.mark.parametrize("way", ["parent", "absolute", "link"])
def test_external_data_must_lie_in_the_models_folder(external, tmp_path, way):
    outside = external.with_name("w.bin").rename(tmp_path / "w.bin")
    model = onnx.load(external, load_external_data=False)
    location = {"parent": "../w.bin", "absolute": str(outside), "link": "w.bin"}[way]
    model.graph.initializer[0].external_data[0].value = location
    external.write_bytes(model.SerializeToString())
    if way == "link":
        try:
            external.with_name("w.bin").symlink_to(outside)
        except OSError:
            pytest.skip("this system makes no links")
    with pytest.raises(ModelError, match="outside the model's folder"):
        ir_convert.load(external)


@pytest.mark.parametrize("variant", [{}, {"distance_power": 0.6}, {"eta": 0.9}])
def test_our_own_suppression_is_read_back(tmp_path, variant):
    draft = Draft()
    x = draft.input("x", (None, 30, 6))
    low, scores = x.slice(2, 0, 2), x.slice(2, 4).transpose(0, 2, 1)
    boxes = ops.concat(low, low + ops.exp(x.slice(2, 2, 4)), axis=2)
    kept = ops.suppress(boxes, scores, overlap=0.1, threshold=0.2, **variant)
    model = draft.build({"y": ops.compress(scores.reshape(-1, 1), kept.reshape(-1))})
    ir_convert.save(model, tmp_path / "m.onnx")
    back = checked(tmp_path / "m.onnx", 3, 30, 6)
    assert op_names(back).endswith("Compress")
    assert run(back, -np.ones((1, 30, 6))).shape == (0, 1)


@pytest.mark.filterwarnings("ignore")
def test_a_pytorch_export_gives_pytorchs_numbers_at_another_batch(tmp_path):
    torch = pytest.importorskip("torch")
    nn = torch.nn
    net = nn.Sequential(
        *(nn.ReflectionPad2d(1), nn.Conv2d(3, 8, 3), nn.GroupNorm(2, 8), nn.GELU()),
        *(nn.MaxPool2d(3, 2, ceil_mode=True), nn.PixelShuffle(2), nn.PReLU(2), nn.Hardswish()),
        *(nn.Upsample(scale_factor=2, mode="bilinear"), nn.Upsample(scale_factor=2)),
        *(nn.ConvTranspose2d(2, 3, 3, 2, output_padding=1), nn.AdaptiveAvgPool2d(1)),
        *(nn.Flatten(), nn.Linear(3, 4), nn.LogSoftmax(1)),
    ).eval()
    x = torch.randn(3, 3, 10, 8)
    names = {"input_names": ["x"], "output_names": ["y"]}
    torch.onnx.export(net, (x[:1],), tmp_path / "m.onnx", dynamo=False, **names)
    found = run(ir_convert.load(tmp_path / "m.onnx"), x.numpy())
    np.testing.assert_allclose(found, net(x).detach(), atol=1e-5)
