import colorsys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import ir_convert
from ir_convert import ModelError
from ir_convert.errors import ModelWarning
from ir_convert.training.data.batches import Batches
from ir_convert.training.data.dataset import open_dataset
from ir_convert.training.data.layout import Layout
from ir_convert.training.data.pixels import distort, warp
from ir_convert.training.data.recipe import read_recipe
from ir_convert.training.settings import settings_for
from ir_convert.vision.images import read_image

PLAIN = "flip=0 min_crop=16 max_crop=16"


def batches(data, cfg, dialect="alexeyab", **settings):
    model = ir_convert.load(cfg, dialect=dialect)
    dataset = open_dataset(Layout.read(data), "train", model, cache_bytes=1 << 24)
    return Batches(dataset, read_recipe(model), settings_for(model, settings))


@pytest.fixture
def blocks():
    """Black images, each with one block that is bright in the channel of its class."""
    random = np.random.default_rng(0)
    Path("blocks").mkdir()
    for number in range(9):
        (height, width), category = [(90, 120), (120, 80)][number % 2], number % 3
        (top, left), (h, w) = random.integers(5, 30, 2), random.integers(30, 45, 2)
        pixels = np.zeros((height, width, 3), np.uint8)
        pixels[top : top + h, left : left + w, category] = 255
        Image.fromarray(pixels).save(f"blocks/{number}.png")
        box = (left + w / 2) / width, (top + h / 2) / height, w / width, h / height
        Path(f"blocks/{number}.txt").write_text(" ".join(map(str, (category, *box))))
    return Path("blocks")


@pytest.mark.parametrize("to_source", [(1.3, 0, -4.1, 0, 0.7, -2), (-0.9, 0.3, 30, 0.2, 0.8, -3.3)])
def test_warping_agrees_with_pillow(to_source):
    pixels = np.random.default_rng(0).integers(0, 256, (25, 31, 3), np.uint8)
    canvas, fill = np.full((3, 40, 36), -1, np.float32), (0.25, 0.5, 0.75)
    warp(pixels, canvas, (2, 3, 36, 39), tuple(map(float, to_source)), fill)
    for plane, source, colour in zip(canvas, pixels.transpose(2, 0, 1), fill, strict=True):
        expected = Image.fromarray(source / np.float32(255)).transform(
            (36, 40), Image.AFFINE, to_source, Image.BILINEAR, fillcolor=float(colour)
        )
        np.testing.assert_allclose(plane[3:39, 2:], np.asarray(expected)[3:39, 2:], atol=1e-5)
    assert (canvas == -1).sum() == 3 * (40 * 36 - 36 * 34)


@pytest.mark.parametrize("change", [(0.1, 1.5, 0.7), (-0.4, 0.6, 1.5), (0.0, 1.0, 1.0)])
def test_colour_changes_agree_with_colorsys(change):
    canvas = np.random.default_rng(0).integers(0, 6, (3, 9, 30)).astype(np.float32) / 5
    hsv = np.array([colorsys.rgb_to_hsv(*x) for x in canvas.reshape(3, -1).T.tolist()])
    moved = [((h + change[0]) % 1, s * change[1], v * change[2]) for h, s, v in hsv]
    expected = np.clip([colorsys.hsv_to_rgb(*x) for x in moved], 0, 1)
    distort(canvas, (0, 0, 30, 9), *change)
    np.testing.assert_allclose(canvas.reshape(3, -1).T, expected, atol=1e-5)


