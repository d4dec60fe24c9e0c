"""Read Caffe models: settings from the prototxt, blobs from the caffemodel, joined by name."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ir_convert.errors import ModelError, ModelWarning, require
from ir_convert.files import is_binary, mapped
from ir_convert.frontends import READINGS, ReadOptions
from ir_convert.frontends.caffe.blob import Blob
from ir_convert.frontends.caffe.build import NetBuilder
from ir_convert.frontends.caffe.caffemodel import Caffemodel, read_caffemodel
from ir_convert.frontends.caffe.inputs import UnknownShape
from ir_convert.frontends.caffe.layers import LAYERS
from ir_convert.frontends.caffe.net import Layer, Net, net_from_binary, net_from_text
from ir_convert.frontends.caffe.preprocess import is_mean_file, read_mean
from ir_convert.frontends.caffe.settings import check_structure
from ir_convert.frontends.caffe.sizing import fitted_shape
from ir_convert.graph import Graph
from ir_convert.shapes import Shape

__all__ = ["LAYERS", "read"]

_FIELD_13 = "pooling-field-13"


def read(paths: Sequence[Path], options: ReadOptions) -> Graph:
    """`paths` are a prototxt, a caffemodel and a mean file. Either of the first two will do."""
    first, *others = paths
    means = [path for path in others if is_mean_file(path)]
    binaries = [path for path in others if path not in means]
    require(
        len(means) < 2 and len(binaries) < 2,
        "give at most a prototxt, a caffemodel and a mean file",
    )
    net = _read_net(first, options)
    model = read_caffemodel(binaries[0]) if binaries else None
    mean = read_mean(means[0]) if means else None
    if net.is_foreign_binary and _with_field_13(net):
        return _with_either_rounding(net, model, mean, options)
    return _build(net, model, mean, options)


def _read_net(path: Path, options: ReadOptions) -> Net:
    suffix = path.suffix.lower()
    if suffix == ".caffemodel" or (suffix != ".prototxt" and is_binary(mapped(path))):
        require(not is_mean_file(path), f"{path} is a mean image: give it after the model's files")
        net = net_from_binary(read_caffemodel(path))
    else:
        net = net_from_text(path)
    check_structure(net, options.ignore_fields)
    return net


def _build(net: Net, model: Caffemodel | None, mean: Blob | None, options: ReadOptions) -> Graph:
    def builder_for(shapes: Mapping[str, Shape]) -> NetBuilder:
        shapes = {**options.input_shapes, **shapes}
        return NetBuilder(net, model, mean, replace(options, input_shapes=shapes))

    fitted: dict[str, Shape] = {}
    builder = builder_for(fitted)
    try:
        graph = builder.build()
    except UnknownShape as fault:
        shape = fitted_shape(fault.value, builder, builder_for)
        if not shape:
            raise
        fitted[fault.value.name] = shape
        builder = builder_for(fitted)
        graph = builder.build()
    if not builder.shop.fresh:
        return graph
    # Weights are drawn only now that the net is known to be sound.
    builder = builder_for(fitted)
    builder.shop.runs_fillers = True
    with warnings.catch_warnings(action="ignore", category=ModelWarning):  # they were given above
        return builder.build()


def _with_field_13(net: Net) -> list[Layer]:
    return [layer for layer in net.layers if layer.spec.pooling_param.HasField("round_mode")]


def _with_either_rounding(
    net: Net, model: Caffemodel | None, mean: Blob | None, options: ReadOptions
) -> Graph:
    """Pooling's field 13 has two opposite meanings. Take the one under which the weights fit."""
    contested = _with_field_13(net)
    graphs, faults = {}, []
    for choice in READINGS[_FIELD_13]:
        if choice == "ceil_mode":
            for settings in (layer.spec.pooling_param for layer in contested):
                settings.ceil_mode = bool(settings.round_mode)
                settings.ClearField("round_mode")
        if options.readings.get(_FIELD_13, choice) == choice:
            try:
                graphs[choice] = _build(net, model, mean, options)
            except ModelError as fault:
                faults.append(fault)
    if not graphs:
        raise faults[0]
    (choice, graph), *rivals = graphs.items()
    if rivals and rivals[0][1].shapes != graph.shapes:
        raise ModelError(
            f"{contested[0].origin}: field 13 is round_mode in BVLC Caffe and ceil_mode in forks, "
            "with opposite meanings, and the weights fit both: give the prototxt, or "
            f"--reading {_FIELD_13}=round_mode or =ceil_mode"
        )
    reason = "both agree at this input size" if rivals else "the weights fit only that reading"
    options.reading(_FIELD_13, choice, reason)
    return graph
