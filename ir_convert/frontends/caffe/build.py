"""Build the graph of a net, layer by layer."""

import numpy as np

from ir_convert import ops
from ir_convert.draft import Tensor
from ir_convert.errors import ModelError, require, suggestion, warn
from ir_convert.frontends import CustomLayer, LayerFunction, ReadOptions, run_layer_function
from ir_convert.frontends.caffe.blob import Blob
from ir_convert.frontends.caffe.caffemodel import Caffemodel
from ir_convert.frontends.caffe.deploy import plan_net
from ir_convert.frontends.caffe.fields import as_mapping
from ir_convert.frontends.caffe.forks import Forks
from ir_convert.frontends.caffe.inputs import declared_shape, for_top, input_shape, with_free_batch
from ir_convert.frontends.caffe.layers import LAYERS
from ir_convert.frontends.caffe.net import Layer, Net
from ir_convert.frontends.caffe.preprocess import preprocessing
from ir_convert.frontends.caffe.roles import (
    Role,
    custom_function,
    known_type,
    may_have_weights,
    role,
)
from ir_convert.frontends.caffe.settings import check_settings
from ir_convert.frontends.caffe.site import Site, Workshop
from ir_convert.frontends.caffe.weights import Weights
from ir_convert.frontends.caffe.wiring import Step, Value, shares_memory
from ir_convert.graph import Graph
from ir_convert.passes.resize import resize, with_fixed_size
from ir_convert.shapes import Shape, check_size, describe, is_free, pinned


class UnknownType(ModelError):
    """Nobody has said what a layer computes."""


