import errno
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ir_convert
from ir_convert import ModelError
from ir_convert.files import staged
from ir_convert.signals import exiting_cleanly


@pytest.fixture
def stored(model, tmp_path):
    ir_convert.save(model, tmp_path / "m.pb")
    return tmp_path / "m.pb"


def test_help_imports_nothing_heavy():
    code = "import sys; from ir_convert.cli import main; main(['--help'], standalone_mode=False); "
    code += "sys.exit('numpy' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0
    assert "to-ir" in done.stdout


def test_run(irconv, model, stored, x, tmp_path):
    np.save(tmp_path / "x.npy", x)
    result = irconv("run", stored, "--input", tmp_path / "x.npy", "--output", tmp_path / "y.npz")
    assert result.stdout == "y\t2x4x6x8\n"
    np.testing.assert_array_equal(
        np.load(tmp_path / "y.npz")["y"], ir_convert.Session(model).run(x)["y"]
    )


def test_convert_says_what_it_compared(irconv, stored, tmp_path):
    result = irconv("convert", stored, "-o", tmp_path / "m.onnx")
    assert result.exit_code == 0
    assert "ONNX Runtime" in result.stdout
    assert "largest difference" in result.stdout


def test_a_mismatch_leaves_no_file(irconv, stored, tmp_path, monkeypatch):
    from ir_convert_backends.onnx.table import TABLE

    def wrong(out, node):
        out.result("Sigmoid", *node.inputs)

    monkeypatch.setitem(TABLE._entries, "Tanh", [(bool, wrong)])
    before = set(tmp_path.iterdir())
    result = irconv("convert", stored, "-o", tmp_path / "m.onnx")
    assert (result.exit_code, set(tmp_path.iterdir())) == (1, before)
    assert "mismatch" in result.stderr


@pytest.mark.parametrize("source", ["m", "m.pb", "m.json"])
def test_no_command_overwrites_its_input(irconv, stored, tmp_path, source):
    before = stored.read_bytes()
    result = irconv("to-ir", tmp_path / source, "-o", tmp_path / "m", "--output-tensor", "conv")
    assert (result.exit_code, stored.read_bytes()) == (1, before)
    assert "is an input" in result.stderr


def test_the_files_that_options_name_are_inputs_too(irconv, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.cfg").write_text("[net]\nchannels=1\nheight=2\nwidth=2\n[twice]\n")
    Path("mine.py").write_text("def twice(builder, layer): return layer.inputs[0] * 2")
    np.save("mean.npy", [9])
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    model = "a.cfg", "--layer", "twice=mine.py:twice", "--mean", "mean.npy"
    for command in (
        ["to-code", "--to", "numpy", "-o", "mine.py"],
        ["to-code", "--to", "numpy", "-o", "new.py", "--dstWeightPath", "mean.npy"],
        ["convert", "-o", "mean.pb"],
    ):
        assert "is an input" in irconv(*command, *model).stderr
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_a_terminated_command_leaves_nothing_behind(irconv, stored, tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: signal.raise_signal(signal.SIGTERM))
    before = set(tmp_path.iterdir())
    result = irconv("to-ir", stored, "-o", tmp_path / "new")
    assert (result.exit_code, set(tmp_path.iterdir())) == (128 + signal.SIGTERM, before)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_a_library_that_fails_to_unwind_does_not_hide_the_signal():
    with pytest.raises(SystemExit), exiting_cleanly():
        try:
            signal.raise_signal(signal.SIGTERM)
        finally:
            raise ValueError("cannot close the file")


def test_an_untrained_model_says_so(irconv, tmp_path):
    cfg = tmp_path / "a.cfg"
    cfg.write_text("[net]\ninputs=4\n[connected]\noutput=2\n")
    assert "UNTRAINED" in irconv("to-ir", cfg, "-o", tmp_path / "a").stderr
    assert "UNTRAINED" in irconv("convert", tmp_path / "a.pb", "-o", tmp_path / "a.onnx").stderr


def test_a_layer_function_from_the_command_line(irconv, tmp_path):
    (tmp_path / "a.cfg").write_text("[net]\ninputs=2\n[twice]\n")
    (tmp_path / "mine.py").write_text("def twice(builder, layer): return layer.inputs[0] * 2")
    hook = f"twice={tmp_path / 'mine.py'}:twice"
    assert irconv("to-ir", tmp_path / "a.cfg", "-o", tmp_path / "a", "--layer", hook).exit_code == 0
    result = ir_convert.Session(ir_convert.load(tmp_path / "a.pb")).run([[1, 2]])
    assert result["layer_0"].tolist() == [[2, 4]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["-o", "x.py"], "numpy, pytorch"), (["-o", "x", "--to", "onxx"], "mean 'onnx'")],
)
def test_an_unclear_target_is_explained(irconv, stored, arguments, message):
    assert message in irconv("convert", stored, *arguments).stderr


def test_a_full_disk_leaves_the_old_file_whole(tmp_path):
    path = tmp_path / "a.bin"
    path.write_text("old")
    with pytest.raises(ModelError, match=r"a\.bin: No space"), staged(path) as stand_in:
        stand_in.write_text("ne")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"a.bin": "old"}
