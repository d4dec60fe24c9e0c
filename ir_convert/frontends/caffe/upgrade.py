"""Respell the V0 and V1 generations of layer as the current one."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest

from ir_convert.frontends.caffe.fields import Field, Word
from ir_convert.schema import caffe

# Types whose current name is not just the old one in CamelCase.
_RENAMED = {
    "absval": "AbsVal",
    "argmax": "ArgMax",
    "bnll": "BNLL",
    "conv": "Convolution",
    "hdf5_data": "HDF5Data",
    "hdf5_output": "HDF5Output",
    "images": "ImageData",
    "innerproduct": "InnerProduct",
    "lrn": "LRN",
    "mvn": "MVN",
    "pool": "Pooling",
    "relu": "ReLU",
    "softmax_loss": "SoftmaxWithLoss",
    "tanh": "TanH",
}
_V1_TYPES = {str(number): name for name, number in caffe.V1LayerParameter.LayerType.items()}
_V1_PARAM_FIELDS = {
    "param": "name",
    "blob_share_mode": "share_mode",
    "blobs_lr": "lr_mult",
    "weight_decay": "decay_mult",
}
_V0_BLOCKS = {
    "concat": "concat_param",
    "conv": "convolution_param",
    "data": "data_param",
    "dropout": "dropout_param",
    "hdf5_data": "hdf5_data_param",
    "images": "image_data_param",
    "infogain_loss": "infogain_loss_param",
    "innerproduct": "inner_product_param",
    "lrn": "lrn_param",
    "pool": "pooling_param",
    "window_data": "window_data_param",
}
_V0_RENAMED = {
    "batchsize": "batch_size",
    "biasterm": "bias_term",
    "cropsize": "crop_size",
    "kernelsize": "kernel_size",
    "meanfile": "mean_file",
    "shuffle_images": "shuffle",
}
_V0_UNMOVED = {"name", "type", "blobs", "blobs_lr", "weight_decay", "hdf5_output_param"}


def upgraded(layers: list[Field]) -> Iterator[list[Field] | None]:
    """The fields of each old layer. A V0 padding layer folds into its readers, and gives None."""
    paddings: dict[str, list[Field]] = {}
    for layer in layers:
        fields = layer.children
        if settings := [x for inner in _named(fields, "layer") for x in inner.children]:
            fields = [field for field in fields if field.name != "layer"]
            if _text(settings, "type") == "padding":
                source = [*_named(fields, "bottom"), *_named(settings, "pad")]
                paddings[_text(fields, "top")] = source
                yield None
                continue
            padding = paddings.get(_text(fields, "bottom"))
            if padding and _text(settings, "type") in ("conv", "pool"):
                fields = [x for x in fields if x.name != "bottom"] + _named(padding, "bottom")
                settings = [x for x in settings if x.name != "pad"] + _named(padding, "pad")
            fields += _from_v0(settings)
        for top in _named(fields, "top"):
            paddings.pop(str(top.value), None)
        yield _from_v1(fields)


def _named(fields: list[Field], name: str) -> list[Field]:
    return [field for field in fields if field.name == name]


def _text(fields: list[Field], name: str) -> str:
    return next((str(field.value) for field in _named(fields, name)), "")


def _from_v0(settings: list[Field]) -> list[Field]:
    """V0's flat settings, sorted into blocks. Caffe drops those that the type has no use for."""
    own = _V0_BLOCKS.get(_text(settings, "type"))
    fields: list[Field] = []
    blocks: dict[str, list[Field]] = {}
    for field in settings:
        if field.name in _V0_UNMOVED or not hasattr(caffe.V0LayerParameter(), field.name):
            fields.append(field)
            continue
        name = _V0_RENAMED.get(field.name, field.name.removeprefix("det_"))
        for block in filter(None, ("transform_param", own)):
            if hasattr(getattr(caffe.LayerParameter(), block), name):
                blocks.setdefault(block, []).append(replace(field, name=name))
                break
    return fields + [Field(name, block, block[0].line) for name, block in blocks.items()]


def _from_v1(old: list[Field]) -> list[Field]:
    fields = []
    for field in old:
        if field.name == "type":
            is_text = isinstance(field.value, str) and not isinstance(field.value, Word)
            fields.append(replace(field, value=_current_type(str(field.value), is_text)))
        elif field.name not in _V1_PARAM_FIELDS:
            fields.append(field)
    columns = (
        [replace(field, name=new) for field in _named(old, name)]
        for name, new in _V1_PARAM_FIELDS.items()
    )
    return fields + [Field("param", list(filter(None, row))) for row in zip_longest(*columns)]


def _current_type(old: str, is_text: bool) -> str:
    if is_text and not old.islower():
        return old
    name = _V1_TYPES.get(old, old).lower()
    return _RENAMED.get(name, "".join(word.capitalize() for word in name.split("_")))
