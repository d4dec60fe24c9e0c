"""A write that is cut short leaves the old output or the new one, and never a mixture."""

import errno
import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

import ir_convert
from ir_convert import GraphBuilder, ModelError
from ir_convert.files import protecting_inputs, read_text, staged

OLD, NEW = (
    {"m.cfg": "old", "m.weights": "old numbers"},
    {"m.cfg": "new", "m.weights": "new numbers"},
)
FORMATS = ["caffe", "darknet", "ir", "keras", "mmdnn", "numpy", "onnx", "pytorch"]
posix_only = pytest.mark.skipif(os.name != "posix", reason="it needs POSIX")


def write(folder, texts):
    with staged(folder / "m.cfg") as stand_in:
        for name, text in texts.items():
            stand_in.with_name(name).write_text(text)


def contents(folder):
    return {file.name: file.is_file() and file.read_text("latin-1") for file in folder.iterdir()}


def states_while_writing(folder, texts, monkeypatch):
    """The files that a kill would leave, before each rename."""
    states, rename = [], Path.replace

    def watched(source, target):
        states.append({name: text for name, text in contents(folder).items() if text})
        return rename(source, target)

    monkeypatch.setattr(Path, "replace", watched)
    write(folder, texts)
    assert states
    assert contents(folder) == texts
    return states


def test_a_kill_never_leaves_old_beside_new(tmp_path, monkeypatch):
    write(tmp_path, OLD)
    for state in states_while_writing(tmp_path, NEW, monkeypatch):
        assert state.items() <= OLD.items() or state.items() <= NEW.items()
        assert "m.cfg" not in state or state in (OLD, NEW)


def test_new_weights_alone_arrive_in_one_step(tmp_path, monkeypatch):
    write(tmp_path, OLD)
    retrained = OLD | {"m.weights": "new numbers"}
    for state in states_while_writing(tmp_path, retrained, monkeypatch):
        assert state in (OLD, retrained)


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(errno.ENOSPC, "disk full")])
@pytest.mark.parametrize("has_happened", [False, True])
@pytest.mark.parametrize("step", range(4))
def test_a_failure_at_any_rename_is_undone(tmp_path, monkeypatch, step, has_happened, fault):
    write(tmp_path, OLD)
    steps, rename = iter(range(99)), Path.replace

    def failing(source, target):
        fails = next(steps) == step
        if has_happened or not fails:
            rename(source, target)
        if fails:
            raise fault

    monkeypatch.setattr(Path, "replace", failing)
    with pytest.raises((KeyboardInterrupt, ModelError)):
        write(tmp_path, NEW)
    assert contents(tmp_path) == OLD


def test_old_files_survive_if_they_cannot_be_put_back(tmp_path, monkeypatch):
    write(tmp_path, OLD)
    rename = Path.replace

    def only_outwards(source, target):
        if target.parent == tmp_path:
            raise OSError(errno.EIO, "the disk is failing")
        rename(source, target)

    monkeypatch.setattr(Path, "replace", only_outwards)
    with pytest.raises(ModelError, match="the disk is failing"):
        write(tmp_path, NEW)
    (previous,) = tmp_path.iterdir()
    assert contents(previous) == OLD


ON_A_FULL_DISK = """
import resource, sys, ir_convert
model = ir_convert.load("new.pb")
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
for to in sys.argv[1:]:
    try:
        ir_convert.save(model, f"{to}/m", to)
    except ir_convert.ModelError as fault:
        print(fault)
"""


@posix_only
def test_a_full_disk_leaves_the_old_output(tmp_path):
    def model(filters):
        net = GraphBuilder()
        return net.build(net.conv(net.input("data", (None, 8, 6, 6)), filters))

    ir_convert.save(model(256), tmp_path / "new.pb")
    for to in FORMATS:
        ir_convert.save(model(2), tmp_path / to / "m", to)
    before = [contents(tmp_path / to) for to in FORMATS]
    command = [sys.executable, "-B", "-c", ON_A_FULL_DISK, *FORMATS]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.count(os.strerror(errno.EFBIG)) == len(FORMATS)
    assert [contents(tmp_path / to) for to in FORMATS] == before


@posix_only
def test_links_and_permissions_stay(tmp_path):
    write(tmp_path / "store", OLD)
    (tmp_path / "store" / "m.weights").chmod(0o600)
    for name in OLD:
        (tmp_path / name).symlink_to(tmp_path / "store" / name)
    write(tmp_path, NEW)
    assert all((tmp_path / name).is_symlink() for name in NEW)
    assert contents(tmp_path / "store") == NEW
    assert stat.S_IMODE((tmp_path / "m.weights").stat().st_mode) == 0o600


@posix_only
def test_only_a_regular_file_is_replaced(tmp_path):
    os.mkfifo(tmp_path / "m.weights")
    with pytest.raises(ModelError, match=r"m\.weights is not a regular file"):
        write(tmp_path, NEW)
    assert contents(tmp_path) == {"m.weights": False}


def test_a_write_protected_file_stays(tmp_path):
    write(tmp_path, OLD)
    (tmp_path / "m.weights").chmod(0o444)
    if os.access(tmp_path / "m.weights", os.W_OK):
        pytest.skip("this user may write any file")
    with pytest.raises(ModelError, match="write-protected"):
        write(tmp_path, NEW)
    assert contents(tmp_path) == OLD


def test_whatever_was_read_is_protected(tmp_path):
    write(tmp_path, OLD)
    with protecting_inputs():
        read_text(tmp_path / "m.weights")
        with pytest.raises(ModelError, match=r"m\.weights is an input"):
            write(tmp_path, NEW)
    assert contents(tmp_path) == OLD
