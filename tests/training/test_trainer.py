import gc
import runpy
import weakref
from pathlib import Path

import numpy as np
import pytest

import ir_convert
from ir_convert import GraphBuilder, ModelError, Session, Trainer, ops
from ir_convert.training.divergence import Diverged
from ir_convert.training.schedule import learning_rate
from ir_convert.training.settings import Settings

NET = "[net] batch=4 channels=2 height=6 width=6 learning_rate=0.05 "
CONV = "[convolutional] filters=4 size=3 pad=1 batch_normalize=1 activation=leaky "
END = "[avgpool] [connected] output=3 activation=linear [softmax] "
X = np.random.default_rng(0).normal(size=(4, 2, 6, 6)).astype("f4")
LABELS = np.array([0, 1, 2, 1])


def values(model):
    return {name: parameter.data for name, parameter in model.parameters.items()}


def changed(before, after):
    return {name for name, data in values(after).items() if (data != values(before)[name]).any()}


def linear(weight, **options):
    net = GraphBuilder()
    x = net.input("x", (None, np.shape(weight)[1]))
    return net.build({"y": ops.dense(x, net.parameter("w", weight, **options))})


def test_the_example_learns_and_exports(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "build_and_train.py"))
    assert float(capsys.readouterr().out.split()[-1].rstrip("%")) > 95
    assert {"stripes.onnx", "stripes.weights"} <= {file.name for file in tmp_path.iterdir()}


def test_a_snapshot_and_its_source_never_change(load_cfg, backend):
    model = load_cfg(NET + CONV + END)
    start = {name: data.copy() for name, data in values(model).items()}
    trainer = Trainer(model, backend)
    assert trainer.model.metadata["untrained"]
    trainer.step(X, LABELS)
    snapshot = trainer.model
    trainer.step(X, LABELS)
    np.testing.assert_equal(values(model), start)
    assert changed(snapshot, trainer.model) == set(start)
    assert snapshot.metadata["darknet"]["seen"] == 4 and "untrained" not in snapshot.metadata


def test_input_and_mini_batch_sizes_may_change(load_cfg, backend):
    trainer = Trainer(load_cfg(NET + CONV + END), backend)
    for x in X, X[:, :, :4], X[:3], X:
        assert np.isfinite(trainer.step(x, LABELS[: len(x)]))
    assert (trainer.seen, trainer.iteration) == (15, 4)


def test_subdivisions_add_up_to_one_batch(backend):
    model, x, truth = linear(np.ones((3, 6))), X[:, 0, 0], X[:, 1, 0, :3]
    whole, halves = (Trainer(model, backend, loss="sse", batch=4, subdivisions=n) for n in (1, 2))
    whole.step(x, truth)
    halves.step(x[:2], truth[:2])
    assert not changed(model, halves.model)
    halves.step(x[2:], truth[2:])
    np.testing.assert_allclose(halves.gradients["w"], (x.sum(1)[:, None] - truth).T @ x, 1e-5)
    np.testing.assert_allclose(values(halves.model)["w"], values(whole.model)["w"], 1e-6)


def test_adam_is_pytorchs_on_summed_gradients(backend):
    torch = pytest.importorskip("torch")
    x, truth = X[:, 0, 0], X[:, 1, 0, :3]
    model = linear(np.ones((3, 6)), decay=1)
    trainer = Trainer(model, backend, loss="sse", adam=True, learning_rate=0.1, decay=0.2)
    weight = torch.ones(3, 6, requires_grad=True)
    adam = torch.optim.Adam([weight], lr=0.1, eps=1e-6, weight_decay=0.2 * len(x))
    for _ in range(5):
        trainer.step(x, truth)
        adam.zero_grad()
        ((torch.tensor(x) @ weight.T - torch.tensor(truth)).square().sum() / 2).backward()
        adam.step()
    np.testing.assert_allclose(values(trainer.model)["w"], weight.detach(), rtol=1e-4)


