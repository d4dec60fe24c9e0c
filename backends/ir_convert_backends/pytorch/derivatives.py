"""The ops whose backward pass in PyTorch is not darknet's, or which bfloat16 would spoil."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ir_convert.backend import OpTable
from ir_convert.opdef import Ints, single
from ir_convert.ops.spatial import LOWEST
from ir_convert.training.learner import is_rolling

OVERRIDES = OpTable[Any]()
"""Functions of a node's inputs and attributes."""


def _deviation(variance: Tensor, epsilon: float, outside: bool) -> Tensor:
    return variance.sqrt() + epsilon if outside else (variance + epsilon).sqrt()


class _BatchNorm(torch.autograd.Function):
    """darknet's batch norm. PyTorch's fused kernels do the work, given darknet's divisors."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        gain: Tensor,
        bias: Tensor | None,
        rolling: tuple[Tensor, Tensor],
        attrs: Mapping[str, Any],
    ) -> Tensor:
        count = x.numel() // x.shape[1]
        # This moves the rolling variance by the N - 1 form, and returns the N form.
        mean, variance = torch.batch_norm_update_stats(x, *rolling, attrs["rolling_rate"])
        variance *= count / (count - 1)
        divisor = _deviation(variance, attrs["epsilon"], attrs["epsilon_outside"])
        ctx.save_for_backward(x, gain, mean, variance, divisor)
        ctx.attrs = attrs
        no_variance = torch.zeros_like(mean)  # with an epsilon of 1, the kernel divides by 1
        return functional.batch_norm(x, mean, no_variance, gain / divisor, bias, eps=1)

    @staticmethod
    def backward(ctx: Any, delta: Tensor) -> tuple[Tensor | None, ...]:
        x, gain, mean, variance, divisor = ctx.saved_tensors
        epsilon, wanted = ctx.attrs["gradient_epsilon"], ctx.needs_input_grad
        inverse = (variance + epsilon).rsqrt()
        x_delta, gain_delta, bias_delta = torch.ops.aten.native_batch_norm_backward(
            delta, x, gain, None, None, mean, inverse, True, epsilon, [wanted[0], True, True]
        )
        if wanted[0] and ctx.attrs["gradient_epsilon_outside"]:
            excess = gain * (1 / _deviation(variance, epsilon, True) - inverse)
            x_delta.addcmul_(delta, excess.reshape(-1, *[1] * (x.ndim - 2)).to(x.dtype))
        gain_delta /= inverse * divisor
        return x_delta, gain_delta, bias_delta if wanted[2] else None, None, None


@OVERRIDES.register("BatchNorm", when=is_rolling)
def batch_norm(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    gain: Tensor | None = None,
    bias: Tensor | None = None,
    **attrs: Any,
) -> Any:
    gain = torch.ones_like(mean) if gain is None else gain
    return _BatchNorm.apply(x, gain, bias, (mean, variance), attrs)


class _Detour(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, value: Tensor, path: Tensor) -> Tensor:
        return value.view_as(value)

    @staticmethod
    def backward(ctx: Any, delta: Tensor) -> tuple[None, Tensor]:
        return None, delta


@OVERRIDES.register("Detour")
def detour(value: Tensor, path: Tensor | None = None) -> Any:
    value = value.detach()
    return value if path is None else _Detour.apply(value, path)


# PyTorch shares a delta between equal values, and its clamp has slope 1 at the bounds.
OVERRIDES.add("Max", lambda a, b: torch.where(a <= b, b, a))
OVERRIDES.add("Min", lambda a, b: torch.where(a >= b, b, a))


@OVERRIDES.register("Clip")
def clip(x: Tensor, *, low: float, high: float) -> Tensor:
    return functional.hardtanh(x, min(low, high), high)


@OVERRIDES.register("Reduce", when=lambda call: call.attrs["kind"] == "max")
def first_maximum(x: Tensor, *, kind: str, axes: Ints, keep: bool) -> Tensor:
    for axis in sorted((axis % x.ndim for axis in axes), reverse=True):
        x = x.max(axis, keepdim=keep).values
    return x


@OVERRIDES.register("Softmax")
def softmax(x: Tensor, *, axis: int) -> Tensor:
    return x.softmax(axis, dtype=torch.float32)


@OVERRIDES.register("Pad", when=lambda call: call.attrs["value"] == single(LOWEST))
def pad_with_lowest(x: Tensor, *, pads: Ints, value: float) -> Tensor:
    last_first = [count for axis in reversed(range(x.ndim)) for count in pads[axis :: x.ndim]]
    return functional.pad(x, last_first, value=torch.finfo(x.dtype).min)
