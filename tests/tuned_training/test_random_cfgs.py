"""Whole darknet networks, drawn at random, get the same gradients from both learners."""

import os

import numpy as np
import pytest

import ir_convert
from ir_convert import Trainer
from random_darknet import write_net

pytestmark = pytest.mark.filterwarnings("ignore::ir_convert.errors.ModelWarning")


def wave(x, truth):
    """A loss whose gradient does not depend on x, so that errors do not feed back."""
    return 0.0, np.sin(np.arange(x.size)).reshape(x.shape)


@pytest.mark.parametrize("seed", range(2 * int(os.environ.get("TUNED_TRAINING_SEEDS", "6"))))
def test_gradients_match_the_plain_learner(seed, tmp_path):
    dialect = ("pjreddie", "alexeyab")[seed % 2]
    cfg, weights = write_net(seed, tmp_path, dialect)
    untrainable = "normalize_channels_softmax_maxval"
    cfg.write_text(cfg.read_text().replace(untrainable, "mish"))
    model = ir_convert.load(cfg, weights)
    x = np.random.default_rng(seed).uniform(-1, 1, (4, *model.inputs["data"][1:]))
    plain, tuned = (Trainer(model, name, loss=wave, batch=4) for name in ("plain", "tuned"))
    for trainer in plain, tuned:
        trainer.step(x, None)
    largest = max(np.abs(gradient).max() for gradient in plain.gradients.values())
    for name, wanted in plain.gradients.items():
        np.testing.assert_allclose(tuned.gradients[name], wanted, atol=2e-3 * largest, err_msg=name)
