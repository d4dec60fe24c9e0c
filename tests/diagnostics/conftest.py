"""Small Caffe and darknet models, written here byte by byte."""

import struct

import numpy as np
import pytest

from ir_convert import load
from ir_convert.schema import caffe as schema

CONVOLUTION = "[convolutional]\nbatch_normalize=1\nfilters=4\nsize=3\npad=1\nactivation=leaky\n"
CFG = (
    "[net]\nbatch=64\nsubdivisions=2\nchannels=3\nheight=12\nwidth=16\n"
    + CONVOLUTION * 3
    + "[shortcut]\nfrom=-3\nactivation=linear\n[maxpool]\nsize=2\nstride=2\n"
    + CONVOLUTION
    + "[avgpool]\n[connected]\noutput=5\nactivation=linear\n[softmax]\n"
)
PROTOTXT = """
input: "data" input_shape { dim: 10 dim: 3 dim: 12 dim: 16 }
layer { name: "conv1" type: "Convolution" bottom: "data" top: "a"
        convolution_param { num_output: 4 kernel_size: 3 } }
layer { name: "norm1" type: "BatchNorm" bottom: "a" top: "a" }
layer { name: "scale1" type: "Scale" bottom: "a" top: "a" scale_param { bias_term: true } }
layer { name: "relu1" type: "ReLU" bottom: "a" top: "a" }
layer { name: "conv2" type: "Convolution" bottom: "a" top: "b"
        convolution_param { num_output: 6 kernel_size: 3 stride: 2 } }
layer { name: "relu2" type: "ReLU" bottom: "b" top: "b" }
layer { name: "fc" type: "InnerProduct" bottom: "b" top: "c" inner_product_param { num_output: 5 } }
layer { name: "prob" type: "Softmax" bottom: "c" top: "prob" }
"""
BLOBS = {
    "conv1": [(4, 3, 3, 3), (4,)],
    "norm1": [(4,), (4,), (1,)],
    "scale1": [(4,), (4,)],
    "conv2": [(6, 4, 3, 3), (6,)],
    "fc": [(5, 144), (5,)],
}


@pytest.fixture
def darknet_files(tmp_path):
    """A classifier in pjreddie's dialect."""
    cfg, weights = tmp_path / "net.cfg", tmp_path / "net.weights"
    cfg.write_text(CFG)
    random, parts = np.random.default_rng(0), []
    for channels in (3, 4, 4, 4):
        parts += [random.uniform(0.5, 1, 16), random.normal(0, 0.3, 4 * channels * 9)]
    numbers = np.concatenate([*parts, random.normal(0, 0.3, 25)]).astype("<f4")
    weights.write_bytes(struct.pack("<3iq", 0, 2, 0, 0) + numbers.tobytes())
    return cfg, weights


@pytest.fixture
def caffe_files(tmp_path):
    prototxt, caffemodel = tmp_path / "net.prototxt", tmp_path / "net.caffemodel"
    prototxt.write_text(PROTOTXT)
    net, random = schema.NetParameter(), np.random.default_rng(0)
    for name, shapes in BLOBS.items():
        layer = net.layer.add(name=name)
        for shape in shapes:
            low, high = (0.5, 1) if name in ("norm1", "scale1") else (-0.3, 0.3)
            blob = layer.blobs.add(data=random.uniform(low, high, shape).ravel())
            blob.shape.dim.extend(shape)
    caffemodel.write_bytes(net.SerializeToString())
    return prototxt, caffemodel


@pytest.fixture
def darknet_model(darknet_files):
    return load(*darknet_files)


@pytest.fixture
def caffe_model(caffe_files):
    return load(*caffe_files)
