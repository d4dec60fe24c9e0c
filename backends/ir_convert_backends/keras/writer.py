"""Builds the text of a functional model, and its weights, for the handlers in `table`.

Keras wants channels last. The model's inputs and outputs keep the IR's layout, and a tensor inside
is transposed only where a reader needs it the other way.
"""

import re
from collections.abc import Callable

import numpy as np

from ir_convert.errors import require
from ir_convert.graph import Array, Graph, Node
from ir_convert.shapes import is_free
from ir_convert.source import (
    Body,
    Identifiers,
    Library,
    call,
    literal,
    plain_name,
    render_module,
    wrap,
)
from ir_convert.source.library import top_level_names

HELPERS = "ir_convert_backends.keras.helpers"

# Keras names each unnamed step after its class, as "add" or "add_1", and refuses a name twice.
AUTOMATIC_NAMES = re.compile(
    """(abs|absolute|activation|add|cast|clip|compress|concatenate|constant|cumsum|divide|dropout
    |elu|exp|floor|gelu|get_item|greater|leaky_relu|log|matmul|max|maximum|mean|minimum|moveaxis
    |multiply|not_equal|ones_like|pad|power|relu|reshape|sigmoid|silu|softmax|softplus|sqrt
    |subtract|sum|suppress|take|take_along_axis|tanh|top_k|transpose|true_divide|up_sampling2d
    |where|(average|max)_pooling[123]d)(_[0-9]+)?""",
    re.VERBOSE,
)

_LOAD = '''def load(path: str | Path | None = None) -> {returns}:
    """The model with its weights."""
    with np.load(path or Path(__file__).with_suffix(".npz")) as stored:
        weights = dict(stored)
    model = build({constants})
    for layer in model.layers:
        keys = [f"{{layer.name}}.{{index}}" for index in range(len(layer.weights))]
        layer.set_weights([weights[key] for key in keys])
    return {result}
'''
_IMPORTS = "import keras", "import numpy as np", "from pathlib import Path"


def last_order(rank: int) -> tuple[int, ...]:
    """The IR's axes in the order in which channels-last holds them."""
    return (0, *range(2, rank), 1)


