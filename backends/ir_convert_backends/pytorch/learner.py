"""The PyTorch learner: autograd runs the layers, on the trainer's own buffers."""

from collections.abc import Mapping
from functools import partial

from ir_convert.errors import require
from ir_convert.graph import Array, Call, Graph, Node
from ir_convert.passes.legalize import legalize
from ir_convert.training.learner import Device, Learner, carriers
from ir_convert_backends.pytorch.runtime import (
    Function,
    Program,
    TorchDevice,
    memory_faults,
    supports,
)

# isort: split
# Only now, since the runtime says what to do if PyTorch is missing.
import torch

from ir_convert_backends.pytorch.derivatives import OVERRIDES


def prepare(
    *, threads: int | None = None, device: str | None = None, mixed_precision: bool = False
) -> Learner:
    return TorchLearner(TorchDevice(device, threads), mixed_precision)


class TorchLearner:
    def __init__(self, device: TorchDevice, mixed_precision: bool) -> None:
        if mixed_precision and device.place.type == "cuda":
            recent = torch.cuda.get_device_capability(device.place) >= (8, 0)
            require(recent, "this GPU has no bfloat16: train without mixed precision")
        self.device: Device = device
        self._device, self._mixed_precision = device, mixed_precision

    def plan(
        self, graph: Graph, values: Mapping[str, torch.Tensor], sums: Mapping[str, torch.Tensor]
    ) -> TorchPlan:
        stored = {name: value.detach() for name, value in values.items()}
        for name, total in sums.items():
            stored[name].requires_grad_().grad = total  # autograd adds to a gradient in place
        # PyTorch's batch norm has no derivative by its statistics; its decomposition does.
        statistics = (name for n in graph.nodes if n.op == "BatchNorm" for name in n.inputs[1:3])
        decomposed = () if carriers(graph, sums).isdisjoint(statistics) else ("BatchNorm",)

        def supported(call: Call) -> bool:
            return OVERRIDES.supports(call) or (call.op not in decomposed and supports(call))

        program = Program(legalize(graph, supported, "PyTorch"), self._device, stored, _override)
        return TorchPlan(program, self._device, self._mixed_precision)


def _override(node: Node) -> Function | None:
    return partial(OVERRIDES.handler(node), **node.attrs) if OVERRIDES.supports(node) else None


class TorchPlan:
    def __init__(self, program: Program, device: TorchDevice, mixed_precision: bool) -> None:
        self._program, self._device, self._mixed_precision = program, device, mixed_precision
        self._outputs: dict[str, torch.Tensor] = {}

    def forward(self, inputs: Mapping[str, Array]) -> dict[str, torch.Tensor]:
        self._outputs = {}
        precision = torch.autocast(self._device.place.type, torch.bfloat16, self._mixed_precision)
        with memory_faults(), torch.enable_grad(), precision:
            outputs = self._program({name: self._laid_out(x) for name, x in inputs.items()})
            self._outputs = {name: y.float().contiguous() for name, y in outputs.items()}
        return {name: y.detach() for name, y in self._outputs.items()}

    def backward(self, deltas: Mapping[str, torch.Tensor]) -> None:
        outputs, self._outputs = self._outputs, {}
        names = [name for name in deltas if outputs[name].requires_grad]
        with memory_faults():
            torch.autograd.backward([outputs[k] for k in names], [deltas[k] for k in names])

    def _laid_out(self, array: Array) -> torch.Tensor:
        """Channels go last where PyTorch's convolutions prefer that: on CPUs and tensor cores."""
        x = self._device.put(array)
        if x.ndim == 4 and (x.is_cpu or self._mixed_precision):
            return x.to(memory_format=torch.channels_last, copy=True)
        return x
