import subprocess
import sys

import numpy as np
import pytest

from ir_convert import GraphBuilder, ModelError, Session, Trainer, ops

torch = pytest.importorskip("torch")
X = np.random.default_rng(0).normal(size=(4, 3, 8, 8))
TRUTH = [[[0.3, 0.4, 0.5, 0.4, 1]], [], [[0.7, 0.2, 0.2, 0.3, 0]] * 2, []]
DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]


def detector():
    net = GraphBuilder()
    x = net.conv(net.input("x", (None, 3, 8, 8)), 8, batch_norm=True, activation="mish")
    x = net.dropout(net.max_pool(net.max_pool(x), stride=1), 0.1)
    x = net.concat(x, net.upsample(net.conv(x, 4, stride=2, batch_norm=True, activation="relu6")))
    return net.build(net.yolo(net.conv(x, 14, 1), [(2, 2), (4, 4)], 2, iou_loss="ciou", name="y"))


@pytest.mark.parametrize("device", DEVICES)
def test_the_engine_agrees_with_numpy(device):
    model = detector()
    for x in X, X[:1, :, ::-1, :4]:
        found = Session(model, backend="torch", device=device).run(x)["y"]
        np.testing.assert_allclose(found, Session(model, backend="plain").run(x)["y"], atol=1e-5)


@pytest.mark.parametrize("device", DEVICES)
def test_mixed_precision_stays_near_float32(device):
    exact, full, mixed = (
        Trainer(detector(), *place, mixed_precision=half).fit([(X, TRUTH)] * 6)
        for place, half in [
            (["plain"], False),
            (["torch", device], False),
            (["torch", device], True),
        ]
    )
    assert full == pytest.approx(exact, rel=1e-4)
    assert mixed != full and mixed == pytest.approx(full, rel=0.03)


@pytest.mark.parametrize("device", ["cuda:99", "gpu", "meta"])
def test_a_missing_device_is_one_line(device):
    with pytest.raises(ModelError, match=r"^[^\n]*use [^\n]*$"):
        Trainer(detector(), "torch", device)


def test_a_bad_index_names_its_node():
    net = GraphBuilder()
    model = net.build({"y": ops.gather(net.parameter("table", np.ones(3)), net.input("x", (1,)))})
    with pytest.raises(ModelError, match="'y'"):
        Session(model, backend="torch").run([3])


def test_without_pytorch_the_message_says_what_to_install():
    script = """
import sys
sys.modules["torch"] = None
from ir_convert import ModelError, backend
for group in "engines", "learners":
    try:
        backend.plugin(group, "torch")
    except ModelError as fault:
        print(fault)
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert printed.count("pip install torch") == 2