@pytest.mark.parametrize("dialect", ["pjreddie", "alexeyab"])
@pytest.mark.parametrize(
    ("net", "head"),
    [
        ("", "jitter=.3"),
        ("", "jitter=.1 resize=1.5"),
        ("letter_box=1", "jitter=.2"),
        ("mosaic=1", "jitter=.3"),
        ("mosaic=1 letter_box=1", "jitter=.1 resize=1.5"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*ignores letter_box")
def test_boxes_stay_on_their_objects(net, head, dialect, blocks, cfg):
    images, truths = batches(blocks, cfg(f"width=96 height=64 {net}", head), dialect, batch=40)(0)
    columns, rows = (np.arange(96) + 0.5) / 96, (np.arange(64)[:, None] + 0.5) / 64
    assert (truths[:, 0, 0] > 0).mean() > 0.8
    for image, truth in zip(images, truths, strict=True):
        near = np.zeros(image.shape, bool)
        for x, y, w, h, category in truth[truth[:, 0] > 0]:
            across, down = (abs(columns - x) - w / 2) * 96, (abs(rows - y) - h / 2) * 64
            assert (image[int(category)][np.maximum(across, down) < -1] > 0.9).all()
            near[int(category)] |= np.maximum(across, down) < 0.5
        unlabelled = (image > 0.9) & ~near  # at most a sliver, too thin to keep its box
        assert not (unlabelled[:, 1:, 1:] & unlabelled[:, :-1, :-1]).any()


@pytest.mark.parametrize(("mix", "most"), [("mosaic=1", 4), ("mixup=1", 2)])
def test_half_of_a_detectors_samples_are_mixed(mix, most, blocks, cfg):
    _, truths = batches(blocks, cfg(mix, "jitter=0"), batch=300)(0)
    counts = (truths[:, :, 0] > 0).sum(axis=1)
    assert counts.max() == most
    assert 0.2 < (counts > 1).mean() < 0.6


def test_spare_boxes_are_dropped_at_random(blocks, cfg):
    for file in blocks.glob("*.txt"):
        file.write_text("0 .3 .3 .2 .2\n1 .6 .6 .2 .2\n2 .5 .5 .2 .2\n")
    _, truths = batches(blocks, cfg(head="max=1"), batch=30)(0)
    assert truths.shape == (30, 1, 5)
    assert set(truths[:, 0, 4]) == {0, 1, 2}


def test_without_augmentation_an_epoch_is_every_image_as_it_is(colours, cfg):
    paths = sorted(colours.glob("train/*/*.png"))
    originals = np.stack([read_image(x).transpose(2, 0, 1)[:, :, 2:22] / 255 for x in paths])
    for path in paths:
        Image.open(path).crop((2, 0, 22, 20)).save(path)
    source = batches(colours, cfg("flip=0 width=20 height=20 max_crop=20"), batch=5)
    orders = []
    for epoch in range(2):
        parts = [source(3 * epoch + n) for n in range(3)]
        images, truths = map(np.concatenate, zip(*parts, strict=True))
        orders.append([abs(originals - x).sum(axis=(1, 2, 3)).argmin() for x in images])
        assert sorted(orders[-1]) == list(range(15))
        np.testing.assert_allclose(images, originals[orders[-1]], atol=1e-6)
        np.testing.assert_array_equal(truths, np.eye(3)[np.array(orders[-1]) // 5])
    assert orders[0] != orders[1]


@pytest.mark.parametrize("mix", ["mixup=1", "cutmix=1", "mosaic=1", "cutmix=1 mosaic=1"])
def test_a_mixed_truth_is_each_classs_share_of_the_image(mix, colours, cfg):
    images, truths = batches(colours, cfg(f"{PLAIN} {mix}"), batch=60)(0)
    shares = (images.mean(axis=(2, 3))[:, ::-1] * 255 - 30) / 190
    np.testing.assert_allclose(truths, shares, atol=0.02)
    assert 0.15 < (truths.max(axis=1) < 0.99).mean() < 0.65


def test_label_smoothing(colours, cfg):
    _, truths = batches(colours, cfg("label_smooth_eps=0.1"))(0)
    np.testing.assert_allclose(np.sort(truths), [[0.05, 0.05, 0.9]] * 8, rtol=1e-6)


@pytest.mark.parametrize(
    "key",
    [
        *("flip=1", "hue=.1", "saturation=1.5", "exposure=1.5", "blur=1"),
        *("angle=7", "aspect=.75", "max_crop=32", "min_ratio=.5"),
    ],
)
def test_each_of_a_classifiers_keys_has_an_effect(key, colours, cfg):
    plain = batches(colours, cfg(PLAIN), batch=1)
    changed = batches(colours, cfg(f"{key} {PLAIN}"), batch=1)
    assert any(abs(changed(n)[0] - plain(n)[0]).max() > 0.02 for n in range(20))


def test_a_classifier_is_zoomed_only_if_its_cfg_speaks_of_cropping(cfg):
    recipes = (read_recipe(ir_convert.load(cfg(keys))) for keys in ("", "min_crop=16"))
    assert [recipe.max_ratio for recipe in recipes] == [1, 2]


def test_blur_and_noise_degrade_a_detectors_images(blocks, cfg):
    def roughness(net):
        images, _ = batches(blocks, cfg(f"width=128 height=128 flip=0 {net}", "jitter=0"))(0)
        return (np.diff(images) ** 2).sum()

    assert roughness("blur=9") < 0.9 * roughness("") < 0.5 * roughness("gaussian_noise=30")


def test_a_batch_depends_on_nothing_but_the_seed_and_its_position(blocks, cfg):
    file = cfg("mosaic=1 hue=.1 blur=1 gaussian_noise=9", "random=1")
    one, other = batches(blocks, file), batches(blocks, file)
    for position in (0, 5, 1):
        other(position)
    for mine, theirs in zip(one(3), other(3), strict=True):
        np.testing.assert_array_equal(mine, theirs)
    assert not np.array_equal(one(3)[0], batches(blocks, file, seed=1)(3)[0])


@pytest.mark.parametrize("dialect", ["pjreddie", "alexeyab"])
def test_random_sizes_change_every_ten_batches_and_end_on_the_largest(dialect, cfg):
    model = ir_convert.load(cfg("width=416 height=416", "random=1"), dialect=dialect)
    sides = np.array([read_recipe(model).size_at(n, 5000, 0)[0] for n in range(0, 5000, 5)])
    assert set(sides) == set(range(320, 609, 32))
    assert (sides[::2] == sides[1::2]).all()
    assert (sides[-18:] == 608).all()


@pytest.mark.parametrize(
    ("net", "head", "key"),
    [("saturation=0", None, "saturation"), ("mixup=7", None, "mixup"), ("", "jitter=3", "jitter")],
)
def test_a_value_that_makes_no_sense_is_refused_by_name(net, head, key, cfg):
    with pytest.raises(ModelError, match=f"{key}=.* must be from"):
        read_recipe(ir_convert.load(cfg(net, head)))


def test_a_key_that_darknet_passes_over_is_pointed_out(cfg):
    with pytest.warns(ModelWarning, match="angle=7 does nothing for a detector"):
        read_recipe(ir_convert.load(cfg("angle=7", "")))
