"""Write PyTorch source. Only running it needs PyTorch."""

from pathlib import Path

from ir_convert.backend import Backend, Runner, RuntimeMissing
from ir_convert.graph import Graph
from ir_convert.passes.absorb_scale import absorb_scale
from ir_convert.passes.legalize import legalize
from ir_convert.source import open_source, write_source
from ir_convert_backends.pytorch.table import TABLE
from ir_convert_backends.pytorch.writer import ModuleWriter


def write(graph: Graph, path: Path) -> None:
    writer = ModuleWriter(legalize(absorb_scale(graph), TABLE.supports, "PyTorch", fold=True))
    text = writer.render(lambda node: TABLE.handler(node)(writer, node))
    write_source(path, text, writer.state)


def open_module(path: Path) -> Runner:
    try:
        import torch
    except ImportError:
        raise RuntimeMissing("PyTorch is not installed (pip install torch)") from None
    return torch.no_grad()(open_source(path, torch.tensor, lambda x: x.detach().numpy()))


BACKEND = Backend((".py", ".npz"), write, TABLE, open_module, "PyTorch")
