import numpy as np
import pytest

from ir_convert import GraphBuilder, Session, ops
from ir_convert.passes.fold_batch_norm import fold_batch_norm

LAYERS = {
    "Conv": ((2, 4, 5, 5), lambda x, draw: ops.conv(x, draw(6, 2, 3, 3), groups=2)),
    "ConvTranspose": (
        (2, 4, 5, 5),
        lambda x, draw: ops.conv_transpose(x, draw(4, 3, 2, 2), draw(6), groups=2),
    ),
    "Dense": ((2, 4), lambda x, draw: ops.dense(x, draw(6, 4), draw(6))),
}


def normalized(op, *, outputs=("y",), **attrs):
    rng, builder = np.random.default_rng(0), GraphBuilder()
    shape, layer = LAYERS[op]

    def draw(*sizes):
        return builder.parameter("", rng.uniform(0.5, 2, sizes))

    raw = layer(builder.input("x", shape), draw)
    y = ops.scale(ops.batch_norm(raw, draw(6), draw(6), epsilon=0.1, **attrs), draw(6), draw(6))
    graph = builder.build({name: {"raw": raw, "y": y}[name] for name in outputs})
    return graph, rng.normal(size=shape)


@pytest.mark.parametrize("op", LAYERS)
@pytest.mark.parametrize("outside", [False, True])
def test_one_layer_is_left_and_gives_the_same(op, outside):
    graph, x = normalized(op, epsilon_outside=outside)
    folded = fold_batch_norm(graph)
    assert [node.op for node in folded.nodes] == [op]
    np.testing.assert_allclose(Session(folded).run(x)["y"], Session(graph).run(x)["y"], atol=2e-5)


@pytest.mark.parametrize("options", [{"outputs": ("raw", "y")}, {"statistics": "batch"}])
def test_what_cannot_be_folded_stays(options):
    graph, _ = normalized("Conv", **options)
    assert [node.op for node in fold_batch_norm(graph).nodes] == ["Conv", "BatchNorm", "Scale"]
