import json

import numpy as np
import pytest

import ir_convert
from ir_convert import ModelError
from ir_convert.shapes import is_free


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize("name", ["m", "m.pb", "m.json"])
def test_a_round_trip_gives_the_same_bytes(model, tmp_path, name):
    ir_convert.save(model, tmp_path / "a" / "m.pb")
    back = ir_convert.load(tmp_path / "a" / name)
    ir_convert.save(back, tmp_path / "b" / "m", to="ir")
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    assert sorted(contents(tmp_path / "a")) == ["m.json", "m.npy", "m.pb"]
    assert back.metadata == model.metadata
    assert [dict(node.attrs) for node in back.nodes] == [dict(node.attrs) for node in model.nodes]
    assert is_free(back.inputs["data"][0])


def test_weights_are_one_plain_array(model, tmp_path):
    ir_convert.save(model, tmp_path / "m.pb")
    flat = np.load(tmp_path / "m.npy", allow_pickle=False)
    entry = json.loads((tmp_path / "m.json").read_bytes())["parameter"][1]
    assert (flat.ndim, flat.dtype, entry["name"]) == (1, "<f4", "mean")
    np.testing.assert_array_equal(flat[int(entry["offset"]) :][:4], model.parameters["mean"].data)


def test_saving_over_the_mapped_file_is_safe(model, x, tmp_path):
    ir_convert.save(model, tmp_path / "m.pb")
    back = ir_convert.load(tmp_path / "m.pb")
    ir_convert.save(ir_convert.load(tmp_path / "m.pb", outputs=["conv"]), tmp_path / "m.pb")
    run = (ir_convert.Session(graph).run(x)["y"] for graph in (model, back))
    np.testing.assert_array_equal(*run)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-1] + b"\x01", "does not belong"),
        (lambda data: data[:-4], "bytes; expected"),
        (lambda data: b"\x00" + data[1:], "not an .npy"),
    ],
)
def test_other_weights_are_detected(model, tmp_path, damage, message):
    ir_convert.save(model, tmp_path / "m.pb")
    (tmp_path / "m.npy").write_bytes(damage((tmp_path / "m.npy").read_bytes()))
    with pytest.raises(ModelError, match=message):
        ir_convert.load(tmp_path / "m.pb")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format_version": 1', '"format_version": 2', "upgrade"),
        ('"op": "Mish"', '"op": "Mush"', "no op 'Mush'"),
        ('"groups": {"i": "1"}', '"groups": {"text": "1"}', "cannot have groups"),
        ('"groups": {"i": "1"}', '"groups": {"i": "2"}', "expect 6 channels"),
        ('["norm"]', '["y"]', "before anything defines it"),
        (r'"\"small\""', '"5"', "name in its metadata"),
        (r"\"small\"", r"\"\\ud800\"", "name in its metadata"),
        (r"\"b\"]", "null]", "labels in its metadata"),
    ],
)
def test_an_edited_graph_is_checked(model, tmp_path, old, new, message):
    ir_convert.save(model, tmp_path / "m.pb")
    path = tmp_path / "m.json"
    path.write_text(path.read_text("utf-8").replace(old, new), "utf-8")
    with pytest.raises(ModelError, match=message):
        ir_convert.load(path)
