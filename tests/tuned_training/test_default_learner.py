"""What the trainer promises holds on compiled steps too."""

import subprocess
import sys

import numpy as np
import pytest

import ir_convert
from ir_convert import Trainer
from ir_convert.training.divergence import Diverged

CFG = """
[net]
width=16
height=16
channels=3
batch=8
subdivisions=2
learning_rate=0.01
[convolutional]
batch_normalize=1
filters={filters}
size=3
pad=1
activation=leaky
[convolutional]
batch_normalize=1
filters={filters}
size=3
pad=1
activation=swish
[maxpool]
size=2
stride=2
[dropout]
probability=0.2
[convolutional]
filters=5
size=1
activation=logistic
learning_rate=2
[avgpool]
[softmax]
"""


@pytest.fixture
def model(tmp_path):
    (path := tmp_path / "net.cfg").write_text(CFG.format(filters=48))
    return ir_convert.load(path)


def mini_batches(*shapes):
    rng = np.random.default_rng(0)
    return [(rng.random((n, 3, h, w), np.float32), rng.integers(5, size=n)) for n, h, w in shapes]


def weights(trainer):
    return {name: parameter.data for name, parameter in trainer.model.parameters.items()}


def test_sizes_may_change_between_steps(model):
    data = mini_batches((4, 16, 16), (4, 21, 13), (2, 16, 16), (4, 16, 16), (4, 21, 13), (4, 8, 8))
    plain, tuned = Trainer(model, "plain"), Trainer(model, "tuned")
    np.testing.assert_allclose(tuned.fit(data), plain.fit(data), rtol=1e-4)
    for name, wanted in weights(plain).items():
        np.testing.assert_allclose(weights(tuned)[name], wanted, atol=2e-5, err_msg=name)


def test_a_resumed_run_ends_with_the_same_bits(model, tmp_path):
    data = mini_batches(*[(4, 16, 16), (2, 4, 4)] * 3)  # compiled and plain steps in turn
    whole, first = Trainer(model, threads=2), Trainer(model, threads=2)
    whole.fit(data)
    first.fit(data[:3])
    first.save_checkpoint(tmp_path / "checkpoint")
    second = Trainer.resume(tmp_path / "checkpoint", threads=2)
    second.fit(data[3:])
    for name, wanted in weights(whole).items():
        np.testing.assert_array_equal(weights(second)[name], wanted, err_msg=name)


def test_divergence_names_its_layer_and_is_undone(model):
    trainer, [(x, truth)] = Trainer(model, "tuned"), mini_batches((4, 16, 16))
    before = weights(trainer)
    with pytest.raises(Diverged, match="layer_0"):
        trainer.step(np.full_like(x, 3e38), truth)
    for name, wanted in before.items():
        np.testing.assert_array_equal(weights(trainer)[name], wanted, err_msg=name)
    assert trainer.step(x, truth) == Trainer(model, "tuned").step(x, truth)


@pytest.mark.parametrize(("filters", "compiles"), [(4, False), (48, True)])
def test_only_a_large_step_loads_the_compiler(tmp_path, filters, compiles):
    (path := tmp_path / "net.cfg").write_text(CFG.format(filters=filters))
    script = (
        "import sys, numpy, ir_convert\n"
        "trainer = ir_convert.Trainer(ir_convert.load(sys.argv[1]))\n"
        "trainer.fit([(numpy.ones((4, 3, 16, 16)), numpy.arange(4))] * 2)\n"
        "print('numba' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script, path], capture_output=True, check=True)
    assert done.stdout.split() == [str(compiles).encode()]
