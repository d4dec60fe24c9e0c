"""A net's structure in the current generation's terms, whichever kind of file it came from."""

from dataclasses import dataclass, field
from pathlib import Path

from ir_convert.errors import ModelError, require
from ir_convert.frontends.caffe.blob import Blob
from ir_convert.frontends.caffe.caffemodel import Caffemodel
from ir_convert.frontends.caffe.fields import Field, Misfit, bind
from ir_convert.frontends.caffe.prototxt import read_prototxt
from ir_convert.frontends.caffe.upgrade import upgraded
from ir_convert.graph import Origin
from ir_convert.schema import caffe

_SOLVER_FIELDS = {"base_lr", "lr_policy", "max_iter", "net", "train_net"}


@dataclass(eq=False)
class Layer:
    spec: caffe.LayerParameter
    origin: Origin
    fields: list[Field] = field(default_factory=list)
    misfits: list[Misfit] = field(default_factory=list)
    blobs: list[Blob] = field(default_factory=list)
    """Weights that the structure's own file holds."""
    is_old: bool = False
    """Whether it was written as V0 or V1."""

    @property
    def in_place_blobs(self) -> set[str]:
        """The tops that stand at the same position among the bottoms."""
        pairs = zip(self.spec.top, self.spec.bottom, strict=False)
        return {top for top, bottom in pairs if top == bottom}

    @property
    def is_in_training_mode(self) -> bool:
        return self.spec.HasField("phase") and self.spec.phase == caffe.TRAIN


@dataclass
class Net:
    path: Path
    header: caffe.NetParameter
    """The net's own settings, without layers or inputs."""
    misfits: list[Misfit]
    layers: list[Layer]
    is_foreign_binary: bool
    """Whether its settings are field numbers, written by a schema that may not be ours."""


def net_from_text(path: Path) -> Net:
    fields = read_prototxt(path)
    if not any(field.name in ("layer", "layers", "input") for field in fields):
        is_solver = any(field.name in _SOLVER_FIELDS for field in fields)
        what = "is a solver: give the net that it names" if is_solver else "has no layers"
        raise ModelError(f"{path} {what}")
    return _assemble(path, fields, None)


def net_from_binary(model: Caffemodel) -> Net:
    net = _assemble(model.path, model.fields(), [layer.blobs for layer in model.layers])
    require(
        any(layer.spec.type and layer.spec.bottom for layer in net.layers),
        f"{model.path} holds only weights: give its prototxt first",
    )
    return net


def _assemble(path: Path, fields: list[Field], blobs: list[list[Blob]] | None) -> Net:
    entries: list[Field] = []
    others: list[Field] = []
    for item in fields:
        is_layer = item.name in ("layer", "layers") and isinstance(item.value, list)
        (entries if is_layer else others).append(item)
        if not is_layer and {"type", "top"} <= {child.name for child in item.children}:
            raise ModelError(f"{path}:{item.line}: expected 'layer', found {item.name!r}")
    header = caffe.NetParameter()
    misfits = list(bind(others, header))
    for misfit in misfits:
        if misfit.path[0] in header.DESCRIPTOR.fields_by_name:
            raise ModelError(f"{path}:{misfit.line}: {'.'.join(misfit.path)} {misfit.reason}")
    line = next((item.line for item in others if item.name == "input"), 0)
    layers = _input_layers(header, path, line)
    old = upgraded([entry for entry in entries if entry.name == "layers"])
    for index, entry in enumerate(entries):
        settings = entry.children if entry.name == "layer" else next(old)
        if settings is not None:
            layers.append(_bound_layer(settings, path, entry))
            layers[-1].blobs += blobs[index] if blobs else []
    return Net(path, header, misfits, layers, blobs is not None and not header.irconv_schema)


def _bound_layer(fields: list[Field], path: Path, entry: Field) -> Layer:
    spec = caffe.LayerParameter()
    misfits = list(bind(fields, spec))
    blobs = [Blob.decode(memoryview(blob.SerializeToString())) for blob in spec.blobs]
    spec.ClearField("blobs")
    name = spec.name or next(iter(spec.top), "")
    options = {"in_place": "true"} if spec.top and spec.top[:1] == spec.bottom[:1] else {}
    origin = Origin(name, spec.type, "caffe", path.name, entry.line, options)
    return Layer(spec, origin, fields, misfits, blobs, is_old=entry.name == "layers")


def _input_layers(header: caffe.NetParameter, path: Path, line: int) -> list[Layer]:
    """Move the net's legacy `input` fields into an Input layer."""
    names, dims = list(header.input), list(header.input_dim)
    shapes = [list(shape.dim) for shape in header.input_shape]
    for name in ("input", "input_dim", "input_shape"):
        header.ClearField(name)
    if not names:
        return []
    origin = Origin("input", "Input", "caffe", path.name, line)
    if not shapes and dims:
        fault = f"{len(names)} input(s) need {4 * len(names)} input_dim, and there are {len(dims)}"
        require(len(dims) == 4 * len(names), f"{origin}: {fault}")
        shapes = [dims[start : start + 4] for start in range(0, len(dims), 4)]
    fault = f"{len(names)} input(s) have {len(shapes)} input_shape"
    require(len(shapes) in (0, len(names)), f"{origin}: {fault}")
    spec = caffe.LayerParameter(name="input", type="Input", top=names)
    spec.input_param.shape.extend(caffe.BlobShape(dim=shape) for shape in shapes)
    return [Layer(spec, origin)]
