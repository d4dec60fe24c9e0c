"""How much arithmetic a model takes."""

from math import prod

from ir_convert.graph import Call
from ir_convert.shapes import pinned


def multiply_adds(call: Call) -> int:
    """Those of a convolution or a matrix product, at its declared size. Other ops count as 0."""
    x, weight, *_ = (pinned(shape or ()) for shape in (*call.input_shapes, None))
    results = prod(pinned(call.shape))
    match call.op:
        case "Conv":
            return results * prod(weight[1:])
        case "ConvTranspose":
            return prod(x) * prod(weight[1:])
        case "Dense" | "MatMul":
            return results * x[-1]
        case "LocalConv":
            return results * weight[-1]
        case "Lstm" | "Rnn":
            return prod(x) * int(call.shape[-1])
    return 0
