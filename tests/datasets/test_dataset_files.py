import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import ir_convert
from ir_convert import ModelError
from ir_convert.errors import ModelWarning
from ir_convert.training.data.cache import Images
from ir_convert.training.data.dataset import open_dataset
from ir_convert.training.data.labels import ClassFinder
from ir_convert.training.data.layout import Layout

LABELS = Path("set/labels/train_00002.txt")


def opened(data, model, split="train"):
    return open_dataset(Layout.read(Path(data)), split, model)


def fault(data, model):
    with pytest.raises(ModelError) as caught:
        opened(data, model)
    return str(caught.value).replace("\\", "/")


def test_boxes_come_in_the_order_of_darknets_truth(shapes, detector):
    LABELS.write_text("2 0.5 0.25 0.2 0.125\n")
    dataset = opened(shapes, detector)
    assert dataset.names == ["circle", "square", "triangle"]
    np.testing.assert_allclose(dataset.boxes[2], [[0.5, 0.25, 0.2, 0.125, 2]])


def test_files_saved_on_windows_give_the_same_dataset(shapes, detector):
    clean = opened(shapes, detector)
    for file in [shapes, *Path("set").glob("**/*.txt"), Path("set/shapes.names")]:
        text = file.read_text().replace("/", "\\").replace("\n", " \r\n")
        blank = "" if file.suffix == ".names" else "\r\n"
        file.write_bytes(f"\ufeff{blank}{text}\r\n\r\n".encode())
    again = opened(shapes, detector)
    assert (again.names, again.fingerprint()) == (clean.names, clean.fingerprint())


def test_an_empty_label_file_is_an_image_without_objects(shapes, detector):
    LABELS.write_text("")
    assert opened(shapes, detector).boxes[2].shape == (0, 5)


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        ("obj", "obj"),
        ("VOC2007/JPEGImages", "VOC2007/labels"),
        ("images/train2017", "labels/train2017"),
        ("images/set/images", "images/set/labels"),
        ("train_images", "train_labels"),
        ("mé photos/raw", "mé photos/labels"),
    ],
)
def test_labels_are_found_where_either_fork_looks(images, labels, detector):
    for folder in (images, labels):
        Path("data", folder).mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (9, 9)).save(f"data/{images}/a.b.JPG")
    Path(f"data/{labels}/a.b.txt").write_text("1 .5 .5 .2 .2")
    Path("data/train.txt").write_text(f"data/{images}/a.b.JPG", "utf-8")
    Path("data/obj.data").write_text("# made by hand\ntrain = data/train.txt\n")
    assert opened("data/obj.data", detector).boxes[0][0, 4] == 1


def test_darknets_paths_hold_from_another_folder(shapes, detector, monkeypatch):
    Path("set/cfg").mkdir()
    shapes.rename("set/cfg/shapes.data")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert len(opened("../set/cfg/shapes.data", detector)) == 10
    assert Layout.read(Path("../set/cfg/shapes.data")).backup_folder() == Path("../set/backup")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("3 .5 .5 .1 .1", "class 3 is unknown"),
        ("-1 .5 .5 .1 .1", "class -1 is unknown"),
        ("0.5 .5 .5 .1 .1", "class 0.5 is unknown"),
        ("0 1.2 .5 .1 .1", "x is 1.2"),
        ("0 .5 nan .1 .1", "y is nan"),
        ("0 .5 .5 0 .1", "width is 0"),
        ("0 .5 .5 .1 40", "divide pixels"),
        ("0 .5 .5 .1", "expected `class x y width height`"),
        ("0 .5 .5 .1 .1 .9", "expected `class x y width height`"),
        ("0 0,5 0,5 0,1 0,1", "decimal points"),
    ],
)
def test_a_bad_label_is_named_by_file_and_line(line, cause, shapes, detector):
    LABELS.write_text(f"0 .5 .5 .1 .1\n\n{line}\n")
    message = fault(shapes, detector)
    assert "set/labels/train_00002.txt:3: " in message
    assert cause in message


def test_all_faults_are_reported_at_once(shapes, detector):
    Path("set/labels/train_00000.txt").unlink()
    Path("set/images/train_00001.png").unlink()
    Path("set/images/train_00002.png").write_text("<html>")
    cut = Path("set/images/train_00003.png")
    cut.write_bytes(cut.read_bytes()[:-200])
    Path("set/images/train_00004.txt").write_text("0 .5 .5 .1 .1")
    heading, *lines = fault(shapes, detector).splitlines()
    assert heading.startswith("5 of 10 images")
    causes = "no label file", "No such file", "not an image", "truncated", "two label files"
    for number, (line, cause) in enumerate(zip(lines, causes, strict=True)):
        assert f"set/train.txt:{number + 1}: " in line
        assert f"train_0000{number}.png" in line
        assert cause in line


