import numpy as np
import pytest

import ir_convert
from ir_convert.backend import RuntimeMissing
from ir_convert.comparing import TOLERANCE, difference
from ir_convert.originals import darknet
from ir_convert.saving import choose_backend
from random_darknet import disagreement, write_net

pytestmark = pytest.mark.filterwarnings("ignore::ir_convert.ModelWarning")


@pytest.mark.parametrize("seed", range(25))
def test_every_layer_agrees_with_darknet(seed, tmp_path):
    try:
        gap, layer = disagreement(seed, tmp_path)
    except RuntimeMissing as missing:
        pytest.skip(str(missing))
    assert gap <= TOLERANCE, layer


@pytest.mark.parametrize("section", ["[convolutional]\nactivation=linear", "[maxpool]\npadding=0"])
def test_a_strided_window_may_overhang_a_small_map(section, tmp_path):
    (tmp_path / "a.cfg").write_text(
        f"[net]\nchannels=2\nheight=2\nwidth=6\n{section}\nsize=3\nstride=2\n"
    )
    model = ir_convert.load(tmp_path / "a.cfg")
    ir_convert.save(model, tmp_path / "b.cfg")
    x = {"data": np.random.default_rng(0).random((1, 2, 2, 6), np.float32)}
    try:
        theirs = darknet.run(tmp_path / "a.cfg", tmp_path / "b.weights", x)["layer_0"]
    except RuntimeMissing as missing:
        pytest.skip(str(missing))
    ours = ir_convert.Session(model).run(x)["layer_0"]
    np.testing.assert_allclose(ours.ravel(), theirs.ravel(), atol=1e-6)


@pytest.mark.parametrize("target", ["ir", "onnx", "numpy", "pytorch", "darknet"])
@pytest.mark.parametrize("seed", range(12))
def test_backends_agree(seed, target, tmp_path):
    model = ir_convert.load(*write_net(seed, tmp_path, ("pjreddie", "alexeyab")[seed % 2]))
    backend, path = choose_backend(tmp_path / "out", target)
    ir_convert.save(model, path, target)
    try:
        run = (backend.reread or backend.open)(path)
    except RuntimeMissing as missing:
        pytest.skip(str(missing))
    x = {"data": np.random.default_rng(seed).random((2, *model.inputs["data"][1:]), np.float32)}
    found = run(x)
    for name, expected in ir_convert.Session(model).run(x).items():
        assert difference(expected, found[name]) <= TOLERANCE
