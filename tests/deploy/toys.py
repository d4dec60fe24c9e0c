"""Small models with random weights, and a photo, written as files."""

import numpy as np
from PIL import Image

import ir_convert
from ir_convert.schema import caffe

ANCHORS = "anchors=8,10,14,9,20,24\nnum=3\n"
TREE = (-1, -1, 0, 0, 1, 1, 2, 2, 0, 0)  # two runs share the parent 0
SIZES = (45, 97), (60, 77)  # a wider letterbox margin gives equal scores, whose order is arbitrary
VERSIONS = {"pjreddie": (0, 2, 0), "alexeyab": (0, 2, 5)}


def conv(filters, stride=1, activation="linear"):
    return (
        f"[convolutional]\nfilters={filters}\nsize=3\npad=1\nstride={stride}\n"
        f"activation={activation}\n"
    )


def yolo(extra=""):
    coarse = conv(16, 2) + f"[yolo]\nmask=1,2\nclasses=3\n{ANCHORS}{extra}"
    return coarse + "[route]\nlayers=1\n" + conv(8) + f"[yolo]\nmask=0\nclasses=3\n{ANCHORS}{extra}"


_REGION = "[region]\nanchors=1,1.5,3,2\nnum=2\nsoftmax=1\n"
HEADS = {
    "yolo": yolo(),
    "greedy": yolo("nms_kind=greedynms\nscale_x_y=1.1\n"),
    "gaussian": conv(36) + f"[Gaussian_yolo]\nclasses=3\n{ANCHORS}yolo_point=left_top\n",
    "new_coords": conv(24) + f"[yolo]\nclasses=3\n{ANCHORS}new_coords=1\nnms_kind=diounms\n",
    "region": conv(16) + _REGION + "classes=3\n",
    "reorg": "[reorg]\nstride=2\n" + conv(16) + _REGION + "classes=3\n",
    "tree": conv(30) + _REGION + "classes=10\ntree={folder}/classes.tree\n",
    "v1": "[connected]\noutput=117\nactivation=linear\n"
    "[detection]\nclasses=3\ncoords=4\nside=3\nnum=2\nsqrt=0\n",
    "classifier": conv(10) + "[avgpool]\n[softmax]\n",
    "tree_classifier": conv(10) + "[avgpool]\n[softmax]\ntree={folder}/classes.tree\n",
}


def darknet(folder, head, dialect="pjreddie", stem="toy", net=""):
    cfg, weights = folder / f"{stem}.cfg", folder / f"{stem}.weights"
    (folder / "classes.tree").write_text("".join(f"n{i} {up}\n" for i, up in enumerate(TREE)))
    body = conv(8, 2, "leaky") + conv(8, 2, "leaky") + HEADS[head].format(folder=folder)
    cfg.write_text(f"[net]\nbatch=1\nchannels=3\nheight=32\nwidth=48\n{net}{body}")
    count = sum(p.data.size for p in ir_convert.load(cfg, dialect=dialect).parameters.values())
    spread = 0.1 if head == "v1" else 0.35 if "tree" in head else 0.22
    numbers = np.random.default_rng(1).normal(0, spread, count).astype("<f4")
    weights.write_bytes(np.array([*VERSIONS[dialect], 0, 0], "<i4").tobytes() + numbers.tobytes())
    return cfg, weights


def _caffe_head(name, outputs):
    return f"""
    layer {{ name: "{name}" type: "Convolution" bottom: "pool" top: "{name}"
             convolution_param {{ num_output: {outputs} kernel_size: 1 bias_term: false }} }}
    layer {{ name: "{name}_p" type: "Permute" bottom: "{name}" top: "{name}_p"
             permute_param {{ order: 0 order: 2 order: 3 order: 1 }} }}
    layer {{ name: "{name}_f" type: "Flatten" bottom: "{name}_p" top: "{name}_f" }}"""


SSD = f"""
    input: "data" input_shape {{ dim: 1 dim: 3 dim: 300 dim: 300 }}
    layer {{ name: "pool" type: "Pooling" bottom: "data" top: "pool"
             pooling_param {{ pool: AVE kernel_size: 50 stride: 50 }} }}
    {_caffe_head("loc", 4)} {_caffe_head("conf", 2)}
    layer {{ name: "score" type: "Sigmoid" bottom: "conf_f" top: "score" }}
    layer {{ name: "priors" type: "PriorBox" bottom: "pool" bottom: "data" top: "priors"
             prior_box_param {{ min_size: 120 clip: false
                                variance: 0.1 variance: 0.1 variance: 0.2 variance: 0.2 }} }}
    layer {{ name: "detection_out" type: "DetectionOutput" top: "detection_out"
             bottom: "loc_f" bottom: "score" bottom: "priors"
             detection_output_param {{ num_classes: 2 code_type: CENTER_SIZE keep_top_k: 20
                 share_location: true background_label_id: 0
                 confidence_threshold: 0.01 nms_param {{ nms_threshold: 0.3 top_k: 30 }} }} }}
"""


def ssd(folder, structure="ssd.prototxt", weights="ssd.caffemodel"):
    net, random = caffe.NetParameter(), np.random.default_rng(3)
    for name, outputs in {"loc": 4, "conf": 2}.items():
        blob = net.layer.add(name=name, type="Convolution").blobs.add()
        blob.shape.dim.extend([outputs, 3, 1, 1])
        blob.data.extend(random.normal(0, 0.01, outputs * 3))
    (folder / structure).write_text(SSD)
    (folder / weights).write_bytes(net.SerializeToString())
    return folder / structure, folder / weights


def photo(height=45, width=97, seed=0):
    """Blotches of colour, as uint8 RGB."""
    coarse = np.random.default_rng(seed).integers(0, 256, (7, 9, 3), np.uint8)
    return np.array(Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC))


def assert_same_rows(found, expected, tolerance=1e-4):
    """The same rows, in any order."""
    found, expected = np.asarray(found, float), np.asarray(expected, float)
    assert len(expected) > 1
    assert found.shape == expected.shape
    gaps = (np.abs(found[:, None] - expected) / np.maximum(np.abs(expected), 1)).max(axis=2)
    assert max(gaps.min(axis=0).max(), gaps.min(axis=1).max()) <= tolerance
