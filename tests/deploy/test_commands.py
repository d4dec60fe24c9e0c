"""`irconv detect` and `irconv classify`, and the images and settings that they take."""

import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, ImageOps

import ir_convert
from deploy import toys
from ir_convert import ModelError
from ir_convert.vision.heads import Selection
from ir_convert.vision.images import read_image, write_image
from ir_convert.vision.labels import find_labels, read_labels
from ir_convert.vision.preprocessing import Preprocessing
from ir_convert.vision.resizing import Resizing


@pytest.fixture
def files(tmp_path):
    return toys.darknet(tmp_path, "yolo", "alexeyab")


@pytest.fixture
def photo(tmp_path):
    Image.fromarray(toys.photo()).save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


def test_json_has_the_apis_boxes_best_first(irconv, files, photo):
    (photo.parent / "pets.names").write_bytes("\ufeffcat \r\ndog\r\n猫\r\n\r\n".encode())
    (photo.parent / "other.names").write_text("one\ntwo\n")
    result = irconv("detect", *files, "--image", photo, "--json")
    boxes = json.loads(result.stdout)["boxes"]
    expected = ir_convert.Detector(ir_convert.load(*files))(photo)
    assert "pets.names" in result.stderr
    assert [box["label"] for box in boxes] == [["cat", "dog", "猫"][b.class_id] for b in expected]
    assert [box["score"] for box in boxes] == sorted((box["score"] for box in boxes), reverse=True)
    found = [[box[key] for key in "xywh"] for box in boxes]
    toys.assert_same_rows(found, [box[3:] for box in expected])


def test_the_ir_detects_like_its_source(irconv, tmp_path, photo):
    files = toys.darknet(tmp_path, "greedy", "alexeyab", net="letter_box=1\n")
    irconv("to-ir", *files, "-o", tmp_path / "ir")
    source, ir = (irconv("detect", *x, "-i", photo).stdout for x in (files, [tmp_path / "ir.pb"]))
    assert source == ir
    assert len(ir.splitlines()) > 3


def test_detect_loads_neither_numba_nor_onnx(files, photo):
    script = (
        "import sys; from ir_convert.cli import main; main(standalone_mode=False); "
        "sys.exit(' '.join({'numba', 'onnx', 'onnxruntime', 'torch'} & set(sys.modules)) or 0)"
    )
    command = [sys.executable, "-c", script, "detect", *files, "-i", photo]
    assert subprocess.run(command, capture_output=True, text=True, check=False).stderr == ""


def test_a_folder_goes_on_past_a_bad_image(irconv, files, photo, tmp_path):
    folder = tmp_path / "photos"
    folder.mkdir()
    for name in "a.jpg", "a.png", "c.BMP":
        Image.open(photo).save(folder / name)
    (folder / "b.png").write_bytes(photo.read_bytes()[:200])
    (folder / "notes.txt").write_text("not an image")
    result = irconv("detect", *files, "-i", folder, "--json", "--draw", tmp_path / "out")
    assert (result.exit_code, len(result.stdout.splitlines())) == (1, 3)
    assert "b.png" in result.stderr
    pictures = sorted((tmp_path / "out").iterdir())
    assert len(pictures) == 3
    assert all((read_image(picture) != toys.photo()).any() for picture in pictures)


def test_a_box_is_drawn_where_it_lies():
    box = ir_convert.Box(0, "a\nb", 0.9, 0.5, 0.7, 0.5, 0.2)
    picture = ir_convert.draw_boxes(np.zeros((100, 200, 3), np.uint8), [box])
    drawn = np.asarray(picture).any(axis=2)
    assert np.flatnonzero(drawn[70]).tolist() == [50, 150]
    assert np.flatnonzero(drawn[:, 140]).tolist() == [60, 80]


@pytest.mark.parametrize("target", ["photo.png", "."])
def test_drawing_never_replaces_the_photo(irconv, files, photo, target):
    result = irconv("detect", *files, "-i", photo, "--draw", photo.parent / target)
    assert "is an input" in result.stderr
    np.testing.assert_array_equal(read_image(photo), toys.photo())


