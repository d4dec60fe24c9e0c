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


def write(graph: Graph, path: Path) -> None:
    graph = legalize(absorb_scale(graph), KERNELS.supports, "NumPy", fold=True)
    library, keys = Library(), Identifiers()
    functions = {node: _function(node, library) for node in graph.nodes}
    sources: dict[str, str] = {}
    weights: dict[str, Array] = {}

    def stored(name: str) -> str:
        if (number := body.scalar(name)) is not None:
            return f"np.float32({literal(number)})"
        if name not in sources:
            key = keys.claim(name, "value")
            sources[name], weights[key] = f'w["{key}"]', graph.parameters[name].data
        return sources[name]

    def expression(node: Node) -> str:
        if node.op in OPERATORS:
            return body.arithmetic(node)
        if node.op == "Slice":
            return body.sliced(node)
        if node.op == "Identity":
            return body.value(node.inputs[0])
        defaults = keywords(KERNELS.handler(node))
        attrs = {key: node.attrs[key] for key in defaults if node.attrs[key] != defaults[key]}
        return call(functions[node], *body.values(node), **attrs)

    body = Body(graph, stored, ["np", "w", *library.names])
    arguments = ["w: dict[str, np.ndarray]", *(f"{name}: np.ndarray" for name in body.arguments)]
    forward = [*wrap(f"def forward({', '.join(arguments)}):"), *body.lines(expression, 4)]
    blocks = [*library.definitions, "\n".join(forward), _LOAD]
    write_source(
        path, render_module(graph, "NumPy", [*_IMPORTS, *library.imports], blocks), weights
    )


def _function(node: Node, library: Library) -> str:
    """The name of a node's kernel, which joins the library unless Python's syntax will do."""
    kernel = KERNELS.handler(node)
    if isinstance(kernel, np.ufunc):
        return f"np.{kernel.__name__}"
    return (
        ""
        if node.op in ("Identity", "Slice")
        else library.include(kernel.__module__, kernel.__name__)
    )


BACKEND = Backend((".py", ".npz"), write, KERNELS, open_source, "NumPy")
