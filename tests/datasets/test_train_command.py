import csv
import json
import shutil
import signal
import struct
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import ir_convert
from ir_convert.training.trainer import Trainer

AUGMENTED = "subdivisions=2 mosaic=1 hue=.1 exposure=1.5 learning_rate=.0005"


def log(folder):
    """The log's rows, without their times."""
    with Path(folder, "net_log.csv").open() as file:
        return [row[:-1] for row in csv.reader(file)][1:]


def weights(folder, stage="final"):
    return Path(folder, f"net_{stage}.weights").read_bytes()


def seen(folder):
    return struct.unpack_from("<Q", weights(folder), 12)[0]


def before_step(monkeypatch, number, action):
    """Let `action` see, and change, the images of the step of that number."""
    step, steps = Trainer.step, []

    def spy(self, x, truth):
        steps.append(None)
        if len(steps) == number:
            action(x)
        return step(self, x, truth)

    monkeypatch.setattr(Trainer, "step", spy)


def test_a_classifier_learns_and_its_files_work(irconv, colours, cfg):
    result = irconv("train", colours, cfg("max_batches=40 learning_rate=.05"))
    assert "top-1 1.0000, top-5 1.0000 on 6 images" in result.stdout
    files = "backup/net_final.cfg", "backup/net_final.weights"
    guesses = irconv("classify", *files, "--image", colours / "val/red/0.png", "--json").stdout
    assert json.loads(guesses)["classes"][0]["label"] == "red"
    rows = log("backup")
    assert [row[:2] for row in rows] == [[str(n), str(8 * n)] for n in range(1, 41)]
    assert float(rows[-1][2]) < float(rows[0][2]) / 2
    line = ElementTree.parse("backup/net_loss.svg").find("{*}polyline").get("points").split()
    heights = [float(point.split(",")[1]) for point in line]
    assert np.corrcoef(heights, np.log([float(row[2]) for row in rows]))[0, 1] < -0.999


def test_the_models_own_names_number_a_folder_that_lacks_a_class(irconv, colours, cfg):
    irconv("train", colours, cfg("max_batches=40 learning_rate=.05"))
    shutil.rmtree(colours / "val/blue")
    result = irconv("evaluate", colours / "val", "backup/net_final.cfg", "backup/net_final.weights")
    assert "top-1 1.0000" in result.stdout


def test_ctrl_c_saves_and_the_resumed_run_ends_the_same(irconv, shapes, cfg, monkeypatch):
    file = cfg(AUGMENTED, "random=1")
    irconv("train", shapes, file, "-o", "alone", "--seed", 3, "--workers", 3, "--cache", 0)
    before_step(monkeypatch, 5, lambda _: signal.raise_signal(signal.SIGINT))
    stopped = irconv("train", shapes, file, "--seed", 3, "--workers", 0, status=130)
    assert "after batch 3" in stopped.stderr
    assert not Path("set/backup/net_final.weights").exists()
    irconv("train", shapes, file, "--resume")
    assert weights("set/backup") == weights("alone")
    assert log("set/backup") == log("alone")


def test_a_slow_batch_is_saved_half_done(irconv, shapes, cfg, monkeypatch):
    file = cfg(AUGMENTED, "")
    irconv("train", shapes, file, "-o", "alone")
    monkeypatch.setattr("ir_convert.training.loop._SECONDS_TO_END_A_BATCH", -1)
    before_step(monkeypatch, 5, lambda _: signal.raise_signal(signal.SIGTERM))
    assert "after batch 2" in irconv("train", shapes, file, status=143).stderr
    irconv("train", shapes, file, "--resume")
    assert weights("set/backup") == weights("alone")
    assert log("set/backup") == log("alone")


