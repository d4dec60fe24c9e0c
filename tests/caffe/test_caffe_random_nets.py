"""Seeded random nets: against real Caffe where it is installed, and backend against backend."""

import pytest

import ir_convert
import random_caffe
from ir_convert.backend import RuntimeMissing, find_backend
from ir_convert.comparing import TOLERANCE
from ir_convert.saving import choose_backend

pytestmark = pytest.mark.filterwarnings("ignore::ir_convert.errors.ModelWarning")


@pytest.mark.parametrize("seed", range(30))
def test_real_caffe_agrees(real_caffe, tmp_path, seed):
    gap, blob = random_caffe.disagreement(seed, tmp_path)
    assert gap < TOLERANCE, blob


@pytest.mark.parametrize("target", ["onnx", "numpy", "pytorch"])
@pytest.mark.parametrize("seed", range(8))
def test_backends_agree(tmp_path, seed, target):
    files, inputs, blobs = random_caffe.write_net(seed, tmp_path)
    model = ir_convert.load(*files, outputs=blobs)
    _, path = choose_backend(tmp_path / "exported", target)
    ir_convert.save(model, path, target)
    try:
        found = find_backend(target).open(path)(inputs)
    except RuntimeMissing as missing:
        pytest.skip(str(missing))
    for name, expected in ir_convert.Session(model, backend="plain").run(inputs).items():
        assert random_caffe.difference(found[name], expected) < TOLERANCE, name
