"""A graph under construction, and the tensors that stand for its values."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from ir_convert.errors import ModelError, located, require
from ir_convert.graph import Call, Graph, Node, Origin, Parameter, ParameterKind
from ir_convert.limits import MAX_NODES
from ir_convert.names import UniqueNames
from ir_convert.opdef import Op, find_op
from ir_convert.shapes import Free, NeedsFixedSize, Shape, check_size, describe, is_free, pinned

type Operand = Tensor | ArrayLike
type Outputs = Tensor | Sequence[Tensor] | Mapping[str, Tensor]
END = 2**62  # a slice's stop when it runs to the end of its axis, however long


@dataclass(eq=False, repr=False)
class Tensor:
    """A value in a graph being built. Arithmetic on it adds nodes, with NumPy's broadcasting."""

    builder: Draft
    shape: Shape
    name: str = ""
    """Empty until someone names it; `build` names the rest after their layers."""
    parameter: Parameter | None = None

    __array_ufunc__ = None  # makes `array * tensor` come here instead of looping over the array

    @property
    def rank(self) -> int:
        return len(self.shape)

    def constant(self, value: Operand) -> Tensor:
        """`value` as a tensor of the same graph."""
        return value if isinstance(value, Tensor) else self.builder.constant(value)

    def fixed(self, *sizes: int) -> Shape:
        """`sizes`, declared as about to be built into the graph."""
        return self.builder.fixed(*sizes)

    def reshape(self, *sizes: int) -> Tensor:
        """Reshape to `sizes`, which may be free and may hold a -1."""
        if len(sizes) == self.rank and sizes == self.shape and not is_free(*sizes[1:]):
            return self
        target = list(sizes)
        for axis, size in enumerate(sizes):
            if is_free(size) and axis < self.rank and size is self.shape[axis]:
                target[axis] = 0
            elif is_free(size) and -1 not in target:
                target[axis] = -1
        result = self.builder.apply("Reshape", [self], {"shape": tuple(target)})
        if is_free(*target):  # only a trace gets this far, and it must keep which sizes are free
            pairs = zip(sizes, result.shape, strict=True)
            result.shape = tuple(asked if is_free(asked) else size for asked, size in pairs)
        return result

    def transpose(self, *order: int) -> Tensor:
        return self.builder.apply("Transpose", [self], {"order": order})

    def slice(self, axis: int, start: int, stop: int = END, step: int = 1) -> Tensor:
        attrs = {"axis": axis, "start": start, "stop": stop, "step": step}
        return self.builder.apply("Slice", [self], attrs)

    def maximum(self, other: Operand) -> Tensor:
        return self._binary("Max", self, other)

    def minimum(self, other: Operand) -> Tensor:
        return self._binary("Min", self, other)

    def __add__(self, other: Operand) -> Tensor:
        return self if _is_number(other, 0) else self._binary("Add", self, other)

    def __sub__(self, other: Operand) -> Tensor:
        return self if _is_number(other, 0) else self._binary("Sub", self, other)

    def __mul__(self, other: Operand) -> Tensor:
        return self if _is_number(other, 1) else self._binary("Mul", self, other)

    def __truediv__(self, other: Operand) -> Tensor:
        return self if _is_number(other, 1) else self._binary("Div", self, other)

    def __pow__(self, other: Operand) -> Tensor:
        return self if _is_number(other, 1) else self._binary("Pow", self, other)

    def __rsub__(self, other: Operand) -> Tensor:
        return self._binary("Sub", other, self)

    def __rtruediv__(self, other: Operand) -> Tensor:
        return self._binary("Div", other, self)

    def __neg__(self) -> Tensor:
        return self * -1

    def __gt__(self, other: Operand) -> Tensor:
        """1 where this is greater, 0 elsewhere."""
        return self._binary("Greater", self, other)

    def __lt__(self, other: Operand) -> Tensor:
        return self._binary("Greater", other, self)

    __radd__ = __add__
    __rmul__ = __mul__

    def __repr__(self) -> str:
        return f"<Tensor {self.name or 'unnamed'} {describe(self.shape)}>"

    def _binary(self, op: str, left: Operand, right: Operand) -> Tensor:
        return self.builder.apply(op, [self.constant(left), self.constant(right)], {})


def _is_number(value: object, number: int) -> bool:
    return type(value) in (int, float) and value == number


@dataclass
class _Step:
    call: Call
    inputs: Sequence[Tensor | None]
    output: Tensor
    origin: Origin | None


