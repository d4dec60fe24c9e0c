"""The options of [yolo] and [region] on a head whose input is the weight, so its delta shows."""

import numpy as np
import pytest

from ir_convert import GraphBuilder, ModelError, ModelWarning, Trainer
from ir_convert.training.losses.boxes import Pair

IMAGE = np.zeros((1, 1, 8, 8))
BOX = [0.25, 0.25, 0.5, 0.5]  # just what a slot of zeros in the first cell predicts, at anchor 4x4


def step(truth, backend="plain", anchors=((4, 4),), logits=0, **options):
    """The loss, and the first cell's deltas as (anchor, entry)."""
    net = GraphBuilder()
    net.input("image", IMAGE.shape)
    weight = net.parameter("w", np.full((1, 7 * len(anchors), 2, 2), logits))
    trainer = Trainer(net.build(net.yolo(weight, anchors, classes=2, **options)), backend)
    loss = trainer.step(IMAGE, [truth])
    return loss, -trainer.gradients["w"][0, :, 0, 0].reshape(-1, 7)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0.5, -0.5, 0.5]),
        ({"obj_normalizer": 0.4, "cls_normalizer": 9}, [0.2, -0.5, 0.5]),
        ({"label_smooth_eps": 0.2}, [0.5, -0.4, 0.4]),
        ({"focal_loss": 1}, [0.5, -0.14914, 0.14914]),
        ({"counters_per_class": "30,10", "cls_normalizer": 0.5}, [1.5, -0.5, 0.75]),
        ({"counters_per_class": "30,10", "max_delta": 2}, [1, -0.5, 1]),
        ({"delta_normalizer": 3}, [1.5, -1.5, 1.5]),
    ],
)
def test_objectness_and_class_deltas(options, expected, backend):
    _, deltas = step([[*BOX, 1]], backend, **options)
    assert deltas[0] == pytest.approx([0, 0, 0, 0, *expected], abs=1e-5)


def test_two_truths_in_one_slot_keep_both_classes_and_share_the_box_delta(backend):
    truth = [[0.3, 0.25, 0.5, 0.5, 0], [0.35, 0.25, 0.5, 0.5, 1]]
    summed, averaged = (step(truth, backend, iou_thresh=x)[1][0] for x in (1, 0.9))
    assert summed == pytest.approx([0.75 * 1.75 * (0.1 + 0.2), 0, 0, 0, 0.5, 0.5, 0.5])
    assert averaged[0] == pytest.approx(summed[0] / 2)


def test_a_good_box_is_ignored_only_if_a_class_is_confident(backend):
    options = {"anchors": [(4, 4), (4.1, 4)], "ignore_thresh": 0.001}
    assert step([[*BOX, 1]], backend, **options)[1][1, 4] == 0
    assert step([[*BOX, 1]], backend, logits=-1.2, **options)[1][1, 4] < 0


@pytest.mark.parametrize("truth", [[], np.zeros((3, 5)), [[0] * 5, [*BOX, 1]]])
@pytest.mark.parametrize("iou_loss", ["mse", "ciou"])
def test_an_image_may_have_no_boxes(truth, iou_loss, backend):
    loss, deltas = step(truth, backend, iou_loss=iou_loss, iou_thresh=0.2)
    assert loss == 4 * 0.25 and deltas[0].tolist() == [0, 0, 0, 0, -0.5, 0, 0]


@pytest.mark.parametrize("kind", ["iou", "giou"])
def test_iou_deltas_are_derivatives_with_the_sizes_doubled(kind):
    box, truth = np.random.default_rng(0).uniform(0.4, 0.7, (2, 50, 4))
    steps = np.eye(4)[:, None] * 1e-7
    ahead, behind = (Pair(box + x, truth).similarity(kind) for x in (steps, -steps))
    expected = ((ahead - behind) / 2e-7).T * [1, 1, 2, 2]
    np.testing.assert_allclose(Pair(box, truth).delta(kind), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([1.2, 0.5, 0.1, 0.1, 0], "box 1 of image 0 .* outside"),
        ([0.5, 0.5, 0, 0.1, 0], "no area"),
        ([*BOX, 2], "none of the 2 classes"),
        ([*BOX, 0.5], "none of the 2 classes"),
    ],
)
def test_a_bad_box_is_named(row, message):
    with pytest.raises(ModelError, match=message):
        step([[*BOX, 0], row])


def test_a_centre_on_the_far_edge_falls_in_the_last_cell():
    assert np.isfinite(step([[1, 1, 0.5, 0.5, 0]])[0])


HEAD = "[net] channels=1 height=4 width=4 [convolutional] filters=7 activation=linear "


@pytest.mark.parametrize("dialect", ["pjreddie", "alexeyab"])
@pytest.mark.parametrize("options", ["softmax=1 bias_match=1", "rescore=1"])
def test_region_learns_a_box(options, dialect, backend, load_cfg):
    model = load_cfg(f"{HEAD} [region] classes=2 anchors=1,1 object_scale=5 {options}", dialect)
    image = np.zeros((1, 1, 4, 4))
    image[..., 1, 2] = 3
    trainer = Trainer(model, backend, learning_rate=0.02, momentum=0.5, seen=12800)
    losses = trainer.fit([(image, [[[0.6, 0.3, 0.4, 0.2, 1]]]), (image * 0, [[]])] * 40)
    assert losses[-2] < losses[0] / 10


def test_options_of_the_other_fork_are_reported(load_cfg):
    with pytest.warns(ModelWarning, match="ignores iou_loss"):
        Trainer(load_cfg(f"{HEAD} [yolo] classes=2 iou_loss=ciou", "pjreddie"), "plain")


@pytest.mark.parametrize("words", ["[yolo] truth_thresh=0.9", "[region] classfix=1"])
def test_unimplemented_options_are_refused(words, load_cfg):
    with pytest.raises(ModelError, match=words.split()[1]):
        Trainer(load_cfg(f"{HEAD} {words} classes=2"), "plain")
