from contextlib import suppress
from itertools import product

import numpy as np
import pytest

from ir_convert import GraphBuilder, Session
from ir_convert.backend import RuntimeMissing, find_backend
from ir_convert.saving import save


class Builder(GraphBuilder):
    """A builder that also draws weights of any shape."""

    def __init__(self):
        super().__init__()
        self.random = np.random.default_rng(0)

    def w(self, *shape, low=-1.0, high=1.0):
        return self.parameter("", self.random.uniform(low, high, shape))


@pytest.fixture
def graph_of():
    """The graph of `function(x, w)`, where w(*shape) is a new random weight."""

    def build(function, shape=(None, 4, 9, 8)):
        builder = Builder()
        return builder.build({"result": function(builder.input("image", shape), builder.w)})

    return build


@pytest.fixture
def agrees(tmp_path):
    """Check a written graph's numbers: read back, and in the real thing if one here can run it."""

    def check(graph, to, batch=None, **options):
        backend = find_backend(to)
        path = tmp_path / f"out{backend.suffixes[0]}"
        save(graph, path, **options)
        runs = [backend.reread(path)]
        with suppress(RuntimeMissing):
            runs.append(backend.open(path))
        random = np.random.default_rng(1)
        inputs = {
            name: 3 * random.standard_normal((batch or shape[0], *shape[1:]), np.float32)
            for name, shape in graph.inputs.items()
        }
        results = Session(graph, backend="plain").run(inputs).items()
        for found, (name, expected) in product([run(inputs) for run in runs], results):
            assert np.ptp(expected) > 0
            np.testing.assert_allclose(
                found[name], expected, rtol=0, atol=2e-5 * np.abs(expected).max(), strict=True
            )
        return path.read_text("utf-8")

    return check
