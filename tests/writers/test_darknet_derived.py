"""Graphs from elsewhere, written in darknet's sections."""

import itertools

import numpy as np
import pytest

from ir_convert import GraphBuilder, ModelError, Session, load, ops, save


def normalized(x, w, **attrs):
    y = ops.conv(x, w(4, 4, 1, 1, low=-0.01, high=0.01), w(4))
    return ops.batch_norm(y, w(4), w(4, low=0, high=1e-6), w(4), w(4), **attrs)


def residual(x, w):
    y = ops.conv(ops.relu(ops.conv(x, w(6, 4, 3, 3), strides=(2, 2), pads=(1,) * 4)), w(6, 6, 1, 1))
    return ops.relu(y + ops.conv(x, w(6, 4, 1, 1), strides=(2, 2)))


def classifier(x, w):
    y = ops.dense(ops.flatten(ops.global_pool(x)), w(5, 4), w(5))
    y = ops.batch_norm(y, w(5), w(5, low=0.1), epsilon=1e-3)
    return ops.softmax(ops.matmul(ops.dropout(ops.tanh(y)), w(5, 3)))


def squeeze_excite(x, w):
    gate = ops.sigmoid(ops.dense(ops.reduce(x, kind="mean", axes=(2, 3), keep=False), w(4, 4)))
    return x * gate.reshape(x.shape[0], 4, 1, 1)


BOTH_FORKS = {
    "residual": residual,
    "classifier": classifier,
    "epsilon": lambda x, w: normalized(x, w, epsilon=1e-3),
    "tiny-epsilon": lambda x, w: normalized(x, w, epsilon=1e-12),
    "lone-norm": lambda x, w: ops.batch_norm(ops.relu(x), w(4), w(4, low=0.1)),
    "norm-and-scale": lambda x, w: ops.scale(normalized(x, w), w(4), w(4)) / 3,
    "norm-twice": lambda x, w: ops.batch_norm(normalized(x, w), w(4), w(4, low=0.1)),
    "padded-1x1": lambda x, w: ops.conv(x, w(3, 4, 1, 1), pads=(1,) * 4),
    "1x7": lambda x, w: ops.conv(x, w(4, 2, 1, 7), pads=(0, 3, 0, 3), groups=2),
    "same-upper": lambda x, w: ops.conv(x, w(3, 4, 3, 3), strides=(2, 2), pads=(0, 0, 1, 1)),
    "dilated": lambda x, w: ops.conv(x, w(3, 4, 3, 3), pads=(2,) * 4, dilations=(2, 2)),
    "deconv": lambda x, w: ops.conv_transpose(
        x, w(4, 3, 4, 4), w(6), strides=(2, 2), pads=(1,) * 4, groups=2
    ),
    "uneven-deconv": lambda x, w: ops.conv_transpose(
        x, w(4, 2, 2, 5), strides=(3, 3), pads=(0, 2, 2, 3)
    ),
    "pad": lambda x, w: ops.pad(x, pads=(0, 0, 1, 0, 0, 0, 1, 2)),
    "fewer-channels": lambda x, w: ops.shortcut(ops.relu(x), ops.conv(x, w(2, 4, 1, 1))),
    "pad-channels": lambda x, w: ops.pad(x, pads=(0, 1, 1, 1, 0, 2, 1, 1)),
    "only-vectors": lambda x, w: ops.dense(ops.flatten(x), w(3, 288)),
    "ceil-pool": lambda x, w: ops.max_pool(x, kernel=(3, 3), strides=(2, 2), rounding="ceil"),
    "padded-pool": lambda x, w: ops.max_pool(x, kernel=(3, 3), strides=(2, 2), pads=(1,) * 4),
    "global-max": lambda x, w: ops.global_pool(x, kind="max"),
    "average": lambda x, w: ops.avg_pool(x, kernel=(3, 3), pads=(1,) * 4, count_pads=True),
    "upsample-concat": lambda x, w: ops.upsample(ops.concat(ops.sigmoid(x), x)),
    "shuffle": lambda x, w: ops.channel_shuffle(x, groups=2).slice(1, 1),
    "relu6": lambda x, w: ops.clip(ops.conv(x, w(3, 4, 1, 1)), low=0, high=6),
    "slope": lambda x, w: ops.leaky_relu(ops.conv(x, w(3, 4, 1, 1)), slope=0.2),
    "prelu": lambda x, w: ops.prelu(x, w(4)),
    "bounds": lambda x, w: x.maximum(-1).minimum(w(4, 1, 1)),
    "read-twice": lambda x, w: ops.relu(y := ops.conv(x, w(4, 4, 1, 1))) - y,
    "flat-concat": lambda x, w: ops.concat(ops.flatten(x), ops.flatten(ops.global_pool(x))),
    "identity": lambda x, w: ops.identity(x),
}
ALEXEYAB_ONLY = {
    "squeeze-excite": squeeze_excite,
    "mish": lambda x, w: ops.mish(ops.upsample(x)),
    "hard-swish": lambda x, w: x * ops.clip(x / 6 + 0.5, low=0, high=1),
    "strides": lambda x, w: ops.conv(x, w(3, 4, 1, 1), strides=(1, 2)),
    "inner-average": lambda x, w: ops.avg_pool(x, kernel=(3, 3), pads=(1,) * 4),
    "half": lambda x, w: ops.swish(ops.chunk(x, parts=2, index=1)),
}


