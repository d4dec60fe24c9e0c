"""LSTM and RNN. Their bottoms are x, cont, a static input if any, then the state if exposed."""

from ir_convert import ops
from ir_convert.draft import Tensor
from ir_convert.errors import require
from ir_convert.frontends.caffe.layers.learned import flattened
from ir_convert.frontends.caffe.site import Site
from ir_convert.frontends.caffe.table import layer_type
from ir_convert.ops.recurrent import lstm_step
from ir_convert.shapes import describe


def _recurrence(site: Site, gates: int, states: int) -> list[Tensor]:
    """The inputs of the Lstm or Rnn op: the inputs' share of the gates, cont, a weight, states."""
    settings = site.spec.recurrent_param
    exposed, size = states * settings.expose_hidden, settings.num_output
    x, cont, *others = site.bottoms
    require(size, "it needs num_output")
    require(x.rank >= 2, f"its input must be steps x batch x ..., not {describe(x.shape)}")
    require(
        len(others) - exposed in (0, 1),
        f"it takes {2 + exposed} or {3 + exposed} bottoms, and has {len(site.bottoms)}",
    )

    def matrix(role: str, columns: int) -> Tensor:
        return site.kernel((gates * size, columns), settings.weight_filler, role)

    x = flattened(x, 2)
    weight = matrix("weight", x.shape[2])
    share = ops.dense(x, weight, site.weight("bias", (gates * size,), settings.bias_filler))
    if len(others) > exposed:
        static = flattened(others.pop(0), 1)
        fault = f"its static input has a batch of {static.shape[0]}, and x has {x.shape[1]}"
        require(static.shape[0] == x.shape[1], fault)
        share = share + ops.dense(static, matrix("static_weight", static.shape[1]))
    return [share, cont, matrix("hidden_weight", size), *others]


@layer_type("LSTM", reads="recurrent_param", bottoms=(2, 5), learns=True)
def lstm(site: Site) -> list[Tensor]:
    exposed = site.spec.recurrent_param.expose_hidden
    y = ops.lstm(*_recurrence(site, gates=4, states=2), with_cell=exposed)
    return [y.slice(0, 0, -1), y.slice(0, -2, -1), y.slice(0, -1)] if exposed else [y]


@layer_type("RNN", reads="recurrent_param", bottoms=(2, 4), learns=True)
def rnn(site: Site) -> list[Tensor]:
    settings = site.spec.recurrent_param
    hidden, size = ops.rnn(*_recurrence(site, gates=1, states=1)), settings.num_output
    weight = site.kernel((size, size), settings.weight_filler, "output_weight")
    y = ops.dense(hidden, weight, site.weight("output_bias", (size,), settings.bias_filler))
    return [ops.tanh(y), *([hidden.slice(0, -1)] if settings.expose_hidden else [])]


@layer_type("LSTMUnit", bottoms=3)
def lstm_unit(site: Site) -> tuple[Tensor, Tensor]:
    cell, gates, cont = site.bottoms
    require(
        cell.rank == 3
        and gates.shape == (*cell.shape[:2], 4 * cell.shape[2])
        and cont.shape == cell.shape[:2],
        "its bottoms must be 1 x batch x size, 1 x batch x (4 * size) and 1 x batch",
    )
    return lstm_step(gates, cell * flattened(cont, 2))