def test_ema_alpha_replaces_the_weights_1000_updates_before_the_end():
    model, history = linear([[1.0]]), []
    options = {"loss": "sse", "batch": 1, "max_batches": 2006, "seen": 1001, "learning_rate": 0.1}
    plain, averaged = (Trainer(model, "plain", ema_alpha=alpha, **options) for alpha in (0, 0.75))
    while plain.iteration < 1006:
        assert not changed(plain.model, averaged.model)
        for trainer in plain, averaged:
            trainer.step([[1]], [[3]])
        history.append(values(plain.model)["w"].item())
    expected = np.dot(history[1:4], [0.75**2, 0.75 * 0.25, 0.25])
    assert values(averaged.model)["w"].item() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("settings", "rates"),
    [
        ({"burn_in": 4, "power": 2}, {1: 1 / 16, 4: 1}),
        ({"policy": "step", "step": 3, "scale": 0.5}, {2: 1, 3: 0.5, 7: 0.25}),
        ({"policy": "steps", "steps": [-1, 5], "scales": [0.1, 5]}, {1: 0.1, 5: 0.5}),
        ({"policy": "poly", "max_batches": 10, "power": 2}, {5: 0.25, 10: 0}),
        ({"policy": "sigmoid", "step": 5}, {5: 0.5, 10**6: 0}),
        (
            {"policy": "sgdr", "sgdr_cycle": 4, "learning_rate_min": 0},
            {2: 0.5, 4: 0, 8: 0.5, 12: 0},
        ),
        ({"policy": "sgdr", "max_batches": 4, "sgdr_mult": 1}, {4: 1e-5, 8: 1e-5}),
    ],
)
def test_policies(settings, rates):
    settings = Settings(learning_rate=1, **settings)
    assert {n: learning_rate(settings, n) for n in rates} == pytest.approx(rates)


def test_the_random_policy_is_seeded():
    rates = [learning_rate(Settings(policy="random", learning_rate=1), n) for n in range(500)]
    assert np.mean(rates) == pytest.approx(1 / 5, abs=0.04)
    assert rates[7] == learning_rate(Settings(policy="random", learning_rate=1), 7)


def test_dropout_is_seeded_and_scales_what_it_keeps(backend):
    net = GraphBuilder()
    x = net.input("x", (None, 4000)) * net.parameter("w", np.ones(4000))
    model = net.build(net.dropout(x, 0.2))

    def masks(seed, backend):
        trainer = Trainer(model, backend, loss=lambda y, _: (0, np.ones_like(y)), seed=seed)
        for _ in range(2):
            trainer.step(np.ones((1, 4000)), None)
            yield trainer.gradients["w"]

    first, second = masks(1, backend)
    assert set(first) == {0, 1.25} and first.mean() == pytest.approx(1, abs=0.03)
    assert (first != second).any() and (first != next(masks(2, backend))).any()
    np.testing.assert_equal(first, next(masks(1, "plain")))


def test_a_crop_layer_moves_and_flips(load_cfg):
    model = load_cfg("[net] channels=1 height=1 width=3 [crop] crop_width=2 flip=1 noadjust=1")
    windows = set()
    trainer = Trainer(model, "plain", loss=lambda y, _: (windows.add(tuple(y.flat)) or 0, y))
    trainer.fit([([[[[0, 1, 2]]]], None)] * 40)
    assert windows == {(0, 1), (1, 2), (2, 1), (1, 0)}


def test_alexeyab_freezes_what_comes_before_stopbackward(load_cfg, backend):
    model = load_cfg(f"{NET} {CONV} {CONV} stopbackward=1 {END}")
    trainer = Trainer(model, backend)
    trainer.step(X, LABELS)
    learnt = {name for name, gradient in trainer.gradients.items() if gradient.any()}
    assert learnt == {"layer_3.weight", "layer_3.bias"}
    only_decays = {"layer_1.weight", "layer_1.mean", "layer_1.variance"}
    assert changed(model, trainer.model) == only_decays | learnt


def test_alexeyabs_stopbackward_may_last_a_number_of_updates(load_cfg, backend):
    trainer, learns = Trainer(load_cfg(f"{NET} {CONV} {CONV} stopbackward=2 {END}"), backend), []
    for _ in range(4):
        trainer.step(X, LABELS)
        learns.append(trainer.gradients["layer_0.weight"].any())
    assert learns == [False, False, True, True]


