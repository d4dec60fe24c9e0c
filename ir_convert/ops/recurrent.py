"""Caffe's recurrent layers, over (steps, batch, features).

`cont` is (steps, batch). It multiplies the state that each step inherits, so 0 starts a sequence.
The state is (1, batch, size), and starts at zero unless it is given.
"""

from ir_convert.draft import Tensor
from ir_convert.errors import require
from ir_convert.opdef import composite
from ir_convert.ops.activations import sigmoid, tanh
from ir_convert.ops.layout import concat
from ir_convert.ops.reduction import dense
from ir_convert.shapes import Shape, describe


def _states_shape(x: Tensor, cont: Tensor, weight: Tensor, *states: Tensor | None) -> Shape:
    require(
        x.rank == 3 and weight.rank == 2 and x.shape[2] == weight.shape[0],
        f"weights of shape {describe(weight.shape)} do not fit an input of {describe(x.shape)}",
    )
    steps, batch, size = *x.fixed(x.shape[0]), x.shape[1], weight.shape[1]
    require(
        cont.shape == (steps, batch),
        f"the sequence markers must be {steps}x{batch} (steps x batch), not {describe(cont.shape)}",
    )
    for state in filter(None, states):
        fault = f"the state must be 1x{batch}x{size}, not {describe(state.shape)}"
        require(state.shape == (1, batch, size), fault)
    return steps, batch, size


def _steps(x: Tensor, cont: Tensor) -> list[tuple[Tensor, Tensor]]:
    cont = cont.reshape(*cont.shape, 1)
    return [(x.slice(0, t, t + 1), cont.slice(0, t, t + 1)) for t in range(x.shape[0])]


def lstm_step(gates: Tensor, cell: Tensor | None) -> tuple[Tensor, Tensor]:
    """The next cell and hidden state, from gates ordered (input, forget, output, candidate)."""
    size = gates.shape[2] // 4
    shares = sigmoid(gates.slice(2, 0, 3 * size))
    new = shares.slice(2, 0, size) * tanh(gates.slice(2, 3 * size))
    if cell:
        new = new + shares.slice(2, size, 2 * size) * cell
    return new, shares.slice(2, 2 * size) * tanh(new)


def _lstm_shape(x: Tensor, cont: Tensor, weight: Tensor, *states: Tensor, with_cell: bool) -> Shape:
    steps, batch, size = _states_shape(x, cont, weight, *states)
    require(x.shape[2] == 4 * size, f"{size} cells need {4 * size} gates, not {x.shape[2]}")
    return steps + with_cell, batch, size


@composite("Lstm", _lstm_shape)
def lstm(
    x: Tensor,
    cont: Tensor,
    weight: Tensor,
    hidden: Tensor | None = None,
    cell: Tensor | None = None,
    *,
    with_cell: bool = False,
) -> Tensor:
    """Each step's hidden state, followed by the last cell state if `with_cell`.

    x is the input's share of the gates (input, forget, output, candidate); `weight` gives the
    hidden state's share.
    """
    states = []
    for gates, keep in _steps(x, cont):
        if hidden:
            gates = gates + dense(hidden * keep, weight)
        cell, hidden = lstm_step(gates, cell * keep if cell else None)
        states.append(hidden)
    return concat(*states, *([cell] if with_cell and cell else []), axis=0)


def _rnn_shape(x: Tensor, cont: Tensor, weight: Tensor, hidden: Tensor | None = None) -> Shape:
    shape = _states_shape(x, cont, weight, hidden)
    require(shape == x.shape, f"weights of shape {describe(weight.shape)} are not square")
    return shape


@composite("Rnn", _rnn_shape)
def rnn(x: Tensor, cont: Tensor, weight: Tensor, hidden: Tensor | None = None) -> Tensor:
    """Each step's hidden state: tanh(x + weight . the state before)."""
    states = []
    for step, keep in _steps(x, cont):
        hidden = tanh(step + dense(hidden * keep, weight) if hidden else step)
        states.append(hidden)
    return concat(*states, axis=0)