@pytest.mark.parametrize("dialect", [None, "pjreddie", "alexeyab"])
@pytest.mark.parametrize("form", BOTH_FORKS)
def test_forms_that_both_forks_can_run(form, dialect, graph_of, agrees):
    agrees(graph_of(BOTH_FORKS[form]), "darknet", batch=2, dialect=dialect)


@pytest.mark.parametrize("form", ALEXEYAB_ONLY)
def test_forms_that_need_alexeyab(form, graph_of, agrees, tmp_path):
    graph = graph_of(ALEXEYAB_ONLY[form])
    with pytest.raises(ModelError, match="pjreddie's darknet cannot express"):
        save(graph, tmp_path / "m.cfg", dialect="pjreddie")
    agrees(graph, "darknet", batch=2)


def test_unless_a_fork_is_named_batch_norm_is_right_in_both(graph_of, tmp_path):
    graph = graph_of(normalized)
    save(graph, tmp_path / "m.cfg")
    x = np.random.default_rng(0).normal(size=(1, 4, 9, 8))
    expected = Session(graph, backend="plain").run(x)["result"]
    for dialect in ("pjreddie", "alexeyab"):
        back = load(tmp_path / "m.cfg", tmp_path / "m.weights", dialect=dialect)
        np.testing.assert_allclose(Session(back, backend="plain").run(x)["layer_0"], expected, 1e-4)


def test_every_small_uneven_padding(agrees):
    builder, outputs = GraphBuilder(), {}
    x, random = builder.input("x", (None, 2, 7, 7)), np.random.default_rng(0)
    for size, stride, before, after in itertools.product((1, 2, 3), (1, 2, 3), (0, 1), (0, 2)):
        weight = builder.constant(random.normal(size=(1, 2, size, size)))
        window = {"strides": (stride, stride), "pads": (before, after, after, before)}
        outputs[f"{size} {window}"] = ops.conv(x, weight, **window)
    agrees(builder.build(outputs), "darknet")


def test_a_block_is_one_section(agrees):
    builder = GraphBuilder()
    x = builder.conv(builder.input("x", (None, 3, 6, 6)), 4, batch_norm=True, activation="leaky")
    text = agrees(builder.build(builder.dense(x, 3, name="a\n[b]")), "darknet")
    sections = [line for line in text.splitlines() if line.startswith("[")]
    assert sections == ["[net]", "[convolutional]", "[connected]"]


@pytest.mark.parametrize("first", [lambda x, w: ops.dense(x, w(3, 5)), lambda x, w: x * w(5)])
def test_flat_input(first, graph_of, agrees):
    agrees(graph_of(first, (None, 5)), "darknet", batch=2)


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        (lambda x, w: ops.lrn(x, size=3), "square of channel 1"),
        (lambda x, w: ops.conv(x.reshape(x.shape[0], 2, 18, 8), w(1, 2, 1, 1)), "cannot reshape"),
        (lambda x, w: x.transpose(0, 2, 3, 1), "Transpose"),
        (lambda x, w: ops.conv(x, w(1, 4, 1, 3)), "no square"),
    ],
)
def test_refusals_name_the_cause_and_write_nothing(form, cause, graph_of, tmp_path):
    with pytest.raises(ModelError, match=cause):
        save(graph_of(form), tmp_path / "m.cfg")
    assert not list(tmp_path.iterdir())


def test_two_inputs_are_refused(tmp_path):
    builder = GraphBuilder()
    graph = builder.build(builder.input("a", (None, 3)) + builder.input("b", (None, 3)))
    with pytest.raises(ModelError, match="one input"):
        save(graph, tmp_path / "m.cfg")


def test_a_refusal_lists_every_node_and_a_cut(tmp_path):
    builder = GraphBuilder()
    x = builder.name(ops.relu(builder.input("x", (None, 4, 3, 3))), "good")
    graph = builder.build({"first": ops.floor(x), "second": ops.lrn(x, size=3)})
    with pytest.raises(ModelError, match=r"(?s)'first'.*'second'.*cut before that, at 'good'"):
        save(graph, tmp_path / "m.cfg")