def test_classify_prints_a_table_that_cannot_steer_the_terminal(irconv, tmp_path, photo):
    (tmp_path / "list.txt").write_text("".join(f"\x1bclass {i}\n" for i in range(10)))
    files = toys.darknet(tmp_path, "classifier")
    result = irconv("classify", *files, "-i", photo, "--top", 2, "--names", tmp_path / "list.txt")
    best = ir_convert.Classifier(ir_convert.load(*files))(photo)[0]
    _, _, first, _ = result.stdout.splitlines()
    assert first.split() == [str(best.class_id), "\\x1bclass", best.label, f"{best.score:.3f}"]


@pytest.mark.parametrize(
    ("command", "head", "flags", "message"),
    [
        ("detect", "classifier", [], "gives no boxes"),
        ("classify", "yolo", [], "is a detector"),
        ("classify", "classifier", ["--output-tensor", "layer_1"], "one list of scores"),
        ("detect", "yolo", ["--image", "absent.jpg"], "absent.jpg"),
        ("detect", "yolo", ["--threshold", "nan"], "0 to 1"),
        ("detect", "yolo", ["--scale", "0"], "scale cannot be"),
    ],
)
def test_refusals(irconv, tmp_path, photo, command, head, flags, message):
    result = irconv(command, *toys.darknet(tmp_path, head), "-i", photo, *flags)
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr


def test_caffes_mean_is_asked_for_and_never_guessed(irconv, tmp_path, photo):
    command = "detect", *toys.ssd(tmp_path), "-i", photo
    assert "--mean" in irconv(*command).stderr
    np.save(tmp_path / "mean.npy", np.tile(np.reshape([104, 177, 123], (3, 1, 1)), (300, 300)))
    by_values = irconv(*command, "--mean", "104,177,123").stdout
    assert by_values == irconv(*command, "--mean", tmp_path / "mean.npy").stdout
    assert by_values != irconv(*command, "--mean", "104,177,123", "--rgb").stdout


def test_a_larger_mean_image_means_a_centre_crop(tmp_path):
    model, pixels = ir_convert.load(*toys.ssd(tmp_path)), toys.photo(305, 310)
    mean = np.random.default_rng(0).random((3, 305, 310))
    expected = (pixels.transpose(2, 0, 1)[::-1] - mean)[:, 2:302, 5:305]
    for steps in (
        Preprocessing.of(model, mean=mean),
        Preprocessing.of(ir_convert.deploy(model, mean=mean)),
    ):
        np.testing.assert_allclose(steps([pixels])[0][0], expected, atol=1e-4)


def test_ssd_boxes_are_the_layers_rows(tmp_path):
    model = ir_convert.load(*toys.ssd(tmp_path))
    detector = ir_convert.Detector(model, mean=120, threshold=0.4, labels=["face"])
    batch, _ = detector.preprocessing([toys.photo()])
    rows = ir_convert.Session(model).run(batch)["detection_out"][0, 0]
    boxes = detector(toys.photo())
    found = [(b.score, b.x - b.w / 2, b.y - b.h / 2, b.x + b.w / 2, b.y + b.h / 2) for b in boxes]
    toys.assert_same_rows(found, rows[rows[:, 2] > 0.4, 2:])
    assert {box.label for box in boxes} == {"face"}
    assert len(ir_convert.Detector(model, mean=120, threshold=0.4, nms=0)(toys.photo())) > len(
        boxes
    )


@pytest.mark.parametrize(
    ("head", "dialect", "net", "fit", "selection"),
    [
        ("yolo", "pjreddie", "", "letterbox", (0.5, 0.45, 0)),
        ("yolo", "alexeyab", "", "stretch", (0.25, 0.45, 0)),
        ("greedy", "alexeyab", "letter_box=1\n", "letterbox", (0.25, 0.45, 0.6)),
        ("v1", "pjreddie", "", "stretch", (0.2, 0.4, 0)),
    ],
)
def test_defaults_follow_the_fork(tmp_path, head, dialect, net, fit, selection):
    model = ir_convert.load(*toys.darknet(tmp_path, head, dialect, net=net))
    assert Preprocessing.of(model).resizing.fit == fit
    assert Selection.of(model, None, None) == Selection(*selection)


def test_a_batch_gives_each_image_its_own_boxes(tmp_path):
    detector = ir_convert.Detector(ir_convert.load(*toys.darknet(tmp_path, "yolo")), threshold=0.2)
    images = [toys.photo(20 + 30 * i, 60, i) for i in range(3)]
    for image, boxes in zip(images, detector.each(images, batch_size=2), strict=True):
        toys.assert_same_rows([box[2:] for box in boxes], [box[2:] for box in detector(image)])


