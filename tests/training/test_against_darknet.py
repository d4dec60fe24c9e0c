"""Whole trajectories against pjreddie's library, where it is installed."""

import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import ir_convert

LIBRARY = Path("/usr/lib/darknet/libdarknet.so")
pytestmark = pytest.mark.skipif(not LIBRARY.exists(), reason="libdarknet is not installed")

NET = "[net] batch=6 subdivisions=2 channels=2 height=8 width=10 learning_rate=0.02 decay=0.05 "
CONV = "[convolutional] filters=4 size=3 pad=1 "
NORMED = f"{CONV} batch_normalize=1 activation=leaky "
END = " [connected] output=3 activation=linear [softmax]"
YOLO = "[convolutional] filters=16 size=3 pad=1 activation=linear [yolo] classes=3 num=3 "
ANCHORS = "anchors=2,2,4,3,5,7 ignore_thresh=0.3"
ACTIVATIONS = "elu hardtan lhtan loggy logistic plse ramp relie relu stair tanh"
CASES = {
    "batch norm": f"policy=poly max_batches=9 burn_in=2 {NORMED} [maxpool] size=3 stride=2 {END}",
    "activations": " ".join(
        f"{CONV} activation={name} [shortcut] from=0" if index else f"{CONV} activation={name}"
        for index, name in enumerate(ACTIVATIONS.split())
    )
    + " [avgpool]"
    + END,
    "cost after softmax": f"policy=sigmoid gamma=1 step=1 {NORMED} {END} [cost] type=sse scale=.5",
    "normalization": f"{CONV} activation=relu [normalization] size=3 alpha=.05 {END}",
    "local": f"policy=exp gamma=.8 {NORMED} [local] filters=2 size=1 activation=tanh {END}",
    "logistic": f"{NORMED} [connected] output=3 activation=linear learning_rate=.5 [logistic]",
    "stopbackward": f"policy=steps steps=2,3 scales=.5,4 {NORMED} stopbackward=1 {NORMED} {END}",
    "detection": f"{NORMED} [connected] output=52 activation=linear learning_rate=.05 [detection] "
    "side=2 num=2 classes=3 coords=4 softmax=1 sqrt=1 rescore=1 coord_scale=2 noobject_scale=.5",
    "yolo": f"{NORMED} stride=2 {YOLO} mask=1,2 {ANCHORS} [route] layers=0 [maxpool] size=2 "
    f"stride=2 {YOLO} mask=0,1 {ANCHORS}",
}


def boxes(random):
    """So many that several fall to one slot, in darknet's 90 rows."""
    truth = random.uniform(0.1, 0.8, (8, 3, 90, 5))
    truth[..., 4] = random.integers(3, size=(8, 3, 90))
    return truth * (np.arange(90) < random.integers(13, size=(8, 3, 1)))[..., None]


def by_cell(truth):
    """Boxes in the form that darknet's loader gives [detection]."""
    grid = np.zeros((8, 3, 2, 2, 8), "f4")
    for step, image, row in np.argwhere(truth[..., 0])[::-1]:
        x, y, w, h, label = truth[step, image, row]
        cell = [1, *np.eye(3)[int(label)], x * 2 % 1, y * 2 % 1, w, h]
        grid[step, image, int(y * 2), int(x * 2)] = cell
    return grid


@pytest.mark.parametrize("case", CASES)
def test_weights_and_losses_follow_darknets(case, backend, load_cfg, tmp_path):
    words, random = NET + CASES[case], np.random.default_rng(0)
    model = load_cfg(words.replace("=0.02", "=0.002") if case == "yolo" else words, "pjreddie")
    seen = 3 * (case == "batch norm")  # half way through a batch
    darknet = {**model.metadata["darknet"], "seen": seen}
    model = replace(model, metadata={"darknet": darknet})
    x = random.normal(size=(8, 3, 2, 8, 10)).astype("f4")
    truth = np.float32(
        boxes(random)
        if case in ("detection", "yolo")
        else np.eye(3)[random.integers(3, size=(8, 3))]
    )
    ir_convert.save(model, tmp_path / "start.cfg")
    np.savez(tmp_path / "data.npz", x=x, truth=by_cell(truth) if case == "detection" else truth)
    files = [tmp_path / name for name in ("start.cfg", "start.weights", "data.npz", "end.weights")]
    script = Path(__file__).with_name("libdarknet_train.py")
    printed = subprocess.run(
        [sys.executable, script, LIBRARY, *files], capture_output=True, text=True, check=True
    ).stdout
    wanted = ir_convert.load(files[0], files[3], dialect="pjreddie")

    trainer = ir_convert.Trainer(model, backend)
    losses = trainer.fit(list(zip(x, truth, strict=True)))

    assert losses == pytest.approx(json.loads(re.search("losses (.*)", printed)[1]), rel=1e-3)
    assert trainer.seen == wanted.metadata["darknet"]["seen"]
    for name, parameter in trainer.model.parameters.items():
        change = abs(wanted.parameters[name].data - model.parameters[name].data).max()
        assert abs(parameter.data - wanted.parameters[name].data).max() <= 2e-3 * change + 1e-7, (
            name
        )
