"""One layer while it is being built: its settings, its bottoms and its weights."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import prod

import numpy as np

from ir_convert.builder import GraphBuilder
from ir_convert.draft import Tensor
from ir_convert.errors import ModelError, require
from ir_convert.frontends import ReadOptions, check_fresh
from ir_convert.frontends.caffe.blob import Blob
from ir_convert.frontends.caffe.fillers import constant, fill
from ir_convert.frontends.caffe.forks import Forks
from ir_convert.frontends.caffe.net import Layer
from ir_convert.frontends.caffe.weights import Weights
from ir_convert.graph import Array, ParameterKind
from ir_convert.names import UniqueNames
from ir_convert.schema import caffe
from ir_convert.shapes import Shape, check_size, describe


@dataclass
class Workshop:
    """What all the layers of one net share."""

    options: ReadOptions
    weights: Weights
    forks: Forks
    names: UniqueNames
    may_lack_weights: bool
    overrides_training_mode: bool
    builder: GraphBuilder = field(default_factory=GraphBuilder)
    shared: dict[str, Tensor] = field(default_factory=dict)
    fresh: dict[Layer, None] = field(default_factory=dict)
    """The layers whose weights came from fillers."""
    fresh_count: int = 0
    has_fixed_size: bool = False
    """Whether some layer has been built for the present height and width alone."""
    runs_fillers: bool = False
    """Until the whole net is known to be sound, zeros stand in for the fillers' values."""

    @cached_property
    def random(self) -> np.random.Generator:
        return np.random.default_rng(self.options.seed)


class Site:
    def __init__(self, shop: Workshop, layer: Layer, bottoms: list[Tensor]) -> None:
        self.shop, self.layer, self.spec, self.bottoms = shop, layer, layer.spec, bottoms
        self._blobs = shop.weights.blobs(layer)
        self.taken = 0
        """How many of its blobs the layer has asked for."""

    @property
    def x(self) -> Tensor:
        """The first bottom."""
        return self.bottoms[0]

    def values(self, shape: Shape, filler: caffe.FillerParameter | None = None) -> Array:
        """The layer's next blob. Where none is stored and that is allowed, the filler's values."""
        check_size(shape)
        index, self.taken = self.taken, self.taken + 1
        blob = self._blobs.get(index)
        if blob and self._fits(blob, shape, index):
            return blob.values().reshape(shape)
        if not self.shop.options.partial and (self._blobs or not self.shop.may_lack_weights):
            raise ModelError(self._misfit(index, shape))
        self.shop.fresh[self.layer] = None
        self.shop.fresh_count += prod(shape)
        check_fresh(self.shop.fresh_count, "the net so far")
        if not self.shop.runs_fillers:
            return np.broadcast_to(np.float32(0), shape)
        return fill(filler or constant(0), shape, self.shop.random)

    def weight(
        self, role: str, shape: Shape, filler: caffe.FillerParameter | None = None
    ) -> Tensor:
        """The next blob as a parameter that is learnt, and shared if it has a `param` name."""
        param = self._param(self.taken)
        if known := self.shop.shared.get(param.name):
            self.taken += 1
            loose = param.share_mode == param.PERMISSIVE and prod(known.shape) == prod(shape)
            fault = f"it shares {param.name!r}, which is {describe(known.shape)}, and needs"
            require(loose or known.shape == shape, f"{fault} {describe(shape)}")
            return known.reshape(*shape)
        tensor = self.shop.builder.parameter(
            self._name(role),
            self.values(shape, filler),
            learning_rate=param.lr_mult,
            decay=param.decay_mult if len(shape) > 1 and role != "bias" else 0,
        )
        if param.name:
            self.shop.shared[param.name] = tensor
        return tensor

    def kernel(
        self, shape: Shape, filler: caffe.FillerParameter | None, role: str = "weight"
    ) -> Tensor:
        """`weight`, for a kernel or a matrix, which could not learn from Caffe's default of 0."""
        given = filler if filler and filler.ListFields() else caffe.FillerParameter(type="xavier")
        return self.weight(role, shape, given)

    def stored(self, role: str, values: Array, kind: ParameterKind) -> Tensor:
        return self.shop.builder.parameter(self._name(role), values, kind)

    def refuse_in_place(self) -> None:
        require(
            not self.layer.in_place_blobs,
            "it is written in place, where Caffe overwrites its input before reading it: "
            "give its top a name of its own",
        )

    def refuse_reshaping_in_place(self, tops: Sequence[Tensor]) -> None:
        """Caffe gives a top its shape before the layer runs, which garbles a bottom in place."""
        in_place = self.layer.in_place_blobs
        for name, top, bottom in zip(self.spec.top, tops, self.bottoms, strict=False):
            if name in in_place and top.shape != bottom.shape:
                self.refuse_in_place()

    def check_all_taken(self) -> None:
        count = max(self._blobs, default=-1) + 1
        if count > self.taken and not self.shop.options.partial:
            raise ModelError(f"it takes {self.taken} blob(s), and {self._file} has {count}")

    @property
    def _file(self) -> str:
        model = self.shop.weights.model
        return model.path.name if model else "the file"

    def _name(self, role: str) -> str:
        return self.shop.names.claim(f"{self.layer.origin.layer}.{role}")

    def _param(self, index: int) -> caffe.ParamSpec:
        return self.spec.param[index] if index < len(self.spec.param) else caffe.ParamSpec()

    def _fits(self, blob: Blob, shape: Shape, index: int) -> bool:
        # A shared blob may have been stored by a layer that views it in another shape.
        is_loose = self._param(index).name in self.shop.weights.loosely_shared
        return blob.fits(shape) or (is_loose and prod(blob.shape) == prod(shape))

    def _misfit(self, index: int, shape: Shape) -> str:
        if not self._blobs:
            return self.shop.weights.absence(self.layer)
        if index not in self._blobs:
            wanted = f"it needs blob {index} ({describe(shape)})"
            return f"{wanted}, and {self._file} has only {len(self._blobs)} for it"
        found = self._blobs[index].shape
        fault = f"blob {index} should be {describe(shape)}, and {self._file} has {describe(found)}"
        found = found[-len(shape) :]
        if len(found) == len(shape) > 1 and found[1:] == shape[1:]:
            return f"{fault}: was it trained with num_output: {found[0]}?"
        if len(found) == len(shape) == 2 and found[0] == shape[0]:
            return f"{fault}: was it trained on another input size?"
        return fault
