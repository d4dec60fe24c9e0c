"""The check behind `convert`: correct exports pass, wrong ones fail, and blind runs say so."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ir_convert import GraphBuilder, ModelError, Session, ops, save
from ir_convert.backend import Backend, RuntimeMissing, find_backend
from ir_convert.comparing import compare_export, difference
from ir_convert.passes.resize import pin, resize

RANDOM = np.random.default_rng(0)
KERNEL = RANDOM.normal(size=(8, 3, 3, 3))


def network(head, size=24, batch=None):
    builder = GraphBuilder()
    x = builder.input("data", (batch, 3, size, size))
    features = builder.name(ops.conv(x, builder.parameter("kernel", KERNEL)), "features")
    return builder.build({"y": head(features)})


def target(error=0.0, after=lambda outputs: outputs):
    """A backend whose runtime is the engine, with every weight off by about `error` of itself."""
    written = {}

    def write(graph, path):
        random = np.random.default_rng(1)
        parameters = {
            name: replace(p, data=(p.data * random.normal(1, error, p.data.shape)).astype("f4"))
            for name, p in graph.parameters.items()
            if p.kind == "weight"
        }
        written[path] = replace(graph, parameters={**graph.parameters, **parameters})

    def open_written(path):
        return lambda inputs: after(Session(written[path], backend="plain").run(inputs))

    return Backend((".x",), write, open=open_written, runtime="a stand-in")


def check(model, backend):
    backend.write(model, Path("model.x"))
    return compare_export(model, backend, Path("model.x"))


def ranking(x):
    return ops.top_indices(ops.flatten(x), count=3000)


def mask(x):
    return ops.reduce(x, kind="sum", axes=(1,)) - 1 > 0


def cancelling(x):
    return (x + 1e5) - 1e5


def saturated(x):
    return ops.softmax(ops.flatten(x) * 1e7)


def nothing_detected(x):
    rows = x.reshape(-1, 4)
    return ops.compress(rows, ops.reduce(rows, kind="max", axes=(1,), keep=False) > 1e6)


def undefined(x):
    return ops.log(-ops.absolute(x) - 1)


HEADS = [ops.relu, ranking, mask, cancelling, saturated, nothing_detected, undefined]


@pytest.mark.parametrize("head", HEADS)
def test_differences_of_rounding_pass(head):
    comparison = check(network(head, size=96), target(error=2e-7))
    assert comparison.report.startswith("verified")


@pytest.mark.parametrize("head", HEADS)
def test_wrong_weights_fail_whatever_the_head_hides(head):
    with pytest.raises(ModelError, match="mismatch"):
        check(network(head), target(error=5e-3))


@pytest.mark.parametrize("head", [ranking, cancelling])
def test_those_heads_do_go_past_the_plain_tolerance(head):
    assert "rounding explain" in check(network(head, size=96), target(error=2e-7)).report


@pytest.mark.parametrize("head", [saturated, nothing_detected, undefined])
def test_the_report_says_when_it_had_to_look_behind_the_outputs(head):
    report = check(network(head), target()).report
    assert "'y' came out too flat" in report and "a second export was cut at" in report


def test_a_model_that_shows_nothing_is_not_called_verified():
    builder = GraphBuilder()
    model = builder.build({"y": builder.input("data", (1, 8)) * float("nan")})
    comparison = check(model, target())
    assert comparison.difference is None and comparison.report.startswith("not verified")


def test_a_sigmoid_near_zero_passes_in_onnx_runtime(tmp_path):
    model = network(lambda x: ops.sigmoid(ops.tanh(x) - 17))
    assert save(model, tmp_path / "model.onnx", verify=True).report.startswith("verified")


def test_outputs_may_have_other_names_and_another_order():
    def renamed(outputs):
        return {f"layer_{i}": array for i, array in enumerate(reversed(outputs.values()))}

    model = network(ops.relu)
    model = replace(model, outputs={**model.outputs, "features": model.shapes["features"]})
    assert check(model, target(after=renamed)).difference == 0
    with pytest.raises(ModelError, match="mismatch"):
        check(model, target(0.01, renamed))


@pytest.mark.parametrize(
    ("after", "message"),
    [
        (lambda outputs: {}, "no output like 'y'"),
        (lambda outputs: {"y": outputs["y"] * np.nan}, "not finite"),
        (lambda outputs: {"y": outputs["y"][:, :4]}, "is 1x4x22x22, and should be 1x8x22x22"),
        (lambda outputs: 1 / 0, "a stand-in cannot run the export: ZeroDivisionError"),
    ],
)
def test_broken_results_are_named(after, message):
    with pytest.raises(ModelError, match=message):
        check(network(ops.relu), target(after=after))


def test_a_target_that_fixed_the_batch_gets_that_batch(tmp_path):
    model = resize(network(ops.relu), {"data": (5, 3, 24, 24)})
    save(pin(model), tmp_path / "model.onnx")
    assert compare_export(model, find_backend("onnx"), tmp_path / "model.onnx").difference < 1e-5


def test_a_free_height_and_width(tmp_path):
    builder = GraphBuilder()
    x = builder.input("data", (None, 3, None, None))
    model = builder.build({"y": ops.upsample(x)})
    assert save(model, tmp_path / "model.onnx", verify=True).difference == 0


def test_a_runtime_may_overflow_on_the_large_input_alone():
    def overflowing(outputs):
        return {"y": np.where(outputs["y"] > 100, np.nan, outputs["y"])}

    report = check(network(ops.relu), target(after=overflowing)).report
    assert "on 2 seeded inputs" in report and "overflowed" in report


def test_a_missing_runtime_is_reported():
    def absent(path):
        raise RuntimeMissing("it is not installed")

    comparison = check(network(ops.relu), replace(target(), open=absent))
    assert (comparison.difference, comparison.report) == (None, "not verified: it is not installed")


def test_difference_is_a_share_of_the_largest_value():
    lowest = np.finfo("f4").min
    expected = np.array([4, 1, np.nan, lowest], "f4")
    assert difference(expected, np.array([4, 2, np.nan, lowest], "f4")) == 0.25
    assert difference(expected, np.array([4, 1, 0, lowest], "f4")) == np.inf
