"""Write standalone NumPy source, which embeds the engine's own kernels."""

from pathlib import Path

import numpy as np

from ir_convert.backend import Backend
from ir_convert.graph import Array, Graph, Node
from ir_convert.passes.absorb_scale import absorb_scale
from ir_convert.passes.legalize import legalize
from ir_convert.source import (
    OPERATORS,
    Body,
    Identifiers,
    Library,
    call,
    literal,
    open_source,
    render_module,
    wrap,
    write_source,
)
from ir_convert_backends.numpy.kernels import KERNELS
from ir_convert_backends.numpy.kernels.table import keywords

_LOAD = '''def load(path: str | Path | None = None) -> Callable:
    """The model, as a function of its inputs."""
    with np.load(path or Path(__file__).with_suffix(".npz")) as stored:
        weights = dict(stored)

    def model(*inputs: np.ndarray):
        with np.errstate(all="ignore"):  # a sigmoid's exp may overflow, and that is right
            return forward(weights, *(np.asarray(x, np.float32) for x in inputs))

    return model
'''
_IMPORTS = "import numpy as np", "from collections.abc import Callable", "from pathlib import Path"
_SYNTAX = {*OPERATORS, "Identity", "Slice"}  # Python says these without a function


def write(graph: Graph, path: Path) -> None:
    writer = _Writer(legalize(absorb_scale(graph), KERNELS.supports, "NumPy", fold=True))
    write_source(path, writer.render(), writer.weights)


class _Writer:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.weights: dict[str, Array] = {}
        self._library, self._keys = Library(), Identifiers()
        self._sources: dict[tuple[str, ...], str] = {}
        # The kernels come first, so that no variable takes the name of one.
        self._functions = {
            node: self._function(node) for node in graph.nodes if node.op not in _SYNTAX
        }
        self._body = Body(graph, self._stored, ["np", "w", *self._library.names])

    def render(self) -> str:
        inputs = (f"{name}: np.ndarray" for name in self._body.arguments)
        signature = f"def forward({', '.join(['w: dict[str, np.ndarray]', *inputs])}):"
        forward = [*wrap(signature), *self._body.lines(self._expression, 4)]
        blocks = [*self._library.definitions, "\n".join(forward), _LOAD]
        return render_module(self.graph, "NumPy", [*_IMPORTS, *self._library.imports], blocks)

    def _function(self, node: Node) -> str:
        """The name of a node's kernel, which joins the source unless NumPy has it."""
        kernel = KERNELS.handler(node)
        if isinstance(kernel, np.ufunc):
            return f"np.{kernel.__name__}"
        return self._library.include(kernel.__module__, kernel.__name__)

    def _expression(self, node: Node) -> str:
        body = self._body
        if node.op in OPERATORS:
            return body.arithmetic(node)
        if node.op == "Slice":
            return body.sliced(node)
        if node.op == "Identity":
            return body.value(node.inputs[0])
        if node.op == "BatchNorm" and all(node.stored[1:]):
            # Its vectors are the rows of one array, so that the call fits on a line.
            rows = self._keep(node.inputs[1:], f"{node.layer}_norm")
            arguments = [body.value(node.inputs[0]), f"*{rows}"]
        else:
            arguments = body.values(node)
        defaults = keywords(KERNELS.handler(node))
        attrs = {key: node.attrs[key] for key in defaults if node.attrs[key] != defaults[key]}
        return call(self._functions[node], *arguments, **attrs)

    def _stored(self, name: str) -> str:
        number = self._body.scalar(name)
        return self._keep((name,), name) if number is None else f"np.float32({literal(number)})"

    def _keep(self, names: tuple[str, ...], title: str) -> str:
        """The source for a parameter, or for a stack of several, which joins the weights."""
        if names not in self._sources:
            key = self._keys.claim(title, "value")
            arrays = [self.graph.parameters[name].data for name in names]
            self.weights[key] = np.stack(arrays) if len(arrays) > 1 else arrays[0]
            self._sources[names] = f'w["{key}"]'
        return self._sources[names]


BACKEND = Backend((".py", ".npz"), write, KERNELS, open_source, "NumPy")
