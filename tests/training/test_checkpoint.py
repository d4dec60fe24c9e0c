import numpy as np
import pytest

from ir_convert import GraphBuilder, ModelError, Trainer

RANDOM = np.random.default_rng(0)
BATCHES = [(RANDOM.normal(size=(2, 1, 4, 4)), RANDOM.integers(3, size=2)) for _ in range(8)]
SETTINGS = {"batch": 4, "subdivisions": 2, "policy": "random", "learning_rate": 0.1, "seed": 5}


def small_model():
    net = GraphBuilder()
    x = net.conv(net.input("x", (None, 1, 4, 4)), 3, batch_norm=True, activation="mish")
    return net.build(net.dense(net.dropout(x), 3))


def trained(backend, batches, **settings):
    trainer = Trainer(small_model(), backend, loss="softmax", **SETTINGS | settings)
    trainer.fit(batches)
    return trainer


def flat(trainer):
    return np.concatenate([p.data.ravel() for p in trainer.model.parameters.values()])


@pytest.mark.parametrize("adam", [False, True])
@pytest.mark.parametrize("stop", [0, 3, 4])
def test_resuming_is_bit_exact(stop, adam, backend, tmp_path):
    trained(backend, BATCHES[:stop], adam=adam).save_checkpoint(tmp_path / "run", {"at": stop})
    resumed = Trainer.resume(tmp_path / "run", backend)
    resumed.fit(BATCHES[resumed.extra["at"] :])
    unbroken = trained(backend, BATCHES, adam=adam)
    np.testing.assert_array_equal(flat(resumed), flat(unbroken))
    assert (resumed.seen, resumed.batch_loss) == (unbroken.seen, unbroken.batch_loss)
    assert [file.name for file in tmp_path.iterdir()] == ["run"]


@pytest.mark.parametrize(("first", "second"), [("plain", "torch"), ("torch", "plain")])
def test_a_checkpoint_moves_between_backends(first, second, tmp_path):
    pytest.importorskip("torch")
    trained(first, BATCHES[:3]).save_checkpoint(tmp_path / "run")
    resumed = Trainer.resume(tmp_path / "run", second)
    resumed.fit(BATCHES[3:])
    np.testing.assert_allclose(flat(resumed), flat(trained(first, BATCHES)), atol=1e-5)


def test_weights_that_overflowed_do_not_replace_a_good_checkpoint(tmp_path):
    path = tmp_path / "run"
    trained("plain", BATCHES[:2]).save_checkpoint(path)
    good = path.read_bytes()
    with pytest.raises(ModelError, match="left as it is"):
        trained("plain", BATCHES[:2], policy="constant", learning_rate=1e40).save_checkpoint(path)
    assert path.read_bytes() == good


def test_a_damaged_file_is_refused(tmp_path):
    path = tmp_path / "run"
    trained("plain", BATCHES[:2]).save_checkpoint(path)
    good = path.read_bytes()
    at = good.index(b"momentum.npy") + 200
    for damaged in b"", b"text", good[:-100], good[:at] + b"\xff\xfe" + good[at + 2 :]:
        path.write_bytes(damaged)
        with pytest.raises(ModelError, match="run"):
            Trainer.resume(path, "plain")


def test_a_loss_function_must_be_given_again(tmp_path):
    def loss(y, truth):
        return 0, y

    Trainer(small_model(), "plain", loss=loss).save_checkpoint(tmp_path / "run")
    with pytest.raises(ModelError, match="give it again"):
        Trainer.resume(tmp_path / "run", "plain")
    assert Trainer.resume(tmp_path / "run", "plain", loss=loss).step(*BATCHES[0]) == 0
