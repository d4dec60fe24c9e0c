"""What the files say about how images were prepared: `transform_param` and the mean file."""

import base64
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ir_convert.errors import located, require, warn
from ir_convert.files import mapped, raw_floats
from ir_convert.frontends.caffe.blob import Blob
from ir_convert.frontends.caffe.inputs import transformation
from ir_convert.frontends.caffe.net import Layer
from ir_convert.frontends.caffe.wire import Damaged, scan
from ir_convert.opdef import single
from ir_convert.shapes import Shape, describe

_BLOB_VALUES, _NET_LAYERS = {5, 8}, {2, 100}


def is_mean_file(path: Path) -> bool:
    """Whether a file is one BlobProto: it has values, and no layers."""
    try:
        fields = dict(scan(mapped(path)))
    except Damaged:
        return path.suffix.lower() == ".binaryproto"
    blocks = {number for number, value in fields.items() if isinstance(value, memoryview)}
    return bool(blocks & _BLOB_VALUES) and not blocks & _NET_LAYERS


def read_mean(path: Path) -> Blob:
    """A mean image, as channels x height x width."""
    with located(path):
        blob = Blob.decode(mapped(path))
        shape = blob.shape[1:] if blob.shape[:1] == (1,) and len(blob.shape) == 4 else blob.shape
        require(len(shape) == 3 and min(shape) > 0, f"{describe(blob.shape)} is not a mean image")
        require(np.isfinite(blob.values()).all(), "the mean image holds values that are not finite")
    return replace(blob, shape=shape)


def preprocessing(layers: Sequence[Layer], mean: Blob | None, image: Shape) -> dict[str, Any]:
    """The model's `preprocess` metadata, or nothing. `image` is the first input's shape."""
    transforms = (transformation(layer) for layer in layers)
    told = (x for x in transforms if x.mean_value or x.mean_file or x.HasField("scale"))
    transform = next(told, None)
    if not (transform or mean) or len(image) != 4:
        require(not mean, f"a mean image does not fit an input of {describe(image)}")
        return {}
    channels = int(image[1])
    extra: dict[str, object] = {}
    values = list(transform.mean_value if transform else ()) or [0.0]
    if mean:
        fault = f"the mean image has {mean.shape[0]} channel(s), and the input has {channels}"
        require(mean.shape[0] == channels, fault)
        pixels = mean.values().reshape(channels, -1)
        values = list(pixels.mean(axis=1, dtype=np.float64))
        data = base64.b64encode(raw_floats(pixels)).decode()
        extra["mean_image"] = {"shape": list(mean.shape), "data": data}
    elif transform and transform.mean_file:
        warn(
            f"the net expects the mean image {transform.mean_file!r} to be subtracted from its "
            "input: give that file after the weights to record it"
        )
        extra["mean"] = None
    values = values * channels if len(values) == 1 and channels <= 4 else values
    scale = single(transform.scale) if transform else 1.0
    if len(values) != channels or not np.isfinite([*values, scale]).all():
        return {}
    return {"preprocess": {"bgr": True, "mean": [*map(single, values)], "scale": scale} | extra}
