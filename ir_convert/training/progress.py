"""Where a run stands. With the seed, this also settles every random draw."""

from dataclasses import dataclass
from numbers import Integral
from typing import Self

from ir_convert.errors import ModelError
from ir_convert.frontends.darknet.dialect import PJREDDIE
from ir_convert.graph import Graph
from ir_convert.training.settings import Settings, dialect_of


@dataclass(frozen=True)
class Progress:
    seen: int = 0
    """The images up to the latest update."""
    iteration: int = 0
    updates: int = 0
    """Those of this run, whereas `iteration` includes those that the model came with."""
    batch_loss: float | None = None
    steps: int = 0
    """This rank's mini-batches since the latest update; `images` and `loss` are their totals."""
    images: int = 0
    loss: float = 0.0
    skipped: int = 0
    """Mini-batches that the current batch is short of."""

    def __post_init__(self) -> None:
        for name in "seen", "iteration", "updates", "steps", "images", "skipped":
            value = getattr(self, name)
            if not isinstance(value, Integral) or int(value) < 0:
                raise ModelError(f"{name} must be a count, not {value!r}")
            object.__setattr__(self, name, int(value))

    @classmethod
    def start(cls, model: Graph, settings: Settings, seen: int | None, ranks: int) -> Self:
        if seen is None:
            seen = model.metadata.get("darknet", model.metadata).get("seen", 0)
        iteration, skipped = divmod(cls(seen).seen // settings.mini_batch, settings.subdivisions)
        # pjreddie's darknet updates whenever `seen` completes a batch, so its first may be short.
        follows_seen = dialect_of(model) is PJREDDIE and ranks == 1
        return cls(seen, iteration, skipped=skipped if follows_seen else 0)
