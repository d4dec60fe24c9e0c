"""Remove the transposes that a channels-last model puts around each of its layers.

A transpose is not applied but remembered, and carried through every op that can work in any
order of axes. It then meets its inverse, or the columns of a dense layer, or is applied at last.
"""

from dataclasses import dataclass, replace
from math import prod

import numpy as np

from ir_convert import ops
from ir_convert.draft import Tensor
from ir_convert.graph import Array, Graph, Node
from ir_convert.names import UniqueNames
from ir_convert.opdef import Ints
from ir_convert.passes.cut import prune
from ir_convert.passes.replay import Replay
from ir_convert.shapes import Shape, is_free

POINTWISE = frozenset(
    {"Abs", "Clip", "Dropout", "Elu", "Exp", "Floor", "Gelu", "Identity", "LeakyRelu", "Log"}
    | {"Mish", "Power", "Relu", "Selu", "Sigmoid", "Softplus", "Sqrt", "Swish", "Tanh"}
)
_BROADCASTING = frozenset({"Add", "Div", "Greater", "Max", "Min", "Mul", "Pow", "Sub", "Where"})
_ALONG_AXES = frozenset(
    {"Chunk", "Concat", "L2Normalize", "Pad", "Reduce", "Slice", "Softmax", "Standardize"}
)
_CARRIERS = POINTWISE | _BROADCASTING | _ALONG_AXES


def cancel_transposes(graph: Graph) -> Graph:
    """The same model with fewer transposes. A tensor that changes its layout loses its name."""
    if not _count(graph):
        return graph
    result = _Canceller(graph).run()
    return result if _count(result) <= _count(graph) else graph


def to_channels_first(rank: int) -> Ints:
    return (0, rank - 1, *range(1, rank - 1)) if rank > 2 else tuple(range(rank))


def to_channels_last(rank: int) -> Ints:
    return _inverse(to_channels_first(rank))


def dense_readers(graph: Graph, name: str) -> list[Node] | None:
    """The nodes from a tensor to the dense layers that end every path from it, if they do.

    The order of the tensor's columns is then free, since those layers' weights can follow it.
    """
    found, waiting = [], [name]
    while waiting:
        if (name := waiting.pop()) in graph.outputs:
            return None
        for node in graph.readers[name]:
            found.append(node)
            if node.op in POINTWISE or (node.op == "Flatten" and node.shape == node.input_shape):
                waiting.append(node.output)
            elif node.op != "Dense" or not node.has_stored_weights:
                return None
    return found


def reorder_columns(weight: Array, shape: Shape, order: Ints) -> Array:
    """A dense weight for a flattened tensor of `shape`, refitted to that tensor transposed."""
    return weight.reshape(-1, *shape[1:]).transpose(order).reshape(weight.shape)


def _count(graph: Graph) -> int:
    return sum(node.op == "Transpose" for node in graph.nodes)


def _inverse(order: Ints) -> Ints:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


@dataclass(frozen=True)
class _View:
    """Stands for `base.transpose(*order)`."""

    base: Tensor
    order: Ints

    @classmethod
    def of(cls, tensor: Tensor) -> _View:
        return cls(tensor, tuple(range(tensor.rank)))

    @property
    def is_plain(self) -> bool:
        return self.order == tuple(range(self.base.rank))

    @property
    def keeps_sequence(self) -> bool:
        """Whether only axes of size 1 move, so that the values stay in their order."""
        shape = self.base.shape
        long = [axis for axis in self.order if shape[axis] > 1 or is_free(shape[axis])]
        return long == sorted(long)

    def transposed(self, order: Ints) -> _View:
        return _View(self.base, tuple(self.order[axis] for axis in order))


