"""Files of format version 1 must open in every later release. Never write them again."""

from pathlib import Path

import numpy as np
import pytest

import ir_convert

FOLDER = Path(__file__).with_name("format_1")
X = np.sin(np.arange(4 * 72, dtype=np.float32)).reshape(4, 2, 6, 6)
SCORES = [[0.4251859, 0.1411633, 0.3229629, 0.1106880]]


@pytest.mark.parametrize("name", ["model.pb", "model.json"])
def test_the_ir_opens(name):
    model = ir_convert.load(FOLDER / name)
    assert model.metadata == {"labels": ["a", "b", "c", "d"], "seen": 12}
    np.testing.assert_allclose(ir_convert.Session(model).run(X[:1])["scores"], SCORES, rtol=1e-4)


def test_the_checkpoint_resumes_with_its_momentum():
    trainer = ir_convert.Trainer.resume(FOLDER / "run.checkpoint")
    assert (trainer.extra, trainer.iteration) == ({"position": 12}, 3)
    losses = [trainer.step(X, [0, 1, 2, 3]) for _ in range(2)]
    assert losses == pytest.approx([3.395685, 2.898096], rel=1e-4)
