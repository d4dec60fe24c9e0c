"""Recurrent sections, for their first step: the state is zero."""

import numpy as np

from ir_convert import ops
from ir_convert.draft import Tensor
from ir_convert.frontends.darknet import learnt
from ir_convert.frontends.darknet.activations import activate, activation_of
from ir_convert.frontends.darknet.cfg import Section
from ir_convert.frontends.darknet.dialect import ALEXEYAB
from ir_convert.frontends.darknet.network import Network, section_type
from ir_convert.shapes import Shape

RECURRENT = ("crnn", "gru", "lstm", "rnn")


def _zero_state(net: Network, shape: Shape) -> Tensor:
    return ops.repeat_batch(net.data.constant(np.broadcast_to(np.float32(0), shape)), net.data)


@section_type("rnn")
def rnn(net: Network, section: Section) -> Tensor:
    size = section.integer("output", 1, least=1)
    activation = activation_of(net, section, "logistic")
    hidden = section.integer("hidden", 1, least=1) if net.dialect is ALEXEYAB else size
    on_state = {1: "logistic", 2: "loggy"}.get(section.integer("logistic", 0), activation)

    def block(name: str, x: Tensor, size: int, activation: str) -> Tensor:
        return activate(learnt.connect(net, section, x, size, f"{name}."), activation)

    state = block("input", net.previous, hidden, activation)
    state += block("self", _zero_state(net, (hidden,)), hidden, on_state)
    return block("output", state, size, activation)


@section_type("crnn")
def crnn(net: Network, section: Section) -> Tensor:
    suffix = "" if net.dialect is ALEXEYAB else "_filters"
    hidden, filters = (section.integer(key + suffix, 1, least=1) for key in ("hidden", "output"))
    size, groups = section.integer("size", 3, least=1), section.integer("groups", 1, least=1)
    padding = learnt.padding_of(section, size) if net.dialect is ALEXEYAB else 1
    for key in ("stride", "dilation"):
        if section.integer(key, 1) != 1:
            raise section.fault(key, "is not implemented for [crnn]")
    if 2 * padding != size - 1:
        raise section.fault("size", "must be odd and have pad=1, or darknet miscounts the state")

    def block(name: str, x: Tensor, filters: int) -> Tensor:
        shape = learnt.kernel_shape(section, x, filters, size, groups)
        parameters = learnt.filter_parameters(net, section, filters, shape, f"{name}.")
        y = learnt.convolve(net, x, parameters, pads=(padding,) * 4, groups=groups)
        return activate(y, activation_of(net, section, "logistic"))

    state = block("input", net.image(), hidden)
    state += block("self", _zero_state(net, state.shape[1:]), hidden)
    return block("output", state, filters)


def _gates(net: Network, section: Section, order: str) -> dict[str, Tensor]:
    """Each gate's sum. `order` is the file's; w blocks read the state, u the input."""
    size = section.integer("output", 1, least=1)
    sources = {"u": learnt.flat(net.previous), "w": _zero_state(net, (size,))}
    blocks = {}
    for name in order.split():
        blocks[name] = learnt.connect(net, section, sources[name[0]], size, f"{name}.")
    gates = [name.removeprefix("u") for name in blocks if name.startswith("u")]
    return {gate: blocks["u" + gate] + blocks["w" + gate] for gate in gates}


@section_type("gru")
def gru(net: Network, section: Section) -> Tensor:
    order = "uz ur uh wz wr wh" if net.dialect is ALEXEYAB else "wz wr wh uz ur uh"
    gates = _gates(net, section, order)
    candidate = ops.tanh(gates["h"]) if section.flag("tanh") else ops.sigmoid(gates["h"])
    return (1 - ops.sigmoid(gates["z"])) * candidate


@section_type("lstm")
def lstm(net: Network, section: Section) -> Tensor:
    order = "wf wi wg wo uf ui ug uo" if net.dialect is ALEXEYAB else "wi wf wo wg ui uf uo ug"
    gates = _gates(net, section, order)
    return ops.sigmoid(gates["o"]) * ops.tanh(ops.sigmoid(gates["i"]) * ops.tanh(gates["g"]))
