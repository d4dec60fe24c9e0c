import numpy as np
import pytest
from google.protobuf import text_format

import ir_convert
from ir_convert.backend import RuntimeMissing
from ir_convert.originals import caffe as original
from ir_convert.schema import caffe


class Files:
    """Writes the files of small Caffe models into one folder."""

    def __init__(self, folder):
        self.folder = folder

    def prototxt(self, text, name="net.prototxt"):
        path = self.folder / name
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    def caffemodel(self, blobs, structure="", name="net.caffemodel"):
        """`blobs` maps a layer's name to its arrays, or to shapes for seeded ones."""
        net, random = text_format.Parse(structure, caffe.NetParameter()), np.random.default_rng(0)
        for layer_name, arrays in blobs.items():
            layer = next((x for x in net.layer if x.name == layer_name), None)
            layer = layer or net.layer.add(name=layer_name)
            for array in arrays:
                array = random.uniform(-1, 1, array) if isinstance(array, tuple) else array
                layer.blobs.add(shape={"dim": np.shape(array)}, data=np.ravel(array).tolist())
        return self.prototxt(net.SerializeToString(), name)

    def load(self, text, blobs=None, **options):
        weights = [self.caffemodel(blobs)] if blobs else []
        return ir_convert.load(self.prototxt(text), *weights, **options)

    def run(self, layers, blobs=None, options=None, **inputs):
        """The outputs of these layers, for inputs that are declared as they are given."""
        declared = "".join(
            f'input: "{name}" input_shape {{ dim: {list(np.shape(x))} }}\n'
            for name, x in inputs.items()
        )
        model = self.load(declared + layers, blobs, **options or {})
        return ir_convert.Session(model, backend="plain").run({x: inputs[x] for x in model.inputs})


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path)


@pytest.fixture
def noise():
    random = np.random.default_rng(1)
    return lambda *shape: random.uniform(-1, 1, shape).astype(np.float32)


@pytest.fixture
def real_caffe():
    try:
        original.version()
    except RuntimeMissing as missing:
        pytest.skip(str(missing))
    return original