class NetBuilder:
    """One attempt to build a net, at the input sizes in `options`."""

    def __init__(
        self, net: Net, model: Caffemodel | None, mean: Blob | None, options: ReadOptions
    ) -> None:
        self.net, self.mean, self.options = net, mean, options
        self.plan = plan = plan_net(net, options)
        weights = Weights(plan.layers, model, may_have_weights)
        forks = Forks(net, plan.wiring, model, options)
        self.shop = Workshop(
            options,
            weights,
            forks,
            plan.names,
            may_lack_weights=not model and weights.is_empty,
            overrides_training_mode=plan.overrides_training_mode,
        )
        self.tensors: dict[Value, Tensor] = {}

    def build(self) -> Graph:
        for value in self.plan.inputs:
            self.add_input(value)
        for step in self.plan.steps:
            self.add_step(step)
        outputs = [self.tensors[value] for value in self.plan.outputs]
        graph = with_free_batch(self.shop.builder.finish(outputs, self._metadata()))
        if self.shop.has_fixed_size:
            graph = with_fixed_size(graph)
        if not self.plan.is_derived:
            return graph
        self._announce(graph)
        return self._with_batch_of_one(graph)

    def _with_batch_of_one(self, graph: Graph) -> Graph:
        """A data layer's batch size is a matter of training, unless the user has chosen it."""
        if len(self.plan.inputs) != 1 or self._asked_shape(self.plan.inputs[0]):
            return graph
        ((name, shape),) = graph.inputs.items()
        return resize(graph, {name: (1, *shape[1:])}) if is_free(*shape[:1]) else graph

    def _asked_shape(self, value: Value) -> Shape | None:
        shapes = self.options.input_shapes
        return shapes.get(value.name, shapes.get("") if value is self.plan.inputs[0] else None)

    def add_input(self, value: Value) -> None:
        layer, builder = value.writer.layer, self.shop.builder
        with builder.layer(layer.origin):
            if layer.spec.type == "Input":
                check_settings(layer, "input_param", self.net, self.options.ignore_fields)
            shape = self._asked_shape(value) or input_shape(value, self.shop.weights, self.mean)
            self.tensors[value] = builder.input(value.name, shape)

    def add_step(self, step: Step) -> None:
        builder, bottoms = self.shop.builder, [self.tensors[value] for value in step.bottoms]
        with builder.layer(step.layer.origin):
            if step.is_echo:
                tops = [ops.reshape_like(*bottoms)]
            else:
                site = Site(self.shop, step.layer, bottoms)
                tops = self._compute(site)
                site.check_all_taken()
            fault = f"it gives {len(tops)} top(s), and names {len(step.tops)}"
            require(len(tops) == len(step.tops), fault)
            for value, tensor in zip(step.tops, tops, strict=True):
                self.tensors[value] = builder.name(tensor, value.name)

    def _compute(self, site: Site) -> list[Tensor]:
        layer = site.layer
        if function := custom_function(layer, self.options):
            return _custom(site, function)
        if layer.spec.type == "DummyData":
            return [_constant(site, index) for index in range(len(layer.spec.top))]
        kind = known_type(layer)
        if not kind:
            raise UnknownType(self._why_unknown(layer))
        check_settings(layer, kind.block, self.net, self.options.ignore_fields)
        kind.check_bottoms(len(site.bottoms))
        result = kind.build(site)
        tops = [result] if isinstance(result, Tensor) else list(result)
        if not shares_memory(layer):
            site.refuse_reshaping_in_place(tops)
        return tops

    def _why_unknown(self, layer: Layer) -> str:
        spec, python = layer.spec, layer.spec.python_param
        if role(layer, self.options) is Role.JUDGE:
            return "irconv does not compute losses or scores: ask for a blob before it"
        if spec.type == "Python":
            key = python.layer
            fault = f"the code of the Python layer {python.module}.{key} is not in the model"
        else:
            key = spec.type
            meant = next((name for name in LAYERS if name.lower() == key.lower()), key)
            fault = f"the layer type {key!r} is unknown{suggestion(meant, LAYERS)}"
        cut = f", or stop before it with --output-tensor {spec.bottom[0]}" if spec.bottom else ""
        return f"{fault}. Supply it with --layer {key}=FILE.py:FUNCTION (layers=){cut}"

    def _metadata(self) -> dict[str, object]:
        inputs = self.plan.inputs
        metadata: dict[str, object] = {"source": "caffe"}
        metadata["name"] = self.net.header.name or self.net.path.stem
        if inputs:
            layers = [inputs[0].writer.layer, *self.plan.layers]
            metadata |= preprocessing(layers, self.mean, self.tensors[inputs[0]].shape)
        if self.shop.fresh:
            fresh = [layer.origin.layer for layer in self.shop.fresh]
            metadata["untrained"] = self.shop.may_lack_weights or fresh
        return metadata

    def _announce(self, graph: Graph) -> None:
        """Say how a net that was written for training has been read."""
        norms = [node for node in graph.nodes if node.op == "BatchNorm"]
        overridden = norms and self.plan.overrides_training_mode
        inputs = ", ".join(f"{name} (Nx{describe(x[1:])})" for name, x in graph.inputs.items())
        warn(
            f"{self.net.path.name} describes training: taking the net from {inputs} "
            f"to {', '.join(graph.outputs)}, without its data and loss layers"
            + (", and with BatchNorm's stored statistics" if overridden else "")
        )
        if by_batch := [node for node in norms if node.attrs["statistics"] == "batch"]:
            warn(
                f"{by_batch[0]}: use_global_stats is false, so Caffe and irconv normalise by each "
                "batch's own statistics; a deploy net would usually set it to true"
            )


def _constant(site: Site, index: int) -> Tensor:
    fillers, shape = site.spec.dummy_data_param.data_filler, declared_shape(site.layer, index)
    if shape is None:
        raise ModelError("it needs a shape")
    check_size(shape)
    value = fillers[for_top(fillers, site.layer, "fillers", index)].value if fillers else 0
    return site.stored("value", np.broadcast_to(np.float32(value), shape), "constant")


def _custom(site: Site, function: LayerFunction) -> list[Tensor]:
    def weights(index: int, shape: Shape) -> Tensor:
        fault = f"blob {site.taken} is next, and its function asks for {index}"
        require(index == site.taken, fault)
        return site.kernel(pinned(shape), None, f"blob{index}")

    layer = CustomLayer(site.layer.origin, site.bottoms, as_mapping(site.layer.fields), weights)
    return run_layer_function(function, site.shop.builder, layer)