def test_darknets_gelu_takes_its_slope_at_its_output(load_cfg, backend):
    torch = pytest.importorskip("torch")
    model = load_cfg("[net] inputs=3 [connected] output=5 activation=gelu")
    trainer = Trainer(model, backend, loss=lambda y, _: (0, np.ones_like(y)))
    trainer.step([[1, 2, -3]], None)
    y = torch.tensor(Session(model, backend="plain").run([[1, 2, -3]])["layer_0"][0])
    torch.nn.functional.gelu(y.requires_grad_(), approximate="tanh").sum().backward()
    np.testing.assert_allclose(trainer.gradients["layer_0.bias"], y.grad, atol=1e-5)


def test_the_rolling_rate_can_be_given(load_cfg, backend):
    trainer = Trainer(load_cfg(f"{NET} [batchnorm] {END}"), backend, rolling_rate=1)
    trainer.step(X, LABELS)
    variance = values(trainer.model)["layer_0.variance"]
    np.testing.assert_allclose(variance, X.var((0, 2, 3), ddof=1), 1e-5)


CAFFE = """
input: "data" input_shape { dim: 4 dim: 2 dim: 6 dim: 6 }
layer { name: "frozen" type: "Convolution" bottom: "data" top: "a" param { lr_mult: 0 }
        convolution_param { num_output: 4 kernel_size: 1 bias_term: false FILL } }
layer { name: "first" type: "Convolution" bottom: "a" top: "b" param { name: "shared" }
        convolution_param { num_output: 4 kernel_size: 3 bias_term: false FILL } }
layer { name: "norm" type: "BatchNorm" bottom: "b" top: "b" }
layer { name: "scale" type: "Scale" bottom: "b" top: "b" scale_param { bias_term: true } }
layer { name: "relu" type: "ReLU" bottom: "b" top: "b" }
layer { name: "second" type: "Convolution" bottom: "b" top: "c" param { name: "shared" }
        convolution_param { num_output: 4 kernel_size: 3 bias_term: false FILL } }
layer { name: "fc" type: "InnerProduct" bottom: "c" top: "fc"
        inner_product_param { num_output: 3 FILL } }
layer { name: "prob" type: "Softmax" bottom: "fc" top: "prob" }
""".replace("FILL", 'weight_filler { type: "xavier" }')


def test_a_caffe_model_trains(tmp_path, backend):
    (tmp_path / "net.prototxt").write_text(CAFFE)
    model = ir_convert.load(tmp_path / "net.prototxt")
    trainer = Trainer(model, backend, batch=4, learning_rate=0.02)
    losses = trainer.fit(X, LABELS, epochs=60)
    assert losses[-1] < losses[0] / 20
    assert Session(trainer.model, backend="plain").run(X)["prob"].argmax(1).tolist() == [0, 1, 2, 1]
    assert len(model.parameters) == 8
    assert set(model.parameters) - changed(model, trainer.model) == {model.nodes[0].inputs[1]}


def test_losses_attach_to_several_tensors(backend):
    net = GraphBuilder()
    x = net.input("x", (None, 2, 6, 6))
    model = net.build([net.conv(x, 3, name="cells"), net.dense(x, 1, name="size")])
    trainer = Trainer(model, backend, loss={"cells": "softmax", "size": "smooth"}, batch=4)
    truth = {"cells": (X[:, 0] > 0).astype(int), "size": np.arange(4.0)}
    before = Session(model, backend="plain").run(X)
    p = np.exp(before["cells"]) / np.exp(before["cells"]).sum(1, keepdims=True)
    entropy = -np.log(np.take_along_axis(p, truth["cells"][:, None], 1)).sum()
    error = abs(truth["size"] - before["size"][:, 0])
    smooth = np.where(error < 1, error**2, 2 * error - 1).sum()
    assert trainer.fit(X, truth) == pytest.approx([(entropy + smooth) / 2], rel=1e-5)


def test_fit_stops_at_max_batches(load_cfg):
    trainer = Trainer(load_cfg(NET + CONV + END), "plain", max_batches=3)
    assert len(trainer.fit(X, LABELS, epochs=9)) == 3
    with pytest.raises(ModelError, match="seen=0"):
        Trainer(trainer.model, "plain", max_batches=3).fit(X, LABELS)
    assert Trainer(trainer.model, "plain", max_batches=3, seen=0).fit(X, LABELS)


def test_a_chain_deeper_than_pythons_stack_trains(backend):
    net = GraphBuilder()
    x = net.input("x", (None, 1))
    for index in range(1500):
        x = x + net.parameter(str(index), [0])
    trainer = Trainer(net.build(x), backend, loss="sse")
    trainer.step([[0]], [[1]])
    assert trainer.gradients["0"] == -1


