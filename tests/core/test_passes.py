import numpy as np
import pytest

import ir_convert
from ir_convert import GraphBuilder, ModelError, ModelWarning, ops
from ir_convert.opdef import OPS
from ir_convert.passes.absorb_scale import absorb_scale
from ir_convert.passes.cut import cut
from ir_convert.passes.legalize import Unsupported, legalize
from ir_convert.passes.resize import free_axes, resize
from ir_convert.shapes import is_free


def is_core(call):
    return OPS[call.op].is_core


def test_cut_drops_what_is_not_needed(model):
    short = cut(model, ["conv"])
    assert ([node.op for node in short.nodes], list(short.parameters)) == (["Conv"], ["kernel"])
    with pytest.raises(ModelError, match="did you mean 'conv'"):
        cut(model, ["conv1"])


def test_resize_keeps_the_batch_free(model):
    shape = resize(model, {"data": (5, 3, 10, 2)}).outputs["y"]
    assert (shape, [is_free(size) for size in shape]) == (
        (5, 4, 10, 2),
        [True, False, False, False],
    )
    with pytest.raises(ModelError, match="layer 'first': the weights expect 3 channels"):
        resize(model, {"data": (1, 1, 6, 8)})


def test_an_axis_is_freed_only_if_the_model_allows():
    builder = GraphBuilder()
    graph = builder.build(builder.input("x", (2, 3)) + np.ones((2, 1)))
    shape = free_axes(graph, [{"x": 0}, {"x": 1}]).inputs["x"]
    assert [is_free(size) for size in shape] == [False, True]


def test_legalize_works_on_a_copy(model):
    lowered = legalize(model, is_core, fold=True)
    assert all(map(is_core, lowered.nodes))
    assert "dead" not in lowered.shapes
    assert not any(all(node.stored) for node in lowered.nodes)
    assert [node.op for node in model.nodes] == ["Conv", "Relu", "BatchNorm", "Mish", "Mul"]


def test_every_unsupported_node_is_listed_with_a_place_to_cut(model):
    with pytest.raises(Unsupported) as refusal:
        legalize(model, lambda call: is_core(call) and call.op not in ("Tanh", "Pow"), "Mine")
    assert [node.op for node in refusal.value.reasons] == ["BatchNorm", "Mish"]
    assert "cut before that, at 'conv'" in str(refusal.value)


def test_a_batch_that_must_be_built_in_is_pinned_aloud():
    builder = GraphBuilder()
    graph = builder.build(ops.positions(builder.input("x", (None, 2)), axis=0))
    with pytest.warns(ModelWarning, match="fixed batch size"):
        lowered = legalize(graph, lambda call: call.op != "Positions")
    assert not is_free(*lowered.inputs["x"])


@pytest.mark.parametrize(("outputs", "count"), [(["y"], 1), (["norm", "y"], 2)])
def test_scale_is_absorbed_unless_the_norm_is_wanted(x, outputs, count):
    builder = GraphBuilder()
    vectors = [builder.parameter(f"p{i}", np.arange(1, 4) + i) for i in range(4)]
    norm = ops.batch_norm(builder.input("data", x.shape), *vectors[:2])
    graph = cut(builder.build({"norm": norm, "y": ops.scale(norm, *vectors[2:])}), outputs)
    joined = absorb_scale(graph)
    assert len(joined.nodes) == count
    expected, found = (ir_convert.Session(g).run(x)["y"] for g in (graph, joined))
    np.testing.assert_allclose(found, expected, atol=1e-5)
