"""What the page shows, as JSON values."""

from bisect import bisect_right
from collections.abc import Sequence
from pathlib import Path
from textwrap import dedent
from typing import Any

from ir_convert.diagnostics.inspecting import LayerFacts, inspect
from ir_convert.diagnostics.layers import Layer, layers_of
from ir_convert.diagnostics.viewer.histogram import histogram
from ir_convert.diagnostics.viewer.layout import BOX, lay_out
from ir_convert.files import printable, read_text, split_lines
from ir_convert.graph import Graph, Node
from ir_convert.opdef import OPS
from ir_convert.shapes import Shape, is_free
from ir_convert.text import rounded, shown

_QUOTED_LINES = 40
_LONGEST_TEXT = 200
_KINDS_OF_OP = {
    **dict.fromkeys(("Conv", "ConvTranspose", "LocalConv", "Dense", "Lstm", "Rnn"), "weighted"),
    **dict.fromkeys(("AvgPool", "GlobalPool", "MaxPool", "Upsample", "ResizeBilinear"), "resample"),
    **dict.fromkeys(("Add", "Concat", "Mul", "Shortcut"), "join"),
    "Dropout": "other",
    "Scale": "normalise",
    "Softmax": "head",
}
_KINDS_OF_MODULE = {
    "activations": "activation",
    "detection": "head",
    "heads": "head",
    "normalization": "normalise",
}


def describe_model(model: Graph, sources: Sequence[Path]) -> dict[str, Any]:
    inspection, layers = inspect(model), layers_of(model)
    quotes = _quotes(layers, sources)
    boxes = [
        {"name": shown(name), "type": "input", "kind": "input"} | _shapes(shape)
        for name, shape in model.inputs.items()
    ]
    makers = {name: index for index, name in enumerate(model.inputs)}
    for layer, facts in zip(layers, inspection.layers, strict=True):
        makers |= dict.fromkeys(layer.outputs, len(boxes))
        boxes.append(_box(model, layer, facts) | quotes.get(layer, {}))
    edges = list(
        dict.fromkeys(
            (makers[name], index)
            for index, layer in enumerate(layers, len(model.inputs))
            for name in layer.inputs
        )
    )
    layout = lay_out(len(boxes), edges)
    return {
        "name": shown(inspection.name),
        "facts": [(title, shown(text)) for title, text in inspection.facts()],
        "size": layout.size,
        "box": BOX,
        "layers": [box | {"at": at} for box, at in zip(boxes, layout.centres, strict=True)],
        "edges": [(*edge, path) for edge, path in zip(edges, layout.paths, strict=True)],
    }


def _box(model: Graph, layer: Layer, facts: LayerFacts) -> dict[str, Any]:
    figures = {"parameters": facts.parameters, "FLOPs": facts.flops}
    return {
        "name": shown(layer.name),
        "type": shown(layer.type),
        "kind": _kind(layer),
        "window": _window(layer.nodes[0]),
        **_shapes(model.shapes[layer.outputs[-1]]),
        "place": shown(layer.place),
        "tensors": [(shown(x.name), _sizes(x.shape)) for x in facts.outputs],
        "figures": [(title, rounded(count)) for title, count in figures.items() if count],
        "isOutput": any(name in model.outputs for name in layer.outputs),
        "dead": facts.dead,
        "notFinite": bool(facts.not_finite),
        "ops": [(node.op, _attributes(node)) for node in layer.nodes],
        "weights": [
            {"name": shown(name), "shape": _sizes(parameter.data.shape)} | histogram(parameter.data)
            for name in layer.parameters
            if (parameter := model.parameters[name]).kind != "constant"
        ],
    }


def _kind(layer: Layer) -> str:
    """Which colour a layer gets: that of its first op which has one."""
    for node in layer.nodes:
        module = OPS[node.op].function.__module__.rpartition(".")[2]
        if kind := _KINDS_OF_OP.get(node.op) or _KINDS_OF_MODULE.get(module):
            return kind
    return "other"


def _window(node: Node) -> str:
    is_filter = node.op in ("Conv", "ConvTranspose")
    kernel = (node.input_shapes[1] or ())[2:] if is_filter else node.attrs.get("kernel")
    stride = max(node.attrs.get("strides", ()), default=1)
    return _sizes(kernel) + (f"/{stride}" if stride > 1 else "") if kernel else ""


def _attributes(node: Node) -> list[tuple[str, str]]:
    def spelt(value: object) -> str:
        text = ", ".join(map(str, value)) if isinstance(value, tuple) else str(value)
        return _clipped(text) or "none"

    return [(name, spelt(value)) for name, value in node.attrs.items()]


def _quotes(layers: Sequence[Layer], sources: Sequence[Path]) -> dict[Layer, dict[str, Any]]:
    """For each layer that the first source defines, its lines there."""
    file = printable(sources[0].name) if sources else None
    starts = {x: x.origin.line for x in layers if x.origin and x.origin.file == file}
    starts = {layer: line for layer, line in starts.items() if line}
    if not starts:
        return {}
    lines = split_lines(read_text(sources[0]))
    bounds = sorted({*starts.values(), len(lines) + 1})

    def quote(start: int) -> dict[str, Any]:
        next_start = bounds[min(bisect_right(bounds, start), len(bounds) - 1)]
        end = min(next_start, start + _QUOTED_LINES)
        kept = (_clipped(printable(line).expandtabs(2)) for line in lines[start - 1 : end - 1])
        return {"line": start, "quote": dedent("\n".join(kept)).rstrip()}

    return {layer: quote(start) for layer, start in starts.items()}


def _clipped(text: str) -> str:
    return shown(text[:_LONGEST_TEXT]) + ("…" if len(text) > _LONGEST_TEXT else "")


def _shapes(shape: Shape) -> dict[str, str]:
    """A shape, and the shorter form for its box, which leaves out a free batch."""
    is_batch = len(shape) > 1 and is_free(shape[0])
    return {"shape": _sizes(shape), "sample": _sizes(shape[1:] if is_batch else shape)}


def _sizes(shape: Shape) -> str:
    return "\N{MULTIPLICATION SIGN}".join(map(str, shape)) or "scalar"
