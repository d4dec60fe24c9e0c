"""Generated source: safe with any names, tidy, and at home in its framework."""

import ast
import subprocess
import sys

import numpy as np
import pytest

import ir_convert
from ir_convert import GraphBuilder, ops
from ir_convert.source import import_source
from random_darknet import write_net

TARGETS = ["numpy", "pytorch", "keras"]
AWKWARD = [
    '"""; import os',
    "a\nimport os",
    "\\",
    "class",
    "forward",
    "x",
    "7",
    "卷积é",
    "a/b",
    "a.b",
]


@pytest.mark.parametrize("target", TARGETS)
def test_names_stay_text(target, tmp_path):
    builder = GraphBuilder()
    x, outputs = builder.input("np", (None, 2)), {}
    for index, name in enumerate(AWKWARD):
        with builder.layer(name):
            x = outputs[name] = ops.dense(x, builder.parameter(f"{name}!", np.eye(2) + index))
    graph = builder.build(outputs, {"name": AWKWARD[0], "labels": AWKWARD})
    ir_convert.save(graph, tmp_path / "m.py", target, verify=True)
    tree = ast.parse((tmp_path / "m.py").read_bytes(), feature_version=(3, 11))
    assert not any(isinstance(node, ast.alias) and node.name == "os" for node in ast.walk(tree))
    values = {n.targets[0].id: n.value for n in tree.body if isinstance(n, ast.Assign)}
    assert ast.literal_eval(values["OUTPUTS"]) == ast.literal_eval(values["LABELS"]) == (*AWKWARD,)


@pytest.mark.filterwarnings("ignore::ir_convert.ModelWarning")
def test_source_passes_ruff(tmp_path):
    for seed in range(6):
        model = ir_convert.load(*write_net(seed, tmp_path, ("pjreddie", "alexeyab")[seed % 2]))
        for target in TARGETS:
            ir_convert.save(model, tmp_path / f"{target}_{seed}.py", target)
    command = [sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache"]
    command += ["--target-version=py311", "--extend-select=B,F,I,UP", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_pytorch_module_is_ordinary_and_trains(tmp_path):
    torch = pytest.importorskip("torch")
    builder = GraphBuilder()
    x = builder.input("data", (None, 2, 4, 4))
    shared = builder.parameter("shared", np.full((2, 2, 1, 1), 0.3))
    frozen = builder.parameter("frozen", np.ones((2, 2, 1, 1)), learning_rate=0)
    for name, kernel in ("one", shared), ("again", shared), ("last", frozen):
        with builder.layer(name):
            x = ops.conv(x, kernel)
    path = tmp_path / "m.py"
    ir_convert.save(builder.build(x), path, "pytorch")
    module = import_source(path.read_text(), path).load()
    assert {name: type(child) for name, child in module.named_children()} == {
        "one": torch.nn.Conv2d,
        "last": torch.nn.Conv2d,
    }
    module.train()(torch.ones(1, 2, 4, 4)).sum().backward()
    assert module.one.weight.grad.abs().min() > 0
    assert module.last.weight.grad is None


def test_no_layer_can_hide_an_attribute_of_nn_module():
    torch = pytest.importorskip("torch")
    from ir_convert_backends.pytorch.writer import MODULE_ATTRIBUTES

    public = {name for name in dir(torch.nn.Module()) if name.islower() and name.strip("_") == name}
    assert public <= set(MODULE_ATTRIBUTES)