def test_a_killed_run_resumes_to_the_same_weights(irconv, colours, cfg):
    arguments = [
        "train",
        colours,
        cfg(f"max_batches=150 {AUGMENTED}"),
        "--threads",
        "1",
        "--resume",
    ]
    irconv(*arguments, "-o", "alone")
    command = [sys.executable, "-m", "ir_convert", *arguments, "--save-every", "3"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not Path("backup/net_last.weights").exists():
            time.sleep(0.005)
        process.kill()
    assert "resuming" in irconv(*arguments).stderr
    assert weights("backup") == weights("alone")
    assert log("backup") == log("alone")


@pytest.mark.skipif(
    not find_spec("torch") or sys.platform != "linux", reason="needs torch on Linux"
)
def test_two_ranks_end_where_one_process_does(irconv, colours, cfg, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    arguments = ["train", colours, cfg(AUGMENTED), "--threads", "1"]
    irconv(*arguments, "-o", "alone")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone"]
    command = [*torchrun, "--local-addr=127.0.0.1", "-m", "ir_convert", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.stdout.count("wrote") == 1, result.stderr
    shared, alone = (np.frombuffer(weights(x), "<f4", offset=20) for x in ("backup", "alone"))
    np.testing.assert_allclose(shared, alone, atol=1e-5)
    assert seen("backup") == 48


def test_a_nan_keeps_the_last_good_checkpoint(irconv, colours, cfg, monkeypatch):
    before_step(monkeypatch, 6, lambda x: x.fill(np.nan))
    message = irconv("train", colours, cfg(), "--save-every", 2, status=1).stderr
    assert "update 6 diverged" in message
    assert "net.checkpoint holds batch 4" in message
    assert np.isfinite(np.frombuffer(weights("backup", "last"), "<f4", offset=20)).all()
    result = irconv("train", colours, cfg("learning_rate=.0001"), "--resume")
    assert "learning_rate changes from 0.001 to 0.0001" in result.stderr
    assert [row[4] for row in log("backup")] == ["0.001"] * 4 + ["0.0001"] * 2
    assert "learning_rate=.0001" in Path("backup/net_final.cfg").read_text()


def test_a_run_that_explodes_names_the_layer(irconv, shapes, cfg):
    message = irconv("train", shapes, cfg("learning_rate=1e30", ""), status=1).stderr
    assert "layer 'layer_" in message
    assert not list(Path("set/backup").glob("*.weights"))


def test_resuming_with_other_layers_is_refused(irconv, shapes, cfg):
    irconv("train", shapes, cfg(head=""))
    result = irconv("train", shapes, cfg(head="ignore_thresh=.9"), "--resume", status=1)
    assert "layer_3 differs" in result.stderr


def test_a_backbone_is_kept_and_the_rest_starts_fresh(irconv, shapes, cfg):
    source = ir_convert.load(cfg(name="other"), seed=5)
    ir_convert.save(source, "whole.cfg")
    first_layer = 20 + 4 * (4 * 6 + 6 * 27)
    Path("net.conv.1").write_bytes(Path("whole.weights").read_bytes()[:first_layer])
    result = irconv("train", shapes, cfg(head=""), "net.conv.1", "--learning-rate", 0)
    assert "fresh layers: 1 to 2\n" in result.stderr
    kernel = slice(20 + 4 * 4 * 6, first_layer)
    assert weights("set/backup")[kernel] == Path("net.conv.1").read_bytes()[kernel]


def test_weights_say_where_the_schedule_starts(irconv, colours, cfg):
    irconv("train", colours, cfg(), "-o", "first")
    trained = "first/net_final.weights"
    irconv("train", colours, cfg("max_batches=8"), trained, "-o", "more")
    assert ([row[0] for row in log("more")], seen("more")) == (["7", "8"], 64)
    irconv("train", colours, cfg("max_batches=8"), trained, "-o", "cleared", "--clear")
    assert len(log("cleared")) == 8
    assert "starts again" in irconv("train", colours, cfg(), trained, "-o", "again").stderr
    for split in ("train", "val"):
        shutil.rmtree(colours / split / "red")
    result = irconv("train", colours, cfg("max_batches=8", classes=2), trained, "-o", "two")
    assert "fresh layers: 2\n" in result.stderr
    assert len(log("two")) == 8


def test_earlier_results_and_inputs_are_not_replaced(irconv, colours, cfg):
    irconv("train", colours, cfg())
    before = weights("backup")
    assert "--overwrite" in irconv("train", colours, cfg(), "--seed", 1, status=1).stderr
    own = "backup/net_final.weights"
    assert "which it reads" in irconv("train", colours, cfg(), own, "--overwrite", status=1).stderr
    Path("backup/net.checkpoint").unlink()
    assert "earlier run" in irconv("train", colours, cfg(), "--resume", status=1).stderr
    assert weights("backup") == before
    irconv("train", colours, cfg(), "--seed", 1, "--overwrite")
    assert weights("backup") != before


def test_a_folder_in_the_way_is_not_called_an_input(irconv, colours, cfg):
    Path("backup/net_log.csv").mkdir(parents=True)
    assert "net_log.csv is a folder" in irconv("train", colours, cfg(), status=1).stderr


def test_a_bad_validation_image_stops_the_run_before_it_writes(irconv, shapes, cfg):
    Path("set/labels/valid_00001.txt").write_text("7 .5 .5 .1 .1")
    assert "valid_00001.txt:1" in irconv("train", shapes, cfg(head=""), status=1).stderr
    assert not Path("set/backup").exists()


@pytest.mark.parametrize("key", ["contrastive=1", "track=1", "max_batches=0"])
def test_what_cannot_be_done_is_refused_by_name(key, irconv, colours, cfg):
    assert key[:-1] in irconv("train", colours, cfg(key), status=1).stderr
