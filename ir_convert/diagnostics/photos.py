"""A user's image as the input to compare on."""

from dataclasses import replace

import numpy as np

from ir_convert.files import StrPath
from ir_convert.graph import Array, Graph
from ir_convert.vision.images import read_image
from ir_convert.vision.preprocessing import Preprocessing


def inputs_from_image(model: Graph, image: StrPath) -> dict[str, Array]:
    """The model's inputs for one image, whatever `deploy` has built into it."""
    metadata, inputs = dict(model.metadata), dict(model.inputs)
    deployed = metadata.pop("deployed", None)
    if isinstance(deployed, dict) and deployed.get("preprocess"):
        name, shape = next(iter(inputs.items()))
        return {name: read_image(image, shape[-1])[None].astype(np.float32)}
    takes_size = bool(deployed and inputs.pop("image_size", None))
    batch, sizes = Preprocessing.of(replace(model, inputs=inputs, metadata=metadata))([image])
    return {next(iter(inputs)): batch} | ({"image_size": sizes} if takes_size else {})
