"""What is particular to Keras: its "same" padding, and the names it gives its own steps."""

from itertools import product

import numpy as np
import pytest

import ir_convert
from ir_convert import GraphBuilder, ops
from ir_convert.source import import_source
from ir_convert.testing import CASES
from ir_convert_backends.keras.writer import AUTOMATIC_NAMES

keras = pytest.importorskip("keras")


@pytest.mark.parametrize("stride", [1, 2, 3])
def test_same_padding_is_used_only_where_it_gives_our_windows(stride, tmp_path):
    builder = GraphBuilder()
    x, results = builder.input("data", (None, 1, 6, 7)), []
    for size, before, after in product((2, 3), (0, 1), (0, 1)):
        window = {"strides": (stride, stride), "pads": (before, 1, after, 1)}
        kernel = builder.parameter("", [[[[1, -2, 3]] * size]])
        results.append(ops.conv(x, kernel, **window))
        for rounding in "floor", "ceil":
            results.append(ops.max_pool(x - 1, kernel=(size, 3), rounding=rounding, **window))
    assert (
        ir_convert.save(builder.build(results), tmp_path / "m.py", "keras", verify=True).difference
        < 1e-6
    )
    text = (tmp_path / "m.py").read_text()
    assert "ops.pad" in text
    assert 'padding="same"' in text


def test_a_layer_may_be_named_like_a_step_of_keras(tmp_path):
    builder = GraphBuilder()
    x = builder.input("subtract", (None, 2))
    with builder.layer("relu"):
        x = ops.prelu(x - 0.5, builder.parameter("slope", [0.1, 0.2]))
    keras.backend.clear_session()  # restarts the numbering of its names
    assert (
        ir_convert.save(
            builder.build(ops.relu(x)), tmp_path / "m.py", "keras", verify=True
        ).difference
        < 1e-6
    )


def test_every_automatic_name_is_known(tmp_path):
    path = tmp_path / "m.py"
    for case in CASES:
        if case.op != "RoiPool":
            ir_convert.save(case.build()[0], path, "keras")
            text = path.read_text()
            module = import_source(text, path)
            with np.load(path.with_suffix(".npz")) as stored:
                model = module.build(dict(stored)) if "build(w" in text else module.build()
            for step in model.operations:
                assert f'name="{step.name}"' in text or AUTOMATIC_NAMES.fullmatch(step.name)
