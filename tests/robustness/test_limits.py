"""Past a limit, a refusal comes before any allocation. Below it, depth is no obstacle."""

import subprocess
import sys

import numpy as np
import pytest

import ir_convert
from ir_convert.limits import MAX_TEXT_BYTES
from scaling import chain

NET = "[net]\nchannels=3\nheight=8\nwidth=8\n"
INPUT = 'input: "data" input_shape { dim: 1 dim: 3 dim: 8 dim: 8 }\n'
DENSE = 'layer {{ name: "f{0}" type: "InnerProduct" bottom: "data" top: "f{0}" '
DENSE += "inner_product_param {{ num_output: {1} }} }}\n"
TOO_MUCH = {
    "tensor.cfg": NET.replace("=8", "=100000") + "[maxpool]",
    "kernel.cfg": NET + "[connected]\noutput=2000000000",
    "weights.cfg": NET + "[connected]\noutput=20000\n" * 4,
    "padding.cfg": NET + "[maxpool]\npadding=2000000000\nstride=2000000000",
    "tensor.prototxt": INPUT.replace("8", "100000") + DENSE.format(0, 1),
    "weights.prototxt": INPUT + "".join(DENSE.format(i, 1_000_000) for i in range(9)),
    "overhang.prototxt": INPUT
    + 'layer { type: "Pooling" bottom: "data" top: "p" '
    + "pooling_param { kernel_size: 2 stride: 65536 } }",
    "nesting.prototxt": "a {" * 100_000,
    "text.cfg": NET + "#" * MAX_TEXT_BYTES,
}
UNDER_A_CAP = """
import resource, sys, ir_convert, ir_convert.frontends.caffe, ir_convert.frontends.darknet.reader
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (300 << 20),) * 2)
for path in sys.argv[1:]:
    try:
        print(path, ir_convert.load(path))
    except (ir_convert.ModelError, MemoryError) as fault:
        print(path, str(fault).replace("\\n", " "))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap needs Linux")
def test_refusals_fit_under_a_memory_cap(tmp_path):
    for name, text in TOO_MUCH.items():
        (tmp_path / name).write_text(text)
    command = [sys.executable, "-c", UNDER_A_CAP, *TOO_MUCH]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    lines = done.stdout.splitlines()
    assert (len(lines), [line for line in lines if "limit" not in line]) == (len(TOO_MUCH), [])


def test_a_chain_deeper_than_the_recursion_limit(tmp_path):
    (tmp_path / "a.cfg").write_text(chain(sys.getrecursionlimit() + 100, 2))
    model, x = ir_convert.load(tmp_path / "a.cfg"), np.ones((1, 2, 4, 4), np.float32)
    for name in ("m.pb", "m.onnx"):
        assert ir_convert.save(model, tmp_path / name, verify=True).difference < 1e-4
    (y,) = ir_convert.Session(model).run(x).values()
    assert ir_convert.Trainer(model).step(x, x) == pytest.approx(np.square(y - x).sum(), rel=1e-3)