def test_a_crop_takes_the_centre():
    pixels = toys.photo(8, 13)
    np.testing.assert_array_equal(
        Resizing("crop")(pixels, 8, 8), pixels[:, 2:10].transpose(2, 0, 1)
    )


@pytest.mark.parametrize("size", [(1, 1), (1, 500), (500, 1)])
def test_a_sliver_still_fits(size):
    planes = Resizing("letterbox")(np.full((*size, 3), 200, np.uint8), 16, 16)
    assert planes.max() == pytest.approx(200)


def test_kinds_of_image(tmp_path):
    rgb = toys.photo()
    grey, palette = rgb[..., :1].repeat(3, axis=2), Image.fromarray(rgb).quantize(16)
    for image, options, expected in [
        (Image.fromarray(rgb[..., 0]), {}, grey),
        (Image.fromarray(rgb[..., 0].astype(np.uint16) * 257), {}, grey),
        (Image.fromarray(np.dstack([rgb, rgb[..., 0]])), {}, rgb),
        (palette, {"transparency": bytes(range(16))}, np.asarray(palette.convert("RGB"))),
    ]:
        image.save(tmp_path / "image.png", **options)
        np.testing.assert_array_equal(read_image(tmp_path / "image.png"), expected)
    with pytest.raises(ModelError, match="must be uint8"):
        read_image(rgb / 255)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff"])
def test_exif_orientation(tmp_path, suffix):
    path, exif = tmp_path / f"turned.{suffix}", Image.Exif()
    for orientation in range(1, 9):
        exif[0x0112] = orientation
        Image.fromarray(toys.photo()).save(path, exif=exif)
        with Image.open(path) as image:
            np.testing.assert_array_equal(read_image(path), ImageOps.exif_transpose(image))
        assert read_image(path).shape[0] == (97 if orientation > 4 else 45)


def test_damaged_exif_leaves_the_image_as_it_lies(tmp_path):
    Image.fromarray(toys.photo()).save(tmp_path / "odd.png", exif=b"no TIFF header")
    np.testing.assert_array_equal(read_image(tmp_path / "odd.png"), toys.photo())


@pytest.mark.parametrize("scale", ["0", "nan", "1e60"])
def test_a_scale_that_would_wipe_out_the_image_is_refused(irconv, files, photo, scale):
    assert "the scale cannot be" in irconv("detect", *files, "-i", photo, "--scale", scale).stderr


def test_a_grey_model_takes_colour_photos(tmp_path, photo):
    cfg, _ = toys.darknet(tmp_path, "classifier")
    cfg.write_text(cfg.read_text().replace("channels=3", "channels=1"))
    classifier = ir_convert.Classifier(ir_convert.load(cfg), backend="plain")
    assert classifier(photo) == classifier(Image.open(photo).convert("L"))


def test_an_image_past_the_limit_is_refused_unread(tmp_path):
    (tmp_path / "huge.ppm").write_bytes(b"P6 60000 60000 255 ")
    with pytest.raises(ModelError, match=r"huge\.ppm.*limit"):
        read_image(tmp_path / "huge.ppm")


def test_a_picture_too_large_for_its_format_is_refused(tmp_path):
    with pytest.raises(ModelError, match=r"wide\.webp"):
        write_image(Image.new("RGB", (20_000, 1)), tmp_path / "wide.webp")


def test_names(files, tmp_path):
    model = ir_convert.load(*files)
    (tmp_path / "a.names").write_text("a\nb\nc\n")
    (tmp_path / "b.names").write_text("x\ny\nz\n")
    assert find_labels(model, files[0]) is None
    assert find_labels(model, tmp_path / "b.cfg") == tmp_path / "b.names"
    with pytest.raises(ModelError, match="2 names, and the model has 3 classes"):
        ir_convert.Detector(model, labels=["a", "b"])
    (tmp_path / "map.prototxt").write_text(
        'item {\n name: "n1" label: 1 display_name: "traffic light" }\n'
        'item { name: "none" label: 0 }'
    )
    assert read_labels(tmp_path / "map.prototxt") == ["none", "traffic light"]
