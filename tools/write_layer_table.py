"""Write docs/layers.md from the code. With --check, fail instead if it is out of date."""

import inspect
import sys
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from ir_convert.diagnostics.support import as_markdown, op_support
from ir_convert.frontends.caffe import LAYERS
from ir_convert.frontends.darknet.activations import ACTIVATIONS
from ir_convert.frontends.darknet.assemble import SECTIONS
from ir_convert.frontends.darknet.dialect import DIALECTS
from ir_convert.opdef import OPS, Op

PAGE = Path(__file__).resolve().parent.parent / "docs" / "layers.md"
BACKENDS = ("onnx", "pytorch", "numpy", "keras", "caffe", "darknet", "mmdnn")


def listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in sorted(names, key=str.lower))


def table(heading: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [heading, ["---"] * len(heading), *rows])


def caffe_layers() -> str:
    by_source = defaultdict(list)
    for name, layer in LAYERS.items():
        by_source[layer.source].append(name)
    rows = ([source, listed(names)] for source, names in sorted(by_source.items()))
    return table(["Defined by", "Types"], rows)


def darknet_layers() -> str:
    sections, activations, rows = set(SECTIONS), set(ACTIVATIONS), []
    for name, dialect in DIALECTS.items():
        own = dialect.own_sections & sections, dialect.own_activations
        rows.append([f"{name} only", *map(listed, own)])
        sections, activations = sections - own[0], activations - own[1]
    both = ["both", listed(sections), listed(activations)]
    return table(["Fork", "Sections", "Activations"], [both, *rows])


def op_row(op: Op) -> list[str]:
    signature = inspect.signature(op.function)
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    call = f"`{op.function.__name__}{inspect.Signature(bare)}`"
    meaning = " ".join((op.__doc__ or "").split()).replace("*", r"\*")
    return [f"**{op.name}**" if op.is_core else op.name, call, meaning]


def page() -> str:
    parts = [
        "# Layers and ops",
        "`python tools/write_layer_table.py` writes this page from the code.",
        "## Caffe layers",
        "Data, loss and accuracy layers are handled as [caffe.md](caffe.md) describes.",
        caffe_layers(),
        "## darknet sections",
        "[darknet.md](darknet.md#refused) lists what is refused.",
        darknet_layers(),
        "## Ops",
        "Each is a function in `ir_convert.ops`, with inputs before the `*` and attributes after. "
        "Core ops are in bold; every other has a decomposition into them.",
        table(["Op", "Function", "Result"], (op_row(OPS[name]) for name in sorted(OPS))),
        "## What each target can express",
        as_markdown(op_support(BACKENDS)),
    ]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    if "--check" not in sys.argv[1:]:
        PAGE.write_bytes(page().encode())
    elif PAGE.read_text("utf-8") != page():
        sys.exit(f"{PAGE.name} is out of date: run tools/write_layer_table.py")
