"""The state shared by the functions that build a cfg's layers, and their table."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from ir_convert.builder import GraphBuilder
from ir_convert.draft import Tensor
from ir_convert.errors import ModelError
from ir_convert.frontends import ReadOptions
from ir_convert.frontends.darknet.cfg import Section
from ir_convert.frontends.darknet.dialect import Dialect
from ir_convert.frontends.darknet.weights import Slot, WeightsFile
from ir_convert.frontends.padding import overhanging_pads
from ir_convert.frontends.table import Table
from ir_convert.graph import Array
from ir_convert.opdef import Ints
from ir_convert.shapes import Shape, check_size

Role = Literal["weight", "bias", "gain", "mean", "variance"]


@dataclass
class Network:
    """One attempt to build a cfg's layers, and how far it has come."""

    dialect: Dialect
    folder: Path
    options: ReadOptions
    weights: WeightsFile | None = None
    batchnorm_bias: bool = False
    """Whether a lone [batchnorm] stores a bias."""
    replaced: Mapping[int, int] = field(default_factory=dict)
    """Layers that start afresh, and how many of the file's numbers each passes over."""
    initialise: bool = True
    """Whether numbers that the file lacks are drawn, or are left as zeros that take no memory."""

    builder: GraphBuilder = field(default_factory=GraphBuilder)
    layers: list[Tensor] = field(default_factory=list)
    slots: list[Slot] = field(default_factory=list)
    fresh: set[int] = field(default_factory=set)
    """The layers with numbers that are not from the file."""
    fresh_count: int = 0
    convolutions: dict[int, list[Tensor]] = field(default_factory=dict)
    """The parameters of each convolution, for others to share."""
    not_maps: dict[Tensor, str] = field(default_factory=dict)
    """Flat tensors that darknet would not take as 1x1 maps, and why."""
    position: int = 0
    """How many of the file's numbers the layers so far call for."""
    has_fixed_size: bool = False
    """Whether some layer has been built for the present height and width alone."""
    data: Tensor = field(init=False)

    @property
    def index(self) -> int:
        """The number of the layer being built."""
        return len(self.layers)

    @property
    def previous(self) -> Tensor:
        return self.layers[-1] if self.layers else self.data

    def image(self, x: Tensor | None = None) -> Tensor:
        """x, or else the previous layer, as a map."""
        x = x or self.previous
        if x in self.not_maps:
            raise ModelError(f"it needs a map, but {self.not_maps[x]}")
        return x if x.rank == 4 else x.reshape(*x.shape, 1, 1)

    def window_pads(self, x: Tensor, size: int, strides: Ints, pads: Ints) -> Ints:
        """`pads`, with whatever darknet adds by counting a window that overhangs a small map."""
        reached = overhanging_pads(x.shape[2:], (size, size), strides, pads)
        self.has_fixed_size |= reached != pads
        return reached

    def earlier_index(self, section: Section, key: str, number: int) -> int:
        index = self.index + number if number < 0 else number
        if not 0 <= index < self.index:
            before = f"only layers 0 to {self.index - 1} come" if self.index else "no layer comes"
            raise section.fault(key, f"names layer {index}, and {before} before it")
        return index

    def earlier(self, section: Section, key: str) -> list[Tensor]:
        """The layers that a list of indices names."""
        numbers = section.integers(key)
        if not numbers:
            raise ModelError(f"it needs {key}=")
        return [self.layers[self.earlier_index(section, key, number)] for number in numbers]

    def parameter(
        self,
        section: Section,
        name: str,
        shape: Shape,
        role: Role,
        *,
        spread: float = 0.0,
        centre: float | None = None,
        transposed: bool = False,
        stored: bool = True,
    ) -> Tensor:
        """The file's next numbers, or else fresh ones within `spread` of `centre`."""
        check_size(shape)
        slot = Slot(self.index, f"layer_{self.index}.{name}", shape, transposed)
        data = self._read(slot) if stored and not section.flag("dontload") else None
        if data is None:
            self.fresh.add(self.index)
            self.fresh_count += slot.size
            centre = float(role in ("gain", "variance")) if centre is None else centre
            data = self._draw(shape, centre, spread)
        if role in ("mean", "variance"):
            return self.builder.parameter(slot.name, data, "statistic")
        rate = section.real("learning_rate", 1)
        return self.builder.parameter(slot.name, data, "weight", rate, float(role == "weight"))

    def _read(self, slot: Slot) -> Array | None:
        first_of_layer = not self.slots or self.slots[-1].layer != slot.layer
        self.slots.append(slot)
        if slot.layer in self.replaced:
            if first_of_layer:
                self.position += self.replaced[slot.layer]
            return None
        start, self.position = self.position, self.position + slot.size
        if self.weights is None or self.position > self.weights.numbers.size:
            return None
        return slot.unpack(self.weights.numbers[start : self.position])

    def _draw(self, shape: Shape, centre: float, spread: float) -> Array:
        if not self.initialise:
            return np.broadcast_to(np.float32(centre), shape)
        random = np.random.default_rng([self.options.seed, self.index, len(self.slots)])
        data = random.random(shape, np.float32)
        data *= 2 * spread
        data += centre - spread
        return data


SECTIONS = Table[Callable[[Network, Section], Tensor]]()
"""The function that builds each type of section."""
section_type = SECTIONS.register
