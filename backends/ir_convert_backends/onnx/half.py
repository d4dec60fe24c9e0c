"""Run the body of a network in float16.

Convolutions and matrix products take half-precision weights, and the simple ops between two of them
follow suit. The rest stays float32: inputs, outputs, normalisation, and whatever comes after the
last weighted layer, such as a softmax or box decoding.
"""

import numpy as np

from ir_convert.errors import require
from ir_convert_backends.onnx.emitter import FLOAT, FLOAT16, Emitter, OnnxNode

_LARGEST = float(np.finfo(np.float16).max)
_WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_ON_FIRST_INPUT = (
    *("AveragePool", "DepthToSpace", "Flatten", "GlobalAveragePool", "GlobalMaxPool", "Identity"),
    *("LeakyRelu", "MaxPool", "Relu", "Reshape", "Resize", "Sigmoid", "Slice", "Softplus"),
    *("SpaceToDepth", "Tanh", "Transpose"),
)
_ON_ALL_INPUTS = ("Add", "Clip", "Concat", "Max", "Mul")  # OpenCV has no PRelu in float16


def use_float16(out: Emitter) -> None:
    """Rewrite the emitter's nodes. Each tensor keeps its name for its float32 form."""
    nodes, out.nodes = out.nodes, []
    before_weights = _leading_to_weights(nodes)
    halves: dict[str, str] = {}
    computed_in_half: set[str] = set()

    def half(name: str) -> str:
        if name not in halves:
            stored = out.initializers.get(name)
            out.begin(name)
            halves[name] = (
                out.emit("Cast", name, to=FLOAT16)
                if stored is None
                else out.constant(stored, np.float16)
            )
        return halves[name]

    for node in nodes:
        count = 1 if node.op in _ON_FIRST_INPUT else len(node.inputs)
        data, result = node.inputs[:count], node.outputs[0]
        too_large = any(_overflows(out, name) for name in data)
        is_simple = node.op in _ON_FIRST_INPUT + _ON_ALL_INPUTS
        is_between = result in before_weights and not computed_in_half.isdisjoint(data)
        if node.op in _WEIGHTED:
            require(
                not too_large, f"the weights of {result!r} pass {_LARGEST:.0f}, float16's limit"
            )
        elif too_large or not (is_simple and is_between):
            out.nodes.append(node)
            continue
        inputs = [*map(half, data), *node.inputs[count:]]
        out.begin(result)
        halves[result] = out.emit(node.op, *inputs, **node.attrs)
        out.result("Cast", halves[result], to=FLOAT)  # dropped later, unless float32 reads it
        computed_in_half.add(result)


def _leading_to_weights(nodes: list[OnnxNode]) -> set[str]:
    names: set[str] = set()
    for node in reversed(nodes):
        if node.op in _WEIGHTED or names.intersection(node.outputs):
            names.update(node.inputs)
    return names


def _overflows(out: Emitter, name: str) -> bool:
    stored = out.initializers.get(name)
    return stored is not None and max(stored.max(initial=0), -stored.min(initial=0)) > _LARGEST