class KerasWriter:
    def __init__(self, graph: Graph) -> None:
        require(graph.inputs, "a Keras model needs an input, and these outputs depend on none")
        self.graph = graph
        reserved = ["keras", "layers", "np", "ops", "w", *top_level_names(HELPERS)]
        self.body = Body(graph, self._stored, reserved)
        self.weights: dict[str, Array] = {}
        self.channels_last: set[str] = set()
        self._library, self._names = Library(), Identifiers()
        self._input_names = [self._name(name, "input") for name in self.body.arguments]
        self._has_constants = False

    def helper(self, name: str) -> str:
        return self._library.include(HELPERS, name)

    def order(self, name: str) -> tuple[int, ...]:
        """The IR's axes in the order in which this tensor holds them."""
        rank = len(self.graph.shapes[name])
        return last_order(rank) if name in self.channels_last else tuple(range(rank))

    def arranged(self, name: str, order: tuple[int, ...]) -> str:
        """The source for a tensor with the IR's axes in this order."""
        if name in self.graph.parameters and self.body.scalar(name) is None:
            data = self.graph.parameters[name].data
            return self.constant(name, data[(None,) * (len(order) - data.ndim)].transpose(order))
        held = self.order(name)
        if not held or held == order:
            return self.body.value(name)
        return _transposed(self.body.value(name), tuple(map(held.index, order)))

    def first(self, name: str) -> str:
        """The source for a tensor in the IR's own layout, channels first."""
        return self.arranged(name, tuple(range(len(self.graph.shapes[name]))))

    def symbolic(self, name: str) -> str:
        """`first`, as a Keras tensor even if it is a parameter."""
        if name not in self.graph.parameters:
            return self.first(name)
        value = self.constant(name, self.graph.parameters[name].data)
        return call(call(self.helper("Constant"), value), self.body.arguments[0])

    def last(self, node: Node) -> str:
        """The source for a node's first input with channels last, which its output then has."""
        self.channels_last.add(node.output)
        return self.arranged(node.inputs[0], last_order(len(node.shape)))

    def as_is(self, node: Node) -> str:
        """The source for a node's first input, whose layout its output shares."""
        if node.inputs[0] in self.channels_last:
            self.channels_last.add(node.output)
        return self.body.value(node.inputs[0])

    def together(self, node: Node) -> list[str]:
        """The source for inputs that broadcast or join, all in the output's layout."""
        computed = [name for name in node.inputs if name not in self.graph.parameters]
        full_rank = all(len(self.graph.shapes[name]) == len(node.shape) for name in computed)
        if not (full_rank and self.channels_last.intersection(computed)):
            return [self.first(name) for name in node.inputs]
        self.channels_last.add(node.output)
        return [self.arranged(name, last_order(len(node.shape))) for name in node.inputs]

    def axis(self, node: Node, axis: int) -> int:
        """Where the node's output holds one of the IR's axes."""
        return self.order(node.output).index(axis % len(node.shape))

    def layer(self, node: Node, role: str, weights: list[Array | None]) -> str:
        """Keep the weights of a Keras layer, in the layer's own order, and return its name."""
        is_part = node.origin and node.origin.format == "darknet"  # of a section
        name = self._name(f"{node.layer}_{role}" if is_part else node.layer, role)
        arrays = (array for array in weights if array is not None)
        self.weights |= {f"{name}.{index}": array for index, array in enumerate(arrays)}
        return name

    def constant(self, name: str, data: Array) -> str:
        key = self._names.claim(name, "value")
        self.weights[key] = np.asarray(data, order="C")
        self._has_constants = True
        return f'w["{key}"]'

    def render(self, expression: Callable[[Node], str]) -> str:
        def in_public_layout(node: Node) -> str:
            text = expression(node)
            if node.output in self.graph.outputs and node.output in self.channels_last:
                held = self.order(node.output)
                self.channels_last.remove(node.output)
                return _transposed(text, tuple(map(held.index, sorted(held))))
            return text

        lines = self.body.lines(in_public_layout, 4)
        constants = ["w: dict[str, np.ndarray]"] if self._has_constants else []
        forward = wrap(f"def forward({', '.join([*constants, *self.body.arguments])}):") + lines
        imports = [*_IMPORTS, *self._library.imports]
        imports += [f"from keras import {name}" for name in ("layers", "ops") if _uses(lines, name)]
        returns, result = "keras.Model", "model"
        if len(self.graph.inputs) > 1:
            returns, result = "Callable", "lambda *inputs: model(list(inputs))"
            imports.append("from collections.abc import Callable")
        load = _LOAD.format(
            returns=returns, constants="weights" if constants else "", result=result
        )
        blocks = [*self._library.definitions, "\n".join(forward), self._build(), load]
        return render_module(self.graph, "Keras 3", imports, blocks)

    def _build(self) -> str:
        arguments, shapes = self.body.arguments, self.graph.inputs.values()
        listed = ", ".join(arguments)
        if self._has_constants:
            signature, note, passed = (
                "w: dict[str, np.ndarray]",
                " `w` has its constants.",
                f"w, {listed}",
            )
        else:
            signature, note, passed = "", "", listed
        lines = [
            f"def build({signature}) -> keras.Model:",
            f'    """The model, with fresh layers.{note}"""',
        ]
        for variable, name, shape in zip(arguments, self._input_names, shapes, strict=True):
            sizes = tuple(None if is_free(size) else size for size in shape)
            lines += wrap(f"{variable} = {call('keras.Input', batch_shape=sizes, name=name)}", 4)
        inputs = listed if len(arguments) == 1 else f"[{listed}]"
        return "\n".join(lines + wrap(f"return keras.Model({inputs}, forward({passed}))", 4))

    def _name(self, name: str, role: str) -> str:
        """A name for a Keras layer that no other step of the model has."""
        is_automatic = AUTOMATIC_NAMES.fullmatch(plain_name(name))
        return self._names.claim(f"{name}_{role}" if is_automatic else name, role)

    def _stored(self, name: str) -> str:
        number = self.body.scalar(name)
        is_result = name in self.graph.outputs or any(
            node.op == "Identity" for node in self.graph.readers[name]
        )
        if is_result:
            return self.symbolic(name)
        return self.first(name) if number is None else literal(number)


def _uses(lines: list[str], module: str) -> bool:
    return any(re.search(rf'(?<![\w"]){module}\.', line) for line in lines)


def _transposed(text: str, order: tuple[int, ...]) -> str:
    return call("ops.transpose", text, literal(order))
