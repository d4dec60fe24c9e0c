"""The processes of a data-parallel job, as torchrun starts them."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ir_convert.backend import RuntimeMissing
from ir_convert.errors import ModelError, require
from ir_convert.training.learner import DeviceArray


class Group:
    """The ranks that train together. This one is a process on its own."""

    rank = 0
    size = 1

    def add_up(self, array: DeviceArray) -> None:
        """Replace the array, on every rank, by the sum of all ranks' arrays."""

    def gather(self, *numbers: float) -> list[list[float]]:
        """Every rank's numbers, in order of rank."""
        return [list(numbers)]

    def any(self, flag: bool) -> bool:
        """Whether any rank raises the flag: how ranks agree to stop."""
        return any(raised for (raised,) in self.gather(flag))


class _TorchGroup(Group):
    def __init__(self, torch: Any, device: str) -> None:
        self._torch, self._device = torch, device
        self.rank, self.size = torch.distributed.get_rank(), torch.distributed.get_world_size()

    def add_up(self, array: DeviceArray) -> None:
        try:
            self._torch.distributed.all_reduce(self._torch.as_tensor(array))
        except RuntimeError as fault:
            raise ModelError(
                f"rank {self.rank} lost touch with another rank, which has probably died: start "
                f"the job again to resume from its checkpoint ({_gist(fault)})"
            ) from None

    def gather(self, *numbers: float) -> list[list[float]]:
        torch = self._torch
        table = torch.zeros(self.size, len(numbers), dtype=torch.float64, device=self._device)
        table[self.rank] = table.new_tensor(numbers)
        self.add_up(table)
        rows: list[list[float]] = table.tolist()
        return rows


@contextmanager
def join(device: str | None = None) -> Iterator[Group]:
    """Join the job that torchrun describes in the environment, or else be a group of one.

    With `device` "cuda", each rank takes the GPU of its local number.
    """
    if os.environ.get("WORLD_SIZE", "1") == "1" or "RANK" not in os.environ:
        yield Group()
        return
    try:
        import torch
    except ImportError:
        raise RuntimeMissing("several ranks need PyTorch: pip install torch") from None
    on_gpu = (device or "").startswith("cuda")
    if on_gpu:
        require(device == "cuda", f"under torchrun each rank picks its GPU: use cuda, not {device}")
        local, count = int(os.environ.get("LOCAL_RANK", "0")), torch.cuda.device_count()
        require(local < count, f"local rank {local} has no GPU: PyTorch finds {count} here")
        torch.cuda.set_device(local)
    try:
        torch.distributed.init_process_group("nccl" if on_gpu else "gloo")
    except (RuntimeError, ValueError) as fault:
        raise ModelError(f"the ranks could not meet: {_gist(fault)}") from None
    try:
        yield _TorchGroup(torch, "cuda" if on_gpu else "cpu")
    finally:
        torch.distributed.destroy_process_group()


def _gist(fault: Exception) -> str:
    """The first sentence, less the place in PyTorch's source that leads it."""
    return re.split(r"\n|\. ", re.sub(r"^\[.*?\] ", "", str(fault)))[0][:200]
