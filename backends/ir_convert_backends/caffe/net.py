"""A Caffe net under construction: its layers, the names of its blobs, and its two files."""

import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from google.protobuf import text_format

from ir_convert.backend import OpTable
from ir_convert.files import raw_floats
from ir_convert.graph import Array, Graph, Node, Parameter
from ir_convert.handling import (
    unless_default,
)
from ir_convert.names import UniqueNames
from ir_convert.opdef import OPS
from ir_convert.schema import caffe as schema
from ir_convert.shapes import Shape, pinned
from ir_convert.streaming import Pieces, nested, write_pieces

Handler = Callable[["Net", Node], None]
STOCK = OpTable[Handler]()
"""What BVLC Caffe 1.0 has."""

OUTPUTS_COMMENT = "# outputs: "  # Caffe itself takes the blobs that nothing reads

# A layer may overwrite its input if neither its own backward pass nor its producer's needs that.
_IN_PLACE_ACTIVATIONS = {"Elu", "LeakyRelu", "PRelu", "Relu", "Sigmoid", "Tanh"}
_IN_PLACE = {*_IN_PLACE_ACTIVATIONS, "BatchNorm", "Dropout", "Scale"}
_OVERWRITABLE = {"Add", "BatchNorm", "Conv", "ConvTranspose", "Dense", "Relu", "Scale"}


class Net:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.message = schema.NetParameter(name=graph.metadata.get("name"))
        self.written: set[str] = set()
        """Tensors that some layer already gives."""
        self._blob_names = UniqueNames(graph.shapes)
        self._layer_names = UniqueNames()
        self._titled: set[str] = set()
        self._weights: list[bytes | memoryview] = []
        self._blobs = self._in_place_blobs()
        for name, shape in graph.inputs.items():
            self._add(name, "Input", [], [name], input_param={"shape": [dims(shape)]})

    def _is_anonymous(self, name: str) -> bool:
        """Whether a tensor lies inside a source layer, so that nobody knows it by name."""
        node = self.graph.producers.get(name)
        found = node and re.fullmatch(rf"{re.escape(node.layer)}/([a-z0-9]+)(_[0-9]+)?", name)
        return bool(found and found[1] in map(str.lower, OPS) and self.graph.sole_reader(name))

    def layer(
        self,
        node: Node,
        type: str,
        bottoms: Sequence[str] | None = None,
        weights: Sequence[str | Parameter] = (),
        tops: Sequence[str | None] | None = None,
        **settings: Any,
    ) -> None:
        """Add a layer. Unless told otherwise it reads the node's first input and gives its output.

        `weights` are its stored blobs: parameters of the graph by name, or new ones. A top of
        None is one that nobody needs.
        """
        bottoms = node.inputs[:1] if bottoms is None else bottoms
        for name in bottoms:
            self.provide(name)
        title = f"{node.layer}/{type.lower()}" if node.layer in self._titled else node.layer
        self._titled.add(node.layer)
        named = [top or self.spare_blob(node) for top in tops or [node.output]]
        self._add(title, type, bottoms, named, weights, **settings)
        if unused := [name for name, top in zip(named, tops or (), strict=False) if not top]:
            self._add(f"{node.layer}/silence", "Silence", unused, [])

    def provide(self, name: str) -> None:
        """If this is a parameter, see that there is a blob of it."""
        if name in self.graph.parameters and name not in self.written:
            shape = dims(self.graph.shapes[name])
            self._add(name, "Parameter", [], [name], [name], parameter_param={"shape": shape})

    def spare_blob(self, node: Node) -> str:
        return self._blob_names.claim(f"{node.layer}/spare")

    def absorbable_reader(self, node: Node, op: str, position: int = 0) -> Node | None:
        """The `op` that alone reads this node's result, if one layer may stand for them both."""
        reader = self.graph.sole_reader(node.output)
        fits = reader and reader.op == op and reader.inputs[position] == node.output
        return reader if fits and self._is_anonymous(node.output) else None

    def unwritten_readers(self, name: str) -> list[Node]:
        return [node for node in self.graph.readers[name] if node.output not in self.written]

    def save(self, path: Path) -> None:
        comment = f"{OUTPUTS_COMMENT}{json.dumps(list(self.graph.outputs))}\n"
        text = comment + text_format.MessageToString(self.message, as_utf8=True)
        path.write_bytes(text.encode())
        # Settings stay out of the binary: forks disagree on their numbers, and Caffe ignores them.
        head = schema.NetParameter(name=self.message.name).SerializeToString()
        write_pieces(path.with_suffix(".caffemodel"), [head, *self._weights])

    def _add(
        self,
        title: str,
        type: str,
        bottoms: Sequence[str],
        tops: Sequence[str],
        weights: Sequence[str | Parameter] = (),
        **settings: Any,
    ) -> None:
        self.written.update(tops)
        layer = self.message.layer.add(
            name=self._layer_names.claim(title),
            type=type,
            bottom=[self._blobs.get(name, name) for name in bottoms],
            top=[self._blobs.get(name, name) for name in tops],
            **{key: value for key, value in settings.items() if value},
        )
        parameters = [self.graph.parameters[x] if isinstance(x, str) else x for x in weights]
        specs = [self._spec(*pair) for pair in zip(weights, parameters, strict=True)]
        if any(specs) and type != "BatchNorm":  # Caffe freezes statistics itself
            layer.param.extend(schema.ParamSpec(**spec) for spec in specs)
        head = schema.LayerParameter(name=layer.name, type=type).SerializeToString()
        blobs = [piece for parameter in parameters for piece in _blob(parameter.data)]
        self._weights += nested(schema.NetParameter.LAYER_FIELD_NUMBER, [head, *blobs])

    def _spec(self, source: str | Parameter, parameter: Parameter) -> dict[str, Any]:
        if parameter.kind != "weight":
            return {"lr_mult": 0, "decay_mult": 0}
        spec: dict[str, Any] = unless_default(
            lr_mult=(parameter.learning_rate, 1), decay_mult=(parameter.decay, 1)
        )
        if isinstance(source, str) and len(self.graph.readers[source]) > 1:
            spec["name"] = source
        return spec

    def _in_place_blobs(self) -> dict[str, str]:
        """The blob of each tensor that a later layer may overwrite, as in Conv, BatchNorm, ReLU."""
        blobs: dict[str, str] = {}
        for node in reversed(self.graph.nodes):
            source = node.inputs[0]
            producer = self.graph.producers.get(source)
            is_safe = producer and producer.op in _OVERWRITABLE and self.graph.sole_reader(source)
            was_in_place = node.origin and node.origin.options.get("in_place")
            is_wanted = was_in_place or self._is_anonymous(source)
            if node.op in _IN_PLACE and node.has_stored_weights and is_safe and is_wanted:
                blobs[source] = blobs.get(node.output, node.output)
        return blobs


def dims(shape: Shape) -> dict[str, Shape]:
    return {"dim": pinned(shape)}


def _blob(data: Array) -> Pieces:
    shape = schema.BlobProto(shape=dims(data.shape)).SerializeToString()
    values = nested(schema.BlobProto.DATA_FIELD_NUMBER, [raw_floats(data)])
    return nested(schema.LayerParameter.BLOBS_FIELD_NUMBER, [shape, *values])