class Draft:
    """Collects nodes, checking each as it is added. `GraphBuilder` adds whole layers to this."""

    def __init__(self) -> None:
        self.origin: Origin | None = None
        self._inputs: list[Tensor] = []
        self._stored: dict[Tensor, Origin | None] = {}
        self._steps: list[_Step] = []
        self._named: dict[str, Tensor] = {}

    def input(self, name: str, shape: Sequence[int | None]) -> Tensor:
        """Declare an input. A size of None is free, as a batch usually is."""
        if None in shape:
            shape = [Free(1) if size is None else size for size in shape]
        tensor = Tensor(self, cast(Shape, tuple(shape)))
        check_size(tensor.shape)
        self._inputs.append(tensor)
        return self.name(tensor, name)

    def parameter(
        self,
        name: str,
        data: ArrayLike,
        kind: ParameterKind = "weight",
        learning_rate: float = 1.0,
        decay: float = 0.0,
    ) -> Tensor:
        """Add a stored tensor. A float32 array is kept as it is, so a mapped file stays mapped."""
        return self.store(name, Parameter(np.asarray(data, np.float32), kind, learning_rate, decay))

    def constant(self, value: ArrayLike) -> Tensor:
        if isinstance(value, int):
            self.fixed(value)
        return self.parameter("", value, "constant")

    def store(self, name: str, parameter: Parameter) -> Tensor:
        tensor = Tensor(self, parameter.data.shape, parameter=parameter)
        check_size(tensor.shape)
        self._stored[tensor] = self.origin
        return self.name(tensor, name) if name else tensor

    def apply(self, op: str, inputs: Sequence[Tensor | None], attrs: Mapping[str, Any]) -> Tensor:
        """Add a node, by the name of its op."""
        definition, inputs = find_op(op), list(inputs)
        while inputs and inputs[-1] is None:
            inputs.pop()
        definition.check_inputs(inputs)
        for value in attrs.values():
            self.fixed(*filter(is_free, value if isinstance(value, tuple | list) else [value]))
        return self.apply_checked(op, inputs, definition.complete(attrs))

    def apply_checked(
        self, op: str, inputs: Sequence[Tensor | None], attrs: Mapping[str, Any]
    ) -> Tensor:
        """`apply` for a node of another graph, of which only the inputs' shapes may be new."""
        shape = _infer(find_op(op), inputs, attrs)
        check_size(shape)
        return self.add(call_on(inputs, op, attrs, shape), inputs)

    def add(self, call: Call, inputs: Sequence[Tensor | None]) -> Tensor:
        """Add a call that has been checked against these inputs' shapes."""
        if len(self._steps) >= MAX_NODES:
            raise ModelError(f"the graph is past the limit of {MAX_NODES:,} nodes")
        if any(tensor and tensor.builder is not self for tensor in inputs):
            raise ModelError(f"an input of {call.op} belongs to another builder")
        output = Tensor(self, call.shape)
        self._steps.append(_Step(call, inputs, output, self.origin))
        return output

    def fixed(self, *sizes: int) -> Shape:
        """`sizes`, which are about to be built into the graph, and so must not be free."""
        if is_free(*sizes):
            raise NeedsFixedSize("it needs an input of fixed size")
        return sizes

    def name(self, tensor: Tensor, name: str) -> Tensor:
        """The tensor under that name: itself if it had none, or else a copy."""
        if tensor.name == name != "":
            return tensor
        require(name, "a tensor's name cannot be empty")
        require(name not in self._named, f"two tensors are named {name!r}")
        if tensor.name:
            tensor = self.apply("Identity", [tensor], {})
        tensor.name = name
        self._named[name] = tensor
        return tensor

    @contextmanager
    def layer(self, origin: Origin | str | None) -> Iterator[None]:
        """Credit the nodes added inside, and blame any fault, to one layer."""
        outer, self.origin = self.origin, Origin(origin) if isinstance(origin, str) else origin
        try:
            with located(self.origin) if self.origin else nullcontext():
                yield
        finally:
            self.origin = outer

    def build(self, outputs: Outputs, metadata: Mapping[str, Any] | None = None) -> Graph:
        """The graph so far. Nodes that no output needs are kept; unread parameters are not."""
        if isinstance(outputs, Mapping):
            outputs = [self.name(tensor, name) for name, tensor in outputs.items()]
        elif isinstance(outputs, Tensor):
            outputs = [outputs]
        used = {*outputs, *(tensor for step in self._steps for tensor in step.inputs)}
        stored = [tensor for tensor in self._stored if tensor in used]
        unique = UniqueNames(self._named)

        def name_of(tensor: Tensor, origin: Origin | None, role: str) -> str:
            return tensor.name or unique.claim(f"{origin.layer}/{role}" if origin else role)

        names: dict[Tensor | None, str] = {None: ""}
        names |= {tensor: tensor.name for tensor in self._inputs}
        names |= {tensor: name_of(tensor, self._stored[tensor], "constant") for tensor in stored}
        nodes = []
        for step in self._steps:
            call, inputs = step.call, tuple(names[tensor] for tensor in step.inputs)
            output = names[step.output] = name_of(step.output, step.origin, call.op.lower())
            nodes.append(Node(**vars(call), inputs=inputs, output=output, origin=step.origin))
        return Graph(
            inputs={tensor.name: tensor.shape for tensor in self._inputs},
            outputs={names[tensor]: tensor.shape for tensor in outputs},
            nodes=tuple(nodes),
            parameters={names[tensor]: tensor.parameter for tensor in stored if tensor.parameter},
            metadata=dict(metadata or {}),
        )

    def finish(self, outputs: Outputs, metadata: Mapping[str, Any] | None = None) -> Graph:
        """`build` for the last time, after which the draft is empty.

        It and its tensors refer to each other, and would keep the weights until a full collection.
        """
        graph = self.build(outputs, metadata)
        for contents in self._inputs, self._stored, self._steps, self._named:
            contents.clear()
        return graph


def call_on(
    inputs: Sequence[Tensor | None], op: str, attrs: Mapping[str, Any], shape: Shape
) -> Call:
    shapes = tuple(tensor.shape if tensor else None for tensor in inputs)
    stored = tuple(bool(tensor and tensor.parameter) for tensor in inputs)
    return Call(op, attrs, shapes, stored, shape)


class _Trace(Draft):
    """A throwaway draft, in which a decomposition runs only to show its result's shape."""

    def fixed(self, *sizes: int) -> Shape:
        return pinned(sizes)


def _infer(op: Op[...], inputs: Sequence[Tensor | None], attrs: Mapping[str, Any]) -> Shape:
    if op.shape_rule:
        return op.shape_rule(*inputs, **attrs)
    trace = _Trace()
    stand_ins = [Tensor(trace, tensor.shape) if tensor else None for tensor in inputs]
    shape: Shape = op.function(*stand_ins, **attrs).shape
    return shape
