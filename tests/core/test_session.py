import tracemalloc

import numpy as np
import pytest

from ir_convert import GraphBuilder, ModelError, Session, ops


def test_results_are_the_callers_to_keep(x):
    builder = GraphBuilder()
    data, stored = builder.input("data", x.shape), builder.parameter("stored", np.ones(2))
    session = Session(builder.build({"same": data, "stored": stored}))
    for array in session.run(x).values():
        array[...] = 7
    again = session.run(x)
    assert again["same"].max() < 1
    assert again["stored"].tolist() == [1, 1]


def test_any_size_that_the_model_allows_runs(model):
    assert Session(model).run(np.zeros((5, 3, 2, 9), np.uint8))["y"].shape == (5, 4, 2, 9)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, "'data' .* is missing"),
        ({"dta": 0}, "did you mean 'data'"),
        (np.zeros((3, 6, 8)), "declared 1x3x6x8"),
        (np.zeros((1, 6, 8, 3)), "with input 1x6x8x3: layer 'first'"),
        (np.zeros((0, 3, 6, 8)), "empty"),
        (np.zeros((1, 3, 6, 8), complex), "not real numbers"),
    ],
)
def test_wrong_inputs_are_explained(model, inputs, message):
    with pytest.raises(ModelError, match=message):
        Session(model).run(inputs)


@pytest.mark.parametrize("backend", ["plain", "tuned"])
@pytest.mark.parametrize("index", [-1, 3, np.nan])
def test_an_index_out_of_range_names_its_layer(backend, index):
    builder = GraphBuilder()
    with builder.layer("embed"):
        y = ops.gather(builder.parameter("table", np.eye(3)), builder.input("ids", (None,)))
    session = Session(builder.build({"y": y}), backend=backend)
    with pytest.raises(ModelError, match="'embed': an index lies outside 0 to 2"):
        session.run([0, index])
    assert session.run([2, 1])["y"].tolist() == [[0, 0, 1], [0, 1, 0]]


def test_a_large_unaligned_matrix_is_not_copied_whole():
    rng, builder = np.random.default_rng(0), GraphBuilder()
    weight, bias, x = (rng.random(shape, np.float32) for shape in [(1001, 4096), 1001, (2, 4096)])
    unaligned = np.frombuffer(b"\0" + weight.tobytes(), np.float32, offset=1).reshape(weight.shape)
    stored = builder.parameter("weight", unaligned), builder.parameter("bias", bias)
    model = builder.build({"y": ops.dense(builder.input("x", x.shape), *stored)})
    assert not model.parameters["weight"].data.flags.aligned
    session = Session(model, backend="plain")
    tracemalloc.start()
    y = session.run(x)["y"]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    np.testing.assert_allclose(y, x @ weight.T + bias, rtol=1e-5)
    assert peak < weight.nbytes / 2
