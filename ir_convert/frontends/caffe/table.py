"""The table of layer types."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ir_convert.draft import Tensor
from ir_convert.errors import ModelError

if TYPE_CHECKING:
    from ir_convert.frontends.caffe.site import Site

MANY = 2**31
Build = Callable[["Site"], Tensor | Sequence[Tensor]]


@dataclass(frozen=True)
class LayerType:
    build: Build
    block: str
    """The `*_param` block that it reads. As in Caffe, any other is ignored."""
    bottoms: tuple[int, int]
    """The least and the most that it takes."""
    learns: bool
    source: str
    """The Caffe that defines it."""

    def check_bottoms(self, count: int) -> None:
        least, most = self.bottoms
        if not least <= count <= most:
            others = "" if most == least else " or more" if most == MANY else f" to {most}"
            raise ModelError(f"it takes {least}{others} bottom(s), and has {count}")


LAYERS: dict[str, LayerType] = {}
"""The computing layers, by type. Importing `layers` fills it."""


def layer_type[B: Build](
    *names: str,
    reads: str = "",
    bottoms: int | tuple[int, int] = 1,
    learns: bool = False,
    source: str = "BVLC",
) -> Callable[[B], B]:
    """Register the function that builds these types. It returns the tops."""

    def register(build: B) -> B:
        counts = (bottoms, bottoms) if isinstance(bottoms, int) else bottoms
        kind = LayerType(build, reads, counts, learns, source)
        LAYERS.update(dict.fromkeys(names, kind))
        return build

    return register
