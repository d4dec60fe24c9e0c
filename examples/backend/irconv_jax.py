"""A whole backend: `irconv convert MODEL --to jax -o model.py` writes a pure JAX function.

It handles core ops only. Every other layer reaches it decomposed into these.
"""

from collections.abc import Callable
from math import prod
from pathlib import Path

from ir_convert.backend import Backend, OpTable
from ir_convert.graph import Call, Graph, Node
from ir_convert.passes.legalize import legalize
from ir_convert.source import (
    OPERATORS,
    Body,
    Identifiers,
    call,
    literal,
    open_source,
    render_module,
    write_source,
)

TABLE = OpTable[Callable[[Body, Node], str]]()
TEMPLATES = {  # inputs by position, attributes by name
    "Exp": "jnp.exp({})",
    "Floor": "jnp.floor({})",
    "Gather": "jnp.take({}, {}.astype(int), {axis})",
    "Greater": "jnp.greater({}, {}).astype(jnp.float32)",
    "Identity": "{}",
    "Log": "jnp.log({})",
    "Max": "jnp.maximum({}, {})",
    "Positions": "jnp.arange({}.shape[{axis}], dtype=jnp.float32)",
    "Sigmoid": "jax.nn.sigmoid({})",
    "TakeAlong": "jnp.take_along_axis({}, {}.astype(int), {axis})",
    "Tanh": "jnp.tanh({})",
    "Transpose": "{}.transpose({order})",
    "Where": "jnp.where({} != 0, {}, {})",
}
LOAD = """def load():
    with jnp.load(Path(__file__).with_suffix(".npz")) as stored:
        weights = {name: jnp.asarray(array) for name, array in stored.items()}
    return partial(jax.jit(forward), weights)
"""
IMPORTS = ["import jax", "import jax.numpy as jnp"]
IMPORTS += ["from functools import partial", "from pathlib import Path"]

TABLE.register(*OPERATORS)(Body.arithmetic)
TABLE.add("Slice", Body.sliced)


@TABLE.register(*TEMPLATES)
def from_template(body: Body, node: Node) -> str:
    attrs = {name: literal(value) for name, value in node.attrs.items()}
    return TEMPLATES[node.op].format(*body.values(node), **attrs)


def pairs(pads: tuple[int, ...]) -> tuple[tuple[int, ...], ...]:
    return tuple(pads[axis :: len(pads) // 2] for axis in range(len(pads) // 2))


@TABLE.register("Conv")
def conv(body: Body, node: Node) -> str:
    x, weight, *bias = body.values(node)
    text = call(
        "jax.lax.conv_general_dilated",
        *(x, weight, literal(node.attrs["strides"]), literal(pairs(node.attrs["pads"]))),
        rhs_dilation=node.attrs["dilations"],
        feature_group_count=node.attrs["groups"],
    )
    return f"{text} + {bias[0]}[:{', None' * len(node.shape[2:])}]" if bias else text


def is_plain(pooling: Call) -> bool:
    """Any other pooling is refused here, and so comes back as a Pad and a plain one."""
    return not any(pooling.attrs["pads"]) and pooling.attrs["rounding"] == "floor"


@TABLE.register("MaxPool", "AvgPool", when=is_plain)
def pool(body: Body, node: Node) -> str:
    window, strides = (literal((1, 1, *node.attrs[key])) for key in ("kernel", "strides"))
    rule = ("-jnp.inf", "jax.lax.max") if node.op == "MaxPool" else ("0.0", "jax.lax.add")
    text = call("jax.lax.reduce_window", *body.values(node), *rule, window, strides, '"VALID"')
    return text if node.op == "MaxPool" else f"{text} / {prod(node.attrs['kernel'])}"


@TABLE.register("Concat")
def concat(body: Body, node: Node) -> str:
    return call("jnp.concatenate", f"[{', '.join(body.values(node))}]", axis=node.attrs["axis"])


@TABLE.register("Pad")
def pad(body: Body, node: Node) -> str:
    pads = literal(pairs(node.attrs["pads"]))
    return call("jnp.pad", *body.values(node), pads, constant_values=node.attrs["value"])


@TABLE.register("Reduce")
def reduce(body: Body, node: Node) -> str:
    kind, axes, keep = (node.attrs[key] for key in ("kind", "axes", "keep"))
    return call(f"jnp.{kind}", *body.values(node), axis=axes, keepdims=keep)


@TABLE.register("Reshape")
def reshape(body: Body, node: Node) -> str:
    (x,) = body.values(node)
    sizes = (str(size or f"{x}.shape[{axis}]") for axis, size in enumerate(node.attrs["shape"]))
    return call(f"{x}.reshape", f"[{', '.join(sizes)}]")


def write(graph: Graph, path: Path) -> None:
    graph = legalize(graph, TABLE.supports, "JAX", fold=True)
    names = Identifiers()
    keys = {name: names.claim(name, "value") for name in graph.parameters}
    body = Body(graph, lambda name: f'w["{keys[name]}"]', reserved=["jax", "jnp", "w"])
    lines = body.lines(lambda node: TABLE.handler(node)(body, node), indent=4)
    forward = "\n".join([f"def forward({', '.join(['w', *body.arguments])}):", *lines])
    weights = {keys[name]: parameter.data for name, parameter in graph.parameters.items()}
    write_source(path, render_module(graph, "JAX", IMPORTS, [forward, LOAD]), weights)


BACKEND = Backend((".py", ".npz"), write, TABLE, open_source, "JAX")
