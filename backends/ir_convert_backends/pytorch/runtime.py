"""What the engine and the learner share: a device, and a graph as a list of PyTorch calls.

Each call is the expression that generated source would hold, so the mapping exists once.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ir_convert.backend import RuntimeMissing
from ir_convert.errors import ModelError, require
from ir_convert.graph import Array, Call, Graph, Node
from ir_convert.source import Body
from ir_convert.training.learner import Device
from ir_convert_backends.pytorch.table import TABLE
from ir_convert_backends.pytorch.writer import ModuleWriter

try:
    import torch

    from ir_convert_backends.pytorch import helpers
except ImportError:
    raise RuntimeMissing("PyTorch is not installed: pip install torch") from None

Function = Callable[..., torch.Tensor]


class TorchDevice(Device):
    """Opening one sets the thread count, and for CUDA turns TF32 off, in the whole process."""

    xp = torch

    def __init__(self, name: str | None, threads: int | None) -> None:
        self.place = _find(name or "cpu")
        self.block = 1 << 19 if self.place.type == "cpu" else 1 << 25
        if threads:
            torch.set_num_threads(threads)
        if self.place.type == "cuda":
            torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False

    def put(self, array: NDArray[Any]) -> torch.Tensor:
        shareable = array.flags.writeable and array.flags.aligned and array.flags.c_contiguous
        if not shareable or min(array.strides, default=0) < 0:
            array = array.copy()
        return torch.from_numpy(array).to(self.place)

    def get(self, array: torch.Tensor) -> Array:
        return array.numpy(force=True)

    def add_scaled(self, target: torch.Tensor, factor: float, source: torch.Tensor) -> None:
        target.add_(source, alpha=factor)


def _find(name: str) -> torch.device:
    try:
        place = torch.device(name)
    except RuntimeError:
        raise ModelError(f"PyTorch has no device {name[:80]!r}: use cpu, cuda or cuda:N") from None
    require(place.type in ("cpu", "cuda"), f"irconv does not run on {name}: use cpu or cuda")
    if place.type == "cuda":
        built = torch.backends.cuda.is_built()  # type: ignore[no-untyped-call]
        require(built, "this PyTorch has no CUDA: install a CUDA build of it, or use device cpu")
        count = torch.cuda.device_count()
        require(count, "PyTorch finds no GPU: check the driver with nvidia-smi, or use device cpu")
        require((place.index or 0) < count, f"there is no {name}: use cuda:0 to cuda:{count - 1}")
    return place


@contextmanager
def memory_faults() -> Iterator[None]:
    try:
        yield
    except torch.cuda.OutOfMemoryError:
        advice = "use fewer images at a time (in training, more subdivisions)"
        raise ModelError(f"the GPU is out of memory: {advice}") from None


def supports(call: Call) -> bool:
    return call.op != "Dropout" and TABLE.supports(call)


class Program:
    """A legalized graph. `own` may give a node's function in place of the table's."""

    def __init__(
        self,
        graph: Graph,
        device: TorchDevice,
        stored: Mapping[str, torch.Tensor],
        own: Callable[[Node], Function | None] = lambda node: None,
    ) -> None:
        """`stored` holds those parameters that are on the device already."""
        self._outputs, writer = graph.outputs, _CallWriter(graph)
        self._stored = {
            name: stored[name] if name in stored else device.put(np.asarray(parameter.data))
            for name, parameter in graph.parameters.items()
        }
        self._steps = [
            (node, own(node) or writer.function(node), graph.last_uses(node))
            for node in graph.nodes
        ]

    def __call__(self, inputs: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        values = {**self._stored, **inputs}
        for node, function, finished in self._steps:
            try:
                values[node.output] = function(*map(values.get, node.inputs))
            except torch.cuda.OutOfMemoryError:
                raise
            except (IndexError, RuntimeError) as fault:
                raise ModelError(f"{node}: PyTorch says: {str(fault).splitlines()[0]}") from None
            for name in finished:
                del values[name]
        return {name: values[name] for name in self._outputs}


class _Arguments(Body):
    """Names a node's inputs by position, so that none of the model's text is compiled."""

    positions: Mapping[str, int]

    def value(self, name: str) -> str:
        return f"x[{self.positions[name]}]"


class _CallWriter(ModuleWriter):
    """Makes the table's handlers speak in functional calls, with weights as arguments."""

    body: _Arguments

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.body = _Arguments(graph, str)

    def owns_weights(self, node: Node) -> bool:
        return False

    def helper(self, name: str) -> str:
        return f"helpers.{name}"

    def function(self, node: Node) -> Function:
        self.body.positions = {name: index for index, name in enumerate(node.inputs)}
        return _compiled(TABLE.handler(node)(self, node))


@lru_cache(1024)
def _compiled(expression: str) -> Function:
    names = {"torch": torch, "F": torch.nn.functional, "helpers": helpers}
    function: Function = eval(f"lambda *x: {expression}", names)
    return function
