"""What follows a layer's product: normalisation, a shortcut, the activation and pooling."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ir_convert.graph import Array, Call, Node
from ir_convert.training.learner import is_rolling
from ir_convert_backends.numpy.tuned.fusion import Layer
from ir_convert_backends.numpy.tuned.kernels.finish import (
    ADD_FIRST,
    ADD_LAST,
    LINEAR,
    SIGMOID,
    Activation,
)
from ir_convert_backends.numpy.tuned.kernels.maps import Map
from ir_convert_backends.numpy.tuned_training.kernels import normalization
from ir_convert_backends.numpy.tuned_training.kernels.normalization import Norm
from ir_convert_backends.numpy.tuned_training.plan import (
    Backward,
    TrainingPlan,
    shape_of,
    spaced_map,
)

PRODUCTS = ("Conv", "Dense")
ACTIVATIONS = ("Clip", "LeakyRelu", "Mish", "Relu", "Sigmoid", "Swish")
_SETTINGS = Norm._fields[Norm._fields.index("rolling_rate") :]


def is_normalization(call: Call) -> bool:
    """Whether it is a batch norm or a scale, with a stored value for each channel."""
    vectors = all(shape in (None, call.shape[1:2]) for shape in call.input_shapes[1:])
    fits = (
        call.attrs["statistics"] != "batch" if call.op == "BatchNorm" else call.attrs["axis"] == 1
    )
    return fits and vectors and call.has_stored_weights


def is_halving(call: Call) -> bool:
    """Whether it takes the maxima of 2x2 squares that cover the map exactly."""
    attrs, doubled = call.attrs, tuple(2 * size for size in call.shape[2:])
    is_square = attrs["kernel"] == attrs["strides"] == (2, 2) and attrs["pads"][:2] == (0, 0)
    return is_square and call.input_shape[2:] == doubled


def norm_of(
    plan: TrainingPlan, x: Map, mean: str = "", variance: str = "", gain: str = "", bias: str = ""
) -> Norm:
    """The vectors of these names. One that is left out changes nothing."""

    def vector(arrays: Mapping[str, Array], name: str, default: float) -> Array:
        return arrays[name] if name in arrays else np.full(x.channels, default, np.float32)

    defaults = (mean, 0), (variance, 1), (gain, 1), (bias, 0)
    values: list[Any] = [vector(plan.values, name, default) for name, default in defaults]
    values += [vector(plan.sums, name, 0) for name in (gain, bias)]
    return Norm(*values)


class Tail:
    """The rest of a layer, from the map x on. Unless it `normalizes`, `norm` only gives sums."""

    def __init__(
        self, plan: TrainingPlan, layer: Layer, x: Map, norm: Norm, *, normalizes: bool
    ) -> None:
        self.plan, self.layer, self.x, self.norm, self.normalizes = plan, layer, x, norm, normalizes
        self.finish, self.coefficients = plan.finish(layer), normalization.identity(x.channels)

    def forward(self) -> None:
        plan, by = self.plan, self.coefficients
        if self.normalizes:
            plan.add(*normalization.prepare_steps(self.x, self.norm, by, plan.threads))
        y = plan.target(self.layer.last.output)
        plan.add(normalization.apply_step(self.x, by, self.finish, y, plan.threads))

    def backward(self, delta: Map, *, learns: bool, may_overwrite: bool) -> Map:
        """The delta of x. If `may_overwrite`, nothing else needs x any more."""
        plan, by, finish = self.plan, self.coefficients, self.finish
        activation = finish.activation
        is_bare = not (self.normalizes or self.layer.pooled or finish.shortcut)
        # Multiplying by the slope once and for all costs a write, but saves more where the second
        # pass is then not needed, or the slope is dear. A shortcut must get the delta as it met it.
        pays = is_bare or finish.shortcut == ADD_FIRST or activation.kind >= SIGMOID
        gates = pays and activation.kind != LINEAR and finish.shortcut != ADD_LAST
        if gates or learns or self.norm.samples:
            x = delta if is_bare and not gates else self.x  # only a bias learns: x is not needed
            steps = normalization.gather_steps
            plan.add(*steps(x, self.norm, by, finish, delta, plan.threads, gates=gates))
        if is_bare:
            return delta
        out = self.x if may_overwrite else spaced_map(shape_of(self.x))
        activation = Activation() if gates else activation
        plan.add(normalization.scatter_step(self.x, by, activation, delta, out, plan.threads))
        if self.layer.addend:
            plan.give(self.layer.addend, delta)
        return out


def tail_alone(plan: TrainingPlan, layer: Layer) -> Backward:
    """The rule for a layer that starts with a normalisation, sum, activation or halving."""
    head, name = layer.head, layer.head.inputs[0]
    x, vectors = plan.source(name), _vectors(head)
    norm = norm_of(plan, x, *vectors)
    if head.op == "BatchNorm":
        settings = {key: head.attrs[key] for key in _SETTINGS}
        norm = norm._replace(samples=x.pixels if is_rolling(head) else 0, **settings)
    layer.pooled |= head.op == "MaxPool"
    tail = Tail(plan, layer, x, norm, normalizes=bool(vectors))
    tail.forward()

    def backward(delta: Map) -> None:
        # A product's own way back never reads its result.
        is_product = name in plan.graph.producers and plan.graph.producers[name].op in PRODUCTS
        is_spent = is_product and plan.graph.sole_reader(name) is head
        learns = not plan.sums.keys().isdisjoint(vectors)
        plan.give(name, tail.backward(delta, learns=learns, may_overwrite=is_spent))

    return backward


def _vectors(node: Node) -> tuple[str, ...]:
    if node.op == "Scale":
        return "", "", *node.inputs[1:]
    return node.inputs[1:] if node.op == "BatchNorm" else ()
