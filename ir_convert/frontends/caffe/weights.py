"""Join layers to their stored blobs: by layer name, and across layers by `param { name }`."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from ir_convert.errors import ModelError, suggestion
from ir_convert.frontends.caffe.blob import Blob
from ir_convert.frontends.caffe.caffemodel import Caffemodel
from ir_convert.frontends.caffe.net import Layer


def shared_names(layer: Layer) -> Iterator[tuple[int, str]]:
    """The index and name of each blob that the layer may share with others."""
    return ((index, param.name) for index, param in enumerate(layer.spec.param) if param.name)


class Weights:
    """The stored blobs of `layers`. Without a caffemodel, those that their own file holds."""

    def __init__(
        self, layers: Sequence[Layer], model: Caffemodel | None, learns: Callable[[Layer], bool]
    ) -> None:
        self.model = model
        self._own = {layer: layer.blobs for layer in layers if layer.blobs}
        self._crowded: dict[Layer, str] = {}
        if model:
            self._match(layers, model, learns)
        params = (param for layer in layers for param in layer.spec.param if param.name)
        self.loosely_shared = {p.name for p in params if p.share_mode == p.PERMISSIVE}
        # Caffe copies in the file's order into one array, so the last copy wins.
        self._shared = {
            name: blobs[index]
            for layer, blobs in self._own.items()
            for index, name in shared_names(layer)
            if index < len(blobs)
        }

    def _match(
        self, layers: Sequence[Layer], model: Caffemodel, learns: Callable[[Layer], bool]
    ) -> None:
        sources, targets = defaultdict(list), defaultdict(list)
        for position, stored in enumerate(model.layers):
            if stored.blobs:
                sources[stored.name].append(position)
        for layer in layers:
            targets[layer.spec.name].append(layer)
        matched: dict[Layer, int] = {}
        for name, positions in sources.items():
            takers = [layer for layer in targets[name] if learns(layer)] or targets[name][:1]
            if len(takers) in (1, len(positions)):
                matched |= zip(takers, positions[-len(takers) :], strict=True)
            else:
                fault = f"{len(takers)} layers with weights have this name, and {model.path.name}"
                self._crowded |= dict.fromkeys(takers, f"{fault} has {len(positions)}")
        for layer in sorted(matched, key=matched.__getitem__):
            self._own.pop(layer, None)
            self._own[layer] = model.layers[matched[layer]].blobs

    @property
    def is_empty(self) -> bool:
        return not self._own

    def blobs(self, layer: Layer) -> dict[int, Blob]:
        """The layer's blobs by index, with those that it shares."""
        if layer in self._crowded:
            raise ModelError(self._crowded[layer])
        shared = {i: self._shared[name] for i, name in shared_names(layer) if name in self._shared}
        blobs = dict(enumerate(self._own.get(layer, ())))
        for index, blob in shared.items():
            own = blobs.get(index)
            is_view = own and layer.spec.param[index].name in self.loosely_shared
            blobs[index] = blob.viewed_as(own) if own and is_view else blob
        return blobs

    def absence(self, layer: Layer) -> str:
        """Why a layer has no blobs."""
        if not self.model:
            return "it needs weights, and the file holds none for it"
        fault = f"it needs weights, and {self.model.path.name} has none under its name"
        taken = {other.spec.name for other in self._own}
        spare = [x.name for x in self.model.layers if x.blobs and x.name not in taken]
        if self.is_empty and spare:
            return f"{fault}, or under any other layer's: it starts with {spare[0]!r}"
        return fault + suggestion(layer.spec.name, spare)
