"""The table of layer types."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from ir_convert.draft import Tensor

if TYPE_CHECKING:
    from ir_convert.frontends.caffe.site import Site

MANY = 2**31
Build = Callable[["Site"], Tensor | Sequence[Tensor]]
B = TypeVar("B", bound=Build)


@dataclass(frozen=True)
class LayerType:
    build: Build
    blocks: tuple[str, ...]
    """The `*_param` blocks that it reads. As in Caffe, any other is ignored."""
    bottoms: tuple[int, int]
    """The least and the most that it takes."""
    learns: bool
    source: str
    """The Caffe that defines it."""


LAYERS: dict[str, LayerType] = {}
"""The computing layers, by type. Importing `layers` fills it."""


def layer_type(
    *names: str,
    reads: str = "",
    bottoms: int | tuple[int, int] = 1,
    learns: bool = False,
    source: str = "BVLC",
) -> Callable[[B], B]:
    """Register the function that builds these types. It returns the tops."""

    def register(build: B) -> B:
        counts = (bottoms, bottoms) if isinstance(bottoms, int) else bottoms
        kind = LayerType(build, (reads,) if reads else (), counts, learns, source)
        LAYERS.update(dict.fromkeys(names, kind))
        return build

    return register