def test_divergence_names_the_layer_and_undoes_the_step(load_cfg, backend):
    plain = "[convolutional] filters=4 size=3 pad=1 activation=linear "
    trainer = Trainer(load_cfg(NET + plain + CONV + END), backend)
    trainer.step(X, LABELS)
    good = trainer.model
    with pytest.raises(Diverged, match=r"update 2 .*'layer_[01]'"):
        trainer.step(np.sign(X) * 3e38, LABELS)
    with pytest.raises(Diverged, match="input 'data' holds NaN"):
        trainer.step(X * np.nan, LABELS)
    assert not changed(good, trainer.model) and trainer.seen == 4
    assert np.isfinite(trainer.step(X, LABELS))


def test_a_gradient_that_is_not_finite_is_not_applied(backend):
    net = GraphBuilder()
    model = net.build({"y": ops.sqrt(net.dense(net.input("x", (None, 2)), 1, name="fc"))})
    trainer = Trainer(model, backend, loss="sse")
    with pytest.raises(Diverged, match=r"'fc'.*gradient"):
        trainer.step([[0, 0]], [[1]])
    assert not changed(model, trainer.model)


@pytest.mark.parametrize(
    ("truth", "message"),
    [
        (np.zeros((4, 5)), "the truth is 4x5: expected 4x3"),
        (np.zeros((3, 4)), "the truth is 3x4"),
        ([0, 1, 2, 3], "class 3 is not among the 3"),
        ([0, 1, -1, 2], "class -1"),
        (np.full((4, 3), np.nan), "NaN"),
        ({"other": LABELS}, "no entry 'layer_3'"),
    ],
)
def test_a_bad_truth_is_refused_and_changes_nothing(truth, message, load_cfg):
    model = load_cfg(NET + CONV + END)
    trainer = Trainer(model, "plain")
    with pytest.raises(ModelError, match=message):
        trainer.step(X, truth)
    assert not changed(model, trainer.model) and trainer.seen == 0


@pytest.mark.parametrize(
    ("words", "options", "message"),
    [
        (f"adversarial_lr=1 {CONV} {END}", {}, "adversarial_lr=1"),
        (f"{CONV} onlyforward=1 {END}", {}, "layer_0.*onlyforward=1"),
        (f"{CONV} [dropout] dropblock=1 {END}", {}, "DropBlock"),
        (f"{CONV} {END} [cost] type=masked", {}, "type=masked"),
        ("[lstm] output=3 [softmax]", {}, "recurrent"),
        (CONV, {}, "no loss layer"),
        (CONV, {"loss": "sofmax"}, "did you mean 'softmax'"),
        (f"policy=poly {END}", {}, "max_batches"),
        (f"policy=steps steps=1,2 scales=.1 {END}", {}, "scales"),
        (END, {"learning_rat": 1}, "did you mean 'learning_rate'"),
        (END, {"learning_rate": -1}, "at least 0"),
        (END, {"batch": 2.5}, "whole number"),
        (END, {"subdivisions": 8}, "less than subdivisions"),
        (END, {"device": "cuda"}, "use backend torch"),
        (END, {"mixed_precision": True}, "needs backend torch"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(words, options, message, load_cfg):
    with pytest.raises(ModelError, match=message):
        Trainer(load_cfg(NET + words), "plain", **options)


def test_batch_norm_of_one_value_is_refused(load_cfg):
    model = load_cfg(f"{NET} [connected] output=3 batch_normalize=1 [softmax]")
    with pytest.raises(ModelError, match="at least 2 images"):
        Trainer(model, "plain").step(X[:1], LABELS[:1])


def test_the_trainer_lets_go_of_the_weights_that_it_was_given(load_cfg):
    gc.disable()  # they must not wait for a collection
    try:
        model = load_cfg("[net] inputs=3 [connected] output=2 activation=linear [cost]")
        given = [weakref.ref(parameter.data) for parameter in model.parameters.values()]
        trainer = Trainer(model)
        trainer.step(np.ones((1, *model.inputs["data"][1:])), np.ones((1, 2)))
        del model
        assert given and all(reference() is None for reference in given)
    finally:
        gc.enable()
