"""Build a graph from Python."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import prod, sqrt
from typing import Any, Literal

import numpy as np

from ir_convert import ops
from ir_convert.draft import Draft, Outputs, Tensor
from ir_convert.errors import ModelError, require, suggestion
from ir_convert.graph import Graph, Origin
from ir_convert.shapes import Shape, check_size, describe


class GraphBuilder(Draft):
    """Builds a graph from whole layers, or from parameters and the functions in `ir_convert.ops`.

    A layer is named `conv1`, `conv2` and so on unless it is given a name. Its result has that name,
    and its parameters `conv1.weight` and the like. Activations have their darknet names.

    Args:
        seed: Seeds the initial weights, which are uniform within sqrt(2 / inputs) as in darknet.
    """

    ops = ops

    def __init__(self, seed: int = 0) -> None:
        super().__init__()
        self._seed, self._kinds, self._drawn = seed, Counter[str](), 0

    def conv(
        self,
        x: Tensor,
        filters: int,
        size: int = 3,
        *,
        stride: int = 1,
        padding: int | None = None,
        dilation: int = 1,
        groups: int = 1,
        batch_norm: bool = False,
        activation: str = "linear",
        name: str = "",
    ) -> Tensor:
        """A convolution over every spatial axis. The usual padding keeps the size of the map."""
        with self._new_layer("conv", name) as name:
            axes, padding = x.rank - 2, size // 2 * dilation if padding is None else padding
            require(axes > 0, f"it needs a map, not {describe(x.shape)}")
            fault = f"{groups} groups do not divide {x.shape[1]} channels"
            require(groups > 0 and x.shape[1] % groups == 0, fault)
            y = ops.conv(
                x,
                *self._weights(name, (filters, x.shape[1] // groups, *[size] * axes), batch_norm),
                strides=(stride,) * axes,
                pads=(padding,) * 2 * axes,
                dilations=(dilation,) * axes,
                groups=groups,
            )
            return self._finished(y, name, batch_norm, activation)

    def dense(
        self,
        x: Tensor,
        outputs: int,
        *,
        batch_norm: bool = False,
        activation: str = "linear",
        name: str = "",
    ) -> Tensor:
        """A fully connected layer on the flattened x."""
        with self._new_layer("dense", name) as name:
            x = x if x.rank == 2 else ops.flatten(x)
            y = ops.dense(x, *self._weights(name, (outputs, *self.fixed(x.shape[1])), batch_norm))
            return self._finished(y, name, batch_norm, activation)

    def batch_norm(self, x: Tensor, *, activation: str = "linear", name: str = "") -> Tensor:
        with self._new_layer("norm", name) as name:
            return self._finished(x, name, True, activation)

    def activation(self, x: Tensor, activation: str, *, name: str = "") -> Tensor:
        with self._new_layer("activation", name) as name:
            return self._finished(x, name, False, activation)

    def max_pool(
        self, x: Tensor, size: int = 2, *, stride: int | None = None, name: str = ""
    ) -> Tensor:
        """Padded as in darknet: the map shrinks by the stride, rounding up, whatever the size."""
        with self._new_layer("pool", name) as name:
            axes, stride = x.rank - 2, size if stride is None else stride
            pads = ((size - 1) // 2,) * axes + (size // 2,) * axes
            y = ops.max_pool(x, kernel=(size,) * axes, strides=(stride,) * axes, pads=pads)
            return self.name(y, name)

    def global_pool(
        self, x: Tensor, kind: Literal["mean", "max"] = "mean", *, name: str = ""
    ) -> Tensor:
        with self._new_layer("pool", name) as name:
            return self.name(ops.global_pool(x, kind=kind), name)

    def upsample(self, x: Tensor, factor: int = 2, *, name: str = "") -> Tensor:
        with self._new_layer("upsample", name) as name:
            return self.name(ops.upsample(x, factors=(factor,) * (x.rank - 2)), name)

    def concat(self, *parts: Tensor, name: str = "") -> Tensor:
        """The parts' channels, one after another."""
        with self._new_layer("concat", name) as name:
            require(parts, "it needs something to join")
            return self.name(ops.concat(*parts), name)

    def dropout(self, x: Tensor, ratio: float = 0.5, *, name: str = "") -> Tensor:
        with self._new_layer("dropout", name) as name:
            return self.name(ops.dropout(x, ratio=ratio), name)

    def softmax(self, x: Tensor, *, name: str = "") -> Tensor:
        """Class probabilities from the flattened x. It trains by cross-entropy."""
        with self._new_layer("softmax", name) as name:
            return self.name(ops.classifier(x), name)

    def cost(
        self, x: Tensor, kind: Literal["sse", "L1", "smooth"] = "sse", *, name: str = ""
    ) -> Tensor:
        """x, which training compares with the truth."""
        with self._new_layer("cost", name) as name:
            return self.name(ops.cost(x, kind=kind), name)

    def yolo(
        self,
        x: Tensor,
        anchors: Sequence[tuple[float, float]],
        classes: int,
        *,
        mask: Sequence[int] | None = None,
        scale_x_y: float = 1.0,
        new_coords: bool = False,
        name: str = "",
        **loss_options: float | str,
    ) -> Tensor:
        """A detection head. `anchors` are (width, height) in input pixels; `mask` picks some.

        `loss_options` are the keys of a cfg's [yolo], such as `iou_loss="ciou"`.
        """
        from ir_convert.training.losses.yolo import OPTIONS  # training is built on this module

        options = {k: str(int(v) if isinstance(v, bool) else v) for k, v in loss_options.items()}
        with self._new_layer("yolo", name, options) as name:
            for key in options:
                require(key in OPTIONS, f"it has no option {key!r}{suggestion(key, OPTIONS)}")
            require(np.shape(anchors)[1:] == (2,), "anchors must be pairs of width and height")
            y = ops.yolo(
                x,
                anchors=tuple(np.ravel(anchors)),
                mask=tuple(range(len(anchors)) if mask is None else mask),
                classes=classes,
                scale_xy=scale_x_y,
                new_coords=new_coords,
            )
            return self.name(y, name)

    def build(self, outputs: Outputs, metadata: Mapping[str, Any] | None = None) -> Graph:
        """The graph so far. If any weights were drawn at random, it is marked as untrained."""
        marks = {"untrained": True} if self._drawn else {}
        return super().build(outputs, {**marks, **(metadata or {})})

    @contextmanager
    def _new_layer(
        self, kind: str, name: str, options: Mapping[str, str] | None = None
    ) -> Iterator[str]:
        self._kinds[kind] += 1
        origin = Origin(name or f"{kind}{self._kinds[kind]}", kind, options=options or {})
        with self.layer(origin):
            yield origin.layer

    def _weights(self, layer: str, shape: Shape, batch_norm: bool) -> list[Tensor]:
        """A kernel or matrix, and a bias unless batch norm will bring one."""
        check_size(shape)
        self._drawn += 1
        uniform = np.random.default_rng([self._seed, self._drawn]).random(shape, np.float32)
        data = (2 * uniform - 1) * sqrt(2 / prod(shape[1:]))
        weight = self.parameter(f"{layer}.weight", data, decay=1)
        return [weight] if batch_norm else [weight, self._vector(layer, "bias", shape[0])]

    def _vector(self, layer: str, role: str, size: int) -> Tensor:
        data = np.full(size, role in ("gain", "variance"), np.float32)
        measured = role in ("mean", "variance")
        return self.parameter(f"{layer}.{role}", data, "statistic" if measured else "weight")

    def _finished(self, y: Tensor, layer: str, batch_norm: bool, activation: str) -> Tensor:
        # The darknet reader is built on this module, so its table loads late.
        from ir_convert.frontends.darknet.activations import ACTIVATIONS, activate

        if activation not in ACTIVATIONS:
            hint = suggestion(activation, ACTIVATIONS)
            raise ModelError(f"there is no activation {activation!r}{hint}")
        if batch_norm:
            require(y.rank > 1, "batch norm needs a channel axis")
            roles = ("mean", "variance", "gain", "bias")
            mean, variance, gain, bias = (self._vector(layer, role, y.shape[1]) for role in roles)
            y = ops.batch_norm(y, mean, variance, gain, bias)
        return self.name(activate(y, activation), layer)
