"""Cancelling transposes and fusing idioms must not change what any graph computes, at any size."""

from contextlib import suppress

import numpy as np
import pytest

from ir_convert import ModelError, Session, ops
from ir_convert.draft import Draft
from ir_convert.passes.cancel_transposes import cancel_transposes
from ir_convert.passes.cut import prune
from ir_convert.passes.fuse_idioms import fuse_idioms


def random_graph(random):
    draft = Draft()
    tensors = [draft.input("x", (None, 3, 4, 3))]

    def stored(*shape):
        return draft.parameter("", random.standard_normal(shape))

    def axis(x):
        return int(random.integers(1, x.rank))

    def earlier(x):
        fitting = [other for other in tensors if other.shape == x.shape]
        return fitting[random.integers(len(fitting))]

    def first(x):
        return x.transpose(0, 3, 1, 2)

    def last(x):
        return x.transpose(0, 2, 3, 1)

    def padded(x, value):
        return ops.pad(x, pads=(0, 0, 1, 0, 0, 0, 0, 1), value=value)

    layers = [
        first,
        last,
        lambda x: x.transpose(0, *(1 + random.permutation(x.rank - 1)).tolist()),
        lambda x: last(ops.conv(padded(first(x), 0), stored(3, x.shape[-1], 2, 2))),
        lambda x: last(ops.global_pool(first(x))),
        lambda x: ops.max_pool(padded(ops.relu(x), 0), kernel=(2, 2)),
        lambda x: ops.avg_pool(padded(x, 0), kernel=(2, 2)),
        lambda x: x * ops.sigmoid(earlier(x)),
        lambda x: x + earlier(x),
        lambda x: x - stored(x.shape[-1]),
        lambda x: x * stored(x.shape[1], *[1] * (x.rank - 2)),
        lambda x: x + stored(x.shape[1], *[1] * (x.rank - 2)),
        lambda x: ops.concat(x, earlier(x), axis=axis(x)),
        lambda x: ops.softmax(x, axis=axis(x) - x.rank),
        lambda x: ops.reduce(
            x, kind="mean", axes=(axis(x),), keep=x.rank < 4 or random.random() < 0.5
        ),
        lambda x: ops.pad(x, pads=(0, *random.integers(0, 2, x.rank - 1), *[0] * x.rank)),
        lambda x: x.slice(axis(x), 1),
        lambda x: ops.gather(x, x.constant([0, 0]), axis=axis(x)),
        lambda x: ops.dense(x, stored(4, x.shape[-1])),
        lambda x: ops.reshape(x, shape=(0, 1, 1, int(np.prod(x.shape[1:])))),
        ops.flatten,
        ops.dropout,
    ]
    while len(tensors) < 12:
        with suppress(ModelError):
            x = tensors[-1 if random.random() < 0.8 else random.integers(len(tensors))]
            tensors.append(layers[random.integers(len(layers))](x))
    return prune(draft.build({"y": tensors[-1], "z": tensors[random.integers(1, 11)]}))


@pytest.mark.parametrize("seed", range(100))
def test_random_graphs_keep_their_results(seed):
    random = np.random.default_rng(seed)
    graph = random_graph(random)
    tidied = fuse_idioms(cancel_transposes(graph))
    assert tidied.outputs == graph.outputs
    for shape in (2, 3, 4, 3), (2, 4, 3, 3), (1, 5, 6, 3):
        x = random.standard_normal(shape)
        try:
            found = Session(tidied, backend="plain").run(x)
        except ModelError:
            assert shape[1:] != (3, 4, 3)
            continue
        for name, expected in Session(graph, backend="plain").run(x).items():
            np.testing.assert_allclose(found[name], expected, rtol=1e-4, atol=1e-4, strict=True)
