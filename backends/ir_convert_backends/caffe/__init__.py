"""Write Caffe's .prototxt and .caffemodel."""

import json
from pathlib import Path

from ir_convert.backend import Backend, OpTable, Runner, RuntimeMissing
from ir_convert.errors import ModelError
from ir_convert.files import read_text
from ir_convert.graph import Graph, Node
from ir_convert.loading import load
from ir_convert.originals import caffe
from ir_convert.originals.child import OriginalFailed
from ir_convert.passes.legalize import Unsupported, legalize
from ir_convert.session import Session
from ir_convert_backends.caffe import moving, stock
from ir_convert_backends.caffe.forks import FORK_LAYERS
from ir_convert_backends.caffe.lowerings import LOWERINGS
from ir_convert_backends.caffe.net import OUTPUTS_COMMENT, STOCK, Handler, Net

__all__ = ["BACKEND", "moving", "stock"]  # these fill STOCK


def write(graph: Graph, path: Path, *, forks: bool | None = None) -> None:
    """Write the graph in the layers of BVLC Caffe 1.0.

    Args:
        forks: Whether to use layers that only forks have. By default, those that the source had.
    """
    extra = _fork_table(graph, forks)
    graph = legalize(
        graph,
        lambda call: extra.supports(call) or STOCK.supports(call),
        "Caffe",
        fold=True,
        lowerings=LOWERINGS,
    )
    net, reasons = Net(graph), dict[Node, str]()
    for node in graph.nodes:
        if node.output not in net.written:
            try:
                (extra if extra.supports(node) else STOCK).handler(node)(net, node)
            except ModelError as fault:
                reasons[node] = str(fault)
    if reasons:
        raise Unsupported(graph, "Caffe", reasons)
    for name in graph.outputs:
        net.provide(name)
    net.save(path)


def _fork_table(graph: Graph, forks: bool | None) -> OpTable[Handler]:
    """The fork layers that may be written."""
    types: set[str] = set()
    if forks is not False:
        for node in graph.nodes:
            if node.origin and node.origin.format == "caffe":
                types |= {node.origin.type, node.op}
    if forks:
        types |= {layer.type for layer in FORK_LAYERS} - {"ReLU6"}  # more forks have Clip
    table = OpTable[Handler]()
    for layer in FORK_LAYERS:
        if layer.type in types:
            table.add(layer.op, layer.handler, layer.when)
    return table


def _in_caffe(path: Path) -> Runner:
    weights, text = path.with_suffix(".caffemodel"), read_text(path)
    caffe.version()  # raises RuntimeMissing if there is no Caffe
    types = sorted({fork.type for fork in FORK_LAYERS if f'\n  type: "{fork.type}"\n' in text})
    if types:
        try:
            caffe.run(path, weights, {}, [])
        except OriginalFailed:
            raise RuntimeMissing(f"the Caffe here cannot load {', '.join(types)}") from None
    return lambda inputs: caffe.run(path, weights, inputs, _outputs(path))


def _in_engine(path: Path) -> Runner:
    model = load(path, path.with_suffix(".caffemodel"), outputs=_outputs(path))
    session = Session(model, backend="plain")
    return lambda inputs: session.run({name: inputs[name] for name in model.inputs})


def _outputs(path: Path) -> list[str]:
    return list(json.loads(read_text(path).partition("\n")[0].removeprefix(OUTPUTS_COMMENT)))


BACKEND = Backend(
    suffixes=(".prototxt", ".caffemodel"),
    write=write,
    table=STOCK,
    open=_in_caffe,
    runtime="Caffe",
    reread=_in_engine,
)
