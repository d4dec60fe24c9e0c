import numpy as np
import pytest

from ir_convert import GraphBuilder, ModelError, Session
from ir_convert.passes.cut import cut


def network(seed=0):
    net = GraphBuilder(seed)
    x = net.conv(net.input("image", (None, 4, 7, 9)), 6, groups=2, dilation=2, activation="relu")
    x = net.batch_norm(net.max_pool(x, 3, stride=2), activation="tanh")
    x = net.concat(x, net.activation(x, "swish"))
    return net.build(net.cost(net.dense(net.global_pool(net.upsample(x)), 5, name="fc")))


def test_layers_are_named_and_the_seed_settles_the_weights():
    model = network()
    assert (model.shapes["conv1"], model.shapes["pool1"]) == ((1, 6, 7, 9), (1, 6, 4, 5))
    assert model.metadata["untrained"]
    first, same, other = (network(seed).parameters["fc.weight"].data for seed in (0, 0, 1))
    assert (first == same).all() and (first != other).all()
    assert Session(model, backend="plain").run(np.ones((3, 4, 8, 8)))["cost1"].shape == (3, 5)


def test_conv_is_pytorchs():
    torch = pytest.importorskip("torch")
    model, x = network(), torch.randn(2, 4, 7, 9)
    weight = torch.tensor(model.parameters["conv1.weight"].data)
    wanted = torch.nn.functional.conv2d(x, weight, padding="same", dilation=2, groups=2).relu()
    found = Session(cut(model, ["conv1"]), backend="plain").run(x.numpy())["conv1"]
    np.testing.assert_allclose(found, wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda net, x: net.conv(x, 4, activation="leeky"), "conv1.*did you mean 'leaky'"),
        (lambda net, x: net.conv(x, 4, groups=2), "do not divide 3 channels"),
        (lambda net, x: net.conv(x, 0), "would be empty"),
        (lambda net, x: net.conv(net.dense(x, 4), 4), "needs a map"),
        (lambda net, x: net.dense(x, 10**9), "past the limit"),
        (lambda net, x: net.yolo(x, [(1, 1)], 2), "need 7 channels"),
        (lambda net, x: net.yolo(x, [(1, 1)], 2, iou_los="ciou"), "did you mean 'iou_loss'"),
        (lambda net, x: net.dropout(x, name="x"), "two tensors are named 'x'"),
    ],
)
def test_a_fault_names_its_layer_and_cause(build, message):
    net = GraphBuilder()
    with pytest.raises(ModelError, match=message):
        build(net, net.input("x", (None, 3, 4, 4)))
