"""What a user relies on around the arithmetic: threads, forks, ownership, start-up and caching."""

import multiprocessing
import os
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ir_convert
from ir_convert import GraphBuilder, Session, ops
from ir_convert_backends.numpy.tuned.planner import make_plan, simplify

RNG = np.random.default_rng(0)
IMAGES = RNG.standard_normal((12, 1, 16, 40, 40), np.float32)


def conv(x, outputs, size=1):
    weight = x.builder.parameter("", RNG.standard_normal((outputs, x.shape[1], size, size)) / 10)
    return ops.conv(x, weight, pads=(size // 2,) * 4)


@pytest.fixture(scope="module")
def model():
    builder = GraphBuilder()
    x = builder.input("x", (None, 16, 40, 40))
    y = conv(ops.tanh(conv(x, 32, 3)), 8)
    return builder.build({"y": y, "x": x, "constant": builder.constant([1, 2]) * 2})


def close(a, b):
    return np.allclose(a, b, atol=1e-4)


def test_threads_share_a_session_while_it_switches_to_the_tuned_plan(model):
    expected = [Session(model, backend="plain").run(x)["y"] for x in IMAGES]
    session = Session(model, threads=2)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(session.run, [*IMAGES] * 8))
    assert all(close(got["y"], want) for got, want in zip(results, expected * 8, strict=True))


def test_results_are_the_callers_to_keep(model):
    session, x = Session(model, backend="tuned"), IMAGES[0].copy()
    first = session.run(x)
    kept = {name: value.copy() for name, value in first.items()}
    for value in session.run(x * 2).values():
        value[...] = 0
    assert all(np.array_equal(first[name], kept[name]) for name in kept)
    first["x"][...] = 0
    assert all(np.array_equal(value, kept[name]) for name, value in session.run(x).items())


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_session_survives_a_fork(model):
    session = Session(model, threads=2, backend="tuned")
    expected = session.run(IMAGES[0])["y"]
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(not close(session.run(IMAGES[0])["y"], expected)), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_plans_for_other_sizes_share_the_packed_weights():
    builder = GraphBuilder()
    session = Session(
        builder.build(conv(builder.input("x", (None, 1024, 1, 1)), 1024)), 1, backend="tuned"
    )
    session.run(np.zeros((6, 1024, 1, 1)))
    tracemalloc.start()
    session.run(np.zeros((12, 1024, 1, 1)))
    grown, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert grown < 1024 * 1024


def test_a_block_of_layers_needs_one_step_for_each_convolution():
    builder = GraphBuilder()
    x = ops.relu(conv(builder.input("x", (1, 16, 8, 8)), 16))
    statistics = builder.constant(np.zeros(16)), builder.constant(np.ones(16))
    y = ops.mish(ops.batch_norm(conv(x, 16), *statistics)) + x
    y = conv(ops.concat(ops.identity(x), y), 16)
    graph = builder.build(ops.max_pool(ops.leaky_relu(y), kernel=(2, 2), strides=(2, 2)))
    steps = make_plan(simplify(graph), 1).stages
    assert [step.kernel.name for step in steps[1:-1]] == ["direct"] * 3


def python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize(("side", "imports"), [(200, "False True"), (4, "False False")])
def test_only_a_second_run_of_some_size_imports_numba(model, tmp_path, side, imports):
    ir_convert.save(model, tmp_path / "model.pb")
    script = """if True:
        import sys, numpy, ir_convert
        session = ir_convert.Session(ir_convert.load(sys.argv[1]))
        for _ in range(2):
            session.run(numpy.zeros((1, 16, *[int(sys.argv[2])] * 2)))
            print("numba" in sys.modules)
    """
    assert python("-c", script, tmp_path / "model.pb", side).split() == imports.split()


COMPILE = "from ir_convert_backends.numpy.tuned.kernels.layout import transpose; transpose.address"


def test_kernels_are_compiled_once(tmp_path):
    settings = {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_DEBUG_CACHE": "1"}
    assert "data saved" in python("-c", COMPILE, **settings)
    assert "data saved" not in python("-c", COMPILE, **settings)


def test_kernels_compile_where_nothing_can_be_cached(tmp_path):
    (tmp_path / "file").touch()
    settings = {
        "NUMBA_CACHE_DIR": str(tmp_path / "file" / "cache"),
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        "NUMBA_DEBUG_CACHE": "1",
    }
    assert "data saved" not in python("-c", COMPILE, **settings)
