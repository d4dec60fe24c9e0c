"""The shapes of a net's inputs, and which of their sizes may change."""

from collections.abc import Sequence

from ir_convert.errors import ModelError, require
from ir_convert.frontends.caffe.blob import Blob
from ir_convert.frontends.caffe.net import Layer
from ir_convert.frontends.caffe.weights import Weights
from ir_convert.frontends.caffe.wiring import Value
from ir_convert.graph import Graph
from ir_convert.passes.resize import free_axes
from ir_convert.schema import caffe
from ir_convert.shapes import Shape

_IMAGE_BLOCKS = ("data_param", "image_data_param", "window_data_param")
_KEEP_CHANNELS = ("BatchNorm", "Power", "Scale", "Split")


class UnknownShape(ModelError):
    """The files do not say how large an input is."""

    def __init__(self, value: Value) -> None:
        option = f"--input-shape {value.name}=N,C,H,W (input_shapes=)"
        super().__init__(f"nothing says how large {value.name!r} is: give {option}")
        self.value = value


def transformation(layer: Layer) -> caffe.TransformationParameter:
    """The layer's transform_param, with the fields that older files keep in its data block."""
    merged = caffe.TransformationParameter()
    for block in _IMAGE_BLOCKS:
        for known, value in getattr(layer.spec, block).ListFields():
            if known.name in ("scale", "mean_file", "crop_size"):
                setattr(merged, known.name, value)
    merged.MergeFrom(layer.spec.transform_param)
    return merged


def for_top(values: Sequence[object], layer: Layer, what: str, index: int) -> int:
    """Which of `values` belongs to a top: there is one for each, or one for all."""
    tops = len(layer.spec.top)
    require(len(values) in (1, tops), f"it has {len(values)} {what} for {tops} top(s)")
    return min(index, len(values) - 1)


def declared_shape(layer: Layer, index: int) -> Shape | None:
    """The shape that a layer states in full for one of its tops."""
    spec, dummy, memory = layer.spec, layer.spec.dummy_data_param, layer.spec.memory_data_param
    if shapes := spec.input_param.shape or dummy.shape:
        return tuple(shapes[for_top(shapes, layer, "shapes", index)].dim)
    if dummy.num:
        legacy = dummy.num, dummy.channels, dummy.height, dummy.width
        return tuple(sizes[for_top(sizes, layer, "sizes", index)] for sizes in legacy)
    if spec.type == "MemoryData" and index == 0:
        crop = spec.transform_param.crop_size
        return memory.batch_size, memory.channels, crop or memory.height, crop or memory.width
    return None


def input_shape(value: Value, weights: Weights, mean: Blob | None) -> Shape:
    layer, index = value.writer.layer, value.writer.tops.index(value)
    shape = declared_shape(layer, index)
    if shape is None and index == 0 and (size := _image_size(layer, mean)):
        batches = (getattr(layer.spec, block) for block in _IMAGE_BLOCKS)
        batch = next((block.batch_size for block in batches if block.HasField("batch_size")), 1)
        shape = (batch, channel_count(value, weights, mean) or 3, *size)
    if shape is None:
        raise UnknownShape(value)
    return shape


def _image_size(layer: Layer, mean: Blob | None) -> Shape | None:
    transform, images = transformation(layer), layer.spec.image_data_param
    sizes = [
        (transform.crop_size, transform.crop_size),
        (transform.resize_param.height, transform.resize_param.width),
        (images.new_height, images.new_width),
        mean.shape[-2:] if mean else (0, 0),
    ]
    return next((size for size in sizes if all(size)), None)


def channel_count(value: Value, weights: Weights, mean: Blob | None) -> int | None:
    """From the first convolution's weights if possible, and else from the data layer."""
    spec = value.writer.layer.spec
    while value.readers:
        reader = value.readers[0]
        blob = weights.blobs(reader.layer).get(0)
        if reader.layer.spec.type == "Convolution" and blob and len(blob.shape) == 4:
            return blob.shape[1] * reader.layer.spec.convolution_param.group
        if reader.layer.spec.type not in _KEEP_CHANNELS or not reader.tops:
            break
        value = reader.tops[0]
    if mean:
        return mean.shape[-3]
    if len(spec.transform_param.mean_value) > 1:
        return len(spec.transform_param.mean_value)
    return 1 if spec.transform_param.force_gray or not spec.image_data_param.is_color else None


def with_free_batch(graph: Graph) -> Graph:
    """Free the batch of all inputs together, or else of each input that allows it alone."""
    inputs = {name: shape for name, shape in graph.inputs.items() if shape}
    choices = [dict.fromkeys(inputs, 0)]
    # A recurrent layer's batch is its second axis.
    for batch in {node.shape[1] for node in graph.nodes if node.op in ("Lstm", "Rnn")}:
        choices.append({name: int(shape[1:2] == (batch,)) for name, shape in inputs.items()})
    freed = free_axes(graph, choices) if inputs else graph
    if freed is graph and len(inputs) > 1:
        for name in inputs:
            freed = free_axes(freed, [{name: 0}])
    return freed