def test_a_long_list_of_faults_is_cut(shapes, detector):
    LABELS.write_text("9 .5 .5 .1 .1\n" * 50)
    assert fault(shapes, detector).endswith("and 30 more")


def test_a_box_that_sticks_out_is_pointed_out(shapes, detector):
    LABELS.write_text("0 .9 .5 .5 .1\n")
    with pytest.warns(ModelWarning, match="00002.txt:1: the box sticks out"):
        opened(shapes, detector)


def test_another_class_count_says_how_to_change_the_cfg(shapes, cfg):
    message = fault(shapes, ir_convert.load(cfg(head="", classes=80)))
    assert "shapes.data:1" in message
    assert "classes=3 in each detection layer, and filters=8" in message


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "has no train= line"),
        ("trian=train.txt", "did you mean 'trian'"),
        ("\ntrain=gone.txt", "shapes.data:2: train=gone.txt does not exist"),
        ("classes=many\ntrain=train.txt", "not a whole number"),
        ("images/a.png", "lines such as train=LIST"),
    ],
)
def test_a_bad_data_file_is_refused(text, cause, shapes, detector):
    shapes.write_text(text)
    assert cause in fault(shapes, detector)


def test_a_data_file_cannot_have_folders_made_outside_its_own(shapes, tmp_path):
    for value in (tmp_path / "new", "../new", r"C:\backup"):
        shapes.write_text(f"train=train.txt\nbackup={value}")
        with pytest.raises(ModelError, match=r"shapes.data:2: .* --output"):
            Layout.read(shapes).backup_folder()


def test_folders_are_classes_and_clutter_is_not(colours, classifier):
    (colours / "train/.ipynb_checkpoints").mkdir()
    (colours / "train/red/Thumbs.db").write_text("x")
    (colours / "train/red/._0.png").write_text("x")
    dataset = opened(colours, classifier)
    assert dataset.names == ["blue", "green", "red"]
    assert dataset.categories == [0] * 5 + [1] * 5 + [2] * 5


def test_a_class_may_be_called_train(colours, classifier):
    (colours / "train/red").rename(colours / "train/train")
    assert opened(colours / "train", classifier).names == ["blue", "green", "train"]


def test_validation_images_never_stand_in_for_training_images(colours, classifier):
    shutil.rmtree(colours / "train")
    assert "has no train folder" in fault(colours, classifier)


def test_a_split_that_lacks_a_class_keeps_the_numbers(colours, classifier):
    shutil.rmtree(colours / "val/blue")
    assert opened(colours, classifier, "valid").categories == [1, 1, 2, 2]
    (colours / "val/red").rename(colours / "val/reddish")
    with pytest.raises(ModelError, match="'reddish' is not one of the classes"):
        opened(colours, classifier, "valid")


def test_a_classifiers_list_is_matched_by_labels_and_shown_by_names(colours, classifier):
    Path("list").write_text("colours/train/red/0.png\ncolours/train/blue/1.png\n")
    Path("labels").write_text("red\ngreen\nblue\n")
    Path("names").write_text("Rot\nGrün\nBlau\nspare\n", "utf-8")
    Path("c.data").write_text("classes=3\ntrain=list\nlabels=labels\nnames=names\n")
    dataset = opened("c.data", classifier)
    assert (dataset.categories, dataset.names) == ([0, 2], ["Rot", "Grün", "Blau"])


@pytest.mark.parametrize(
    ("path", "label"),
    [
        ("cifar/train/17_cat.png", "cat"),
        ("set/9_t-shirt.png", "t-shirt"),
        ("/home/cathy/set/9_shirt.png", "shirt"),
        ("set/7/cat_1.png", "7"),
        ("set/1771_7.png", "7"),
    ],
)
def test_a_class_is_told_from_the_path(path, label):
    labels = ["cat", "shirt", "t-shirt", "1", "7"]
    assert labels[ClassFinder(labels).by_path(path)] == label


@pytest.mark.parametrize(("path", "cause"), [("cat_dog.png", "ambiguous"), ("x.png", "unknown")])
def test_a_path_with_two_classes_or_none_is_refused(path, cause):
    with pytest.raises(ModelError, match=cause):
        ClassFinder(["cat", "dog"]).by_path(path)


def test_the_cache_is_bounded_and_changes_no_pixel(colours):
    paths = sorted(colours.glob("train/*/*.png"))
    images = Images(3, cache_bytes=3 * 20 * 24 * 3)
    first = [images[path] for path in paths]
    assert 0 < sum(images[path] is x for path, x in zip(paths, first, strict=True)) <= 3
    np.testing.assert_array_equal(first, [Images(3)[path] for path in paths])