class _Canceller:
    def __init__(self, graph: Graph) -> None:
        replay = Replay(graph)
        self.graph, self.draft = graph, replay.draft
        self.views = {name: _View.of(tensor) for name, tensor in replay.tensors.items()}
        self.applied: dict[_View, Tensor] = {}
        """The transposes that had to be made after all."""
        self.reshaped_from: dict[Tensor, tuple[Tensor, Ints]] = {}
        """For each Reshape's result, its input and its target shape."""
        self.pooled: set[Tensor] = set()
        """Maps that are 1x1 at every input size."""
        self.reordered: dict[Node, tuple[Shape, Ints]] = {}
        """The nodes from a flatten to its dense layers: what was flattened, and in which order."""
        self.metadata, self.names = dict(graph.metadata), UniqueNames(graph.shapes)

    def run(self) -> Graph:
        for name in self.graph.inputs:
            self._transpose_early(name)
        outputs = {}
        for node in self.graph.nodes:
            with self.draft.layer(node.origin):
                view = self.views[node.output] = self._visit(node)
                # A dense layer takes reordered columns, but its result is as it was.
                is_reordered = node in self.reordered and node.op != "Dense"
                keeps_name = node.op != "Transpose" and not is_reordered
                if node.output in self.graph.outputs:
                    outputs[node.output] = self.draft.name(self._apply(view), node.output)
                elif view.is_plain and keeps_name and not view.base.name:
                    self.draft.name(view.base, node.output)
        tensors = [outputs.get(name) or self.views[name].base for name in self.graph.outputs]
        return prune(self.draft.finish(tensors, self.metadata))

    def _transpose_early(self, name: str) -> None:
        """Move an input's transpose ahead of the padding and scaling that come before it."""
        tensor, readers = self.views[name].base, self.graph.readers[name]
        while readers and readers[0].op in _CARRIERS and len(readers[0].shape) == tensor.rank:
            readers = self.graph.readers[readers[0].output]
        order = to_channels_first(tensor.rank)
        if readers and readers[0].op == "Transpose" and readers[0].attrs["order"] == order:
            with self.draft.layer(name):
                view = self.views[name] = _View(tensor.transpose(*order), _inverse(order))
            self.applied[view] = tensor

    def _visit(self, node: Node) -> _View:
        first = self.views[node.inputs[0]]
        if node.op == "Transpose":
            return first.transposed(node.attrs["order"])
        if not first.is_plain and (carried := self._carry_layer(node, first)):
            return _View(carried, first.order)
        views = [self.views[name] for name in node.inputs if name]
        moved = [view for view in views if not view.is_plain]
        if moved and node.op in _CARRIERS:
            rank = max(view.base.rank for view in views)
            if all(view.base.rank == rank or view.base.parameter for view in views):
                return self._carry(node, views, moved[0].order)
        reshapes = node.op in ("Flatten", "Reshape") and not first.is_plain
        if reshapes and (reshaped := self._reshape(node, first)):
            return _View.of(reshaped)
        return _View.of(self._copy(node))

    def _copy(self, node: Node) -> Tensor:
        """The node as it was, with the transposes of its inputs applied."""
        inputs = [self._apply(self.views[name]) if name else None for name in node.inputs]
        if node.op == "Dense" and node in self.reordered:
            weight = self.graph.parameters[node.inputs[1]]
            data = reorder_columns(weight.data, *self.reordered[node])
            name = self.names.claim(f"{node.inputs[1]}/reordered")
            inputs[1] = self.draft.store(name, replace(weight, data=data))
        result = self.draft.apply(node.op, inputs, node.attrs)
        if node.op == "GlobalPool":
            self.pooled.add(result)
        if node.op == "Reshape" and inputs[0]:
            self.reshaped_from[result] = inputs[0], node.attrs["shape"]
        return result

    def _carry_layer(self, node: Node, view: _View) -> Tensor | None:
        """Ops whose other inputs are stored, and have no layout to follow."""
        if node.op not in ("Dense", "Gather") or not node.has_stored_weights:
            return None
        operand, *bias = (self._apply(self.views[name]) for name in node.inputs[1:])
        if node.op == "Gather":
            axis = view.order[node.attrs["axis"]]
            return ops.gather(view.base, operand, axis=axis) if operand.rank == 1 else None
        if view.order != to_channels_last(4) or not operand.parameter:
            return None
        kernel = replace(operand.parameter, data=operand.parameter.data[:, :, None, None])
        name = self.names.claim(f"{node.inputs[1]}/kernel")
        return ops.conv(view.base, self.draft.store(name, kernel), *bias)

    def _carry(self, node: Node, views: list[_View], order: Ints) -> _View:
        """The node computed in the layout that `order` would have been applied to."""
        back, attrs = _inverse(order), dict(node.attrs)
        inputs = [self._in_layout(view, back) for view in views]
        if "axis" in attrs:
            attrs["axis"] = order[attrs["axis"]]
        if "axes" in attrs:
            attrs["axes"] = tuple(sorted(order[axis] for axis in attrs["axes"]))
        if "pads" in attrs:
            sides = attrs["pads"][: len(order)], attrs["pads"][len(order) :]
            attrs["pads"] = tuple(side[axis] for side in sides for axis in back)
        result = self.draft.apply(node.op, inputs, attrs)
        if node.op == "Reduce" and not attrs["keep"]:
            left = [axis for axis in order if axis not in attrs["axes"]]
            order = tuple(map(sorted(left).index, left))
        elif node.op == "Reduce" and attrs["axes"] == tuple(range(2, result.rank)):
            self.pooled.add(result)
        return _View(result, order)

    def _in_layout(self, view: _View, back: Ints) -> Tensor:
        stored = view.base.parameter
        if not stored:
            return self._apply(view.transposed(back))
        if not view.base.rank:
            return view.base
        data = stored.data.transpose(view.order)
        data = data.reshape((1,) * (len(back) - data.ndim) + data.shape).transpose(back)
        return self.draft.store("", replace(stored, data=np.ascontiguousarray(data)))

    def _reshape(self, node: Node, view: _View) -> Tensor | None:
        """The node's result from the untransposed tensor, where that can stand in."""
        shape = node.input_shape
        flattens = node.op == "Flatten" and node.shape == (shape[0], prod(shape[1:]))
        copied = [axis for axis, size in enumerate(node.attrs.get("shape", ())) if size == 0]
        if view.order[0] != 0 or not (flattens or node.op == "Reshape"):
            return None
        if not view.keeps_sequence:
            if not flattens or not (path := dense_readers(self.graph, node.output)):
                return None
            self.reordered |= dict.fromkeys([node, *path], (shape, _inverse(view.order)))
        elif any(view.order[axis] != axis for axis in copied):
            return None
        if not (view.keeps_sequence and view.base in self.pooled):
            self.metadata["fixed_size"] = True  # at another size, values would be in another order
        return ops.flatten(view.base) if flattens else ops.reshape(view.base, **node.attrs)

    def _apply(self, view: _View) -> Tensor:
        if view.is_plain:
            return view.base
        if view not in self.applied:
            self.applied[view] = self._reshaped_anew(view) or view.base.transpose(*view.order)
        return self.applied[view]

    def _reshaped_anew(self, view: _View) -> Tensor | None:
        """A reshape that only gained axes of size 1 can put them in the right place at once."""
        source, target = self.reshaped_from.get(view.base, (None, ()))
        if not source or not view.keeps_sequence or view.order[0] != 0 or min(target[1:]) < 1:
            return None
        return ops.reshape(source, shape=tuple(target[axis] for axis in view.order))
