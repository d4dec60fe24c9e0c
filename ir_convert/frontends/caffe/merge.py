"""Join a prototxt and its weights into one binary NetParameter."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ir_convert.errors import ModelError, located, require, warn
from ir_convert.files import staged
from ir_convert.frontends import ReadOptions
from ir_convert.frontends.caffe.blob import Blob
from ir_convert.frontends.caffe.build import NetBuilder, UnknownType
from ir_convert.frontends.caffe.caffemodel import Caffemodel, read_caffemodel
from ir_convert.frontends.caffe.inputs import UnknownShape
from ir_convert.frontends.caffe.net import Layer, Net, net_from_text
from ir_convert.frontends.caffe.roles import may_have_weights, needs_weights
from ir_convert.frontends.caffe.settings import described, unaccounted
from ir_convert.frontends.caffe.windows import rounds_down
from ir_convert.schema import caffe
from ir_convert.shapes import describe
from ir_convert.streaming import Pieces, nested, write_pieces

_NET, _LAYER = caffe.NetParameter, caffe.LayerParameter


def merge(prototxt: Path, weights: Path, target: Path, ignore_fields: Sequence[str] = ()) -> int:
    """Write `target`, and return how many of its layers have weights."""
    net, model = net_from_text(prototxt), read_caffemodel(weights)
    _check_fields(net, ignore_fields)
    builder = NetBuilder(net, model, None, ReadOptions(ignore_fields=ignore_fields))
    blobs = dict(_layer_blobs(builder, model))
    names = {layer.name for layer in model.layers}
    # A net that learns nothing can show that the files belong together only by its names.
    witnesses = blobs if any(map(needs_weights, net.layers)) else net.layers
    require(
        any(layer.spec.name in names for layer in witnesses),
        f"no layer of {prototxt} has weights in {weights}: are they of the same model?",
    )
    _check_shapes(builder, blobs)
    for layer in builder.plan.layers:
        if needs_weights(layer) and layer not in blobs:
            warn(f"{layer.origin} needs weights, and {weights.name} has none: it is left without")

    header = _NET(irconv_schema=True)
    header.MergeFrom(net.header)
    if builder.shop.forks.hed_evidence:
        header.aligning_crop = True
    raw_names = {layer.name: layer.raw_name for layer in model.layers}
    pieces: list[bytes | memoryview] = [header.SerializeToString()]
    for layer in net.layers:
        with located(layer.origin):
            encoded = _encode(layer, raw_names.get(layer.spec.name), blobs.get(layer, []))
        pieces += nested(_NET.LAYER_FIELD_NUMBER, encoded)
    with staged(target, [prototxt, weights]) as path:
        write_pieces(path, pieces)
    return len(blobs)


def _check_fields(net: Net, ignored: Sequence[str]) -> None:
    owners = [(net.path.name, net.misfits), *((str(x.origin), x.misfits) for x in net.layers)]
    for place, misfits in owners:
        if found := unaccounted(misfits, ignored):
            raise ModelError(
                f"{place}: {described(found[0])}, so a binary file cannot hold it. To leave it "
                f"out, pass --ignore-field {found[0].path[-1]}"
            )


def _layer_blobs(builder: NetBuilder, model: Caffemodel) -> Iterator[tuple[Layer, list[Blob]]]:
    """The blobs of each layer that has any, in the phase that is tested or outside it."""
    tested, stored = set(builder.plan.layers), {x.name: x.blobs for x in model.layers if x.blobs}
    for layer in builder.net.layers:
        if layer in tested:
            with located(layer.origin):
                blobs = [blob for _, blob in sorted(builder.shop.weights.blobs(layer).items())]
        else:
            blobs = stored.get(layer.spec.name, layer.blobs) if may_have_weights(layer) else []
        if blobs:
            yield layer, blobs


def _check_shapes(builder: NetBuilder, blobs: dict[Layer, list[Blob]]) -> None:
    """Build all that can be built. Past a layer or a size that is unknown, check what is stated."""
    builder.shop.may_lack_weights = True
    unchecked, obstacles = dict(blobs), []
    for value in builder.plan.inputs:
        try:
            builder.add_input(value)
        except UnknownShape:
            obstacles.append(f"the size of {value.name!r}")
    for step in builder.plan.steps:
        if all(value in builder.tensors for value in step.bottoms):
            try:
                builder.add_step(step)
                unchecked.pop(step.layer, None)
            except UnknownType:
                obstacles.append(f"what layer {step.layer.origin.layer!r} computes")
    for layer, stored in unchecked.items():
        _check_outputs(layer, stored)
    if unchecked and obstacles:
        warn(
            f"{obstacles[0]} is unknown, so the blobs of {len(unchecked)} layer(s) were checked "
            "only against num_output"
        )


def _check_outputs(layer: Layer, blobs: list[Blob]) -> None:
    conv, dense = layer.spec.convolution_param, layer.spec.inner_product_param
    shape = blobs[0].shape
    if layer.spec.type == "Convolution":
        outputs, count, found = conv.num_output, 1 + conv.bias_term, shape[:1]
    elif layer.spec.type == "InnerProduct":
        outputs, count = dense.num_output, 1 + dense.bias_term
        found = shape[-1:] if dense.transpose else shape[-2:-1]
    else:
        return
    require(
        found == (outputs,) and len(blobs) == count,
        f"{layer.origin}: it needs {count} blob(s) for {outputs} outputs, and the stored "
        f"ones are {', '.join(describe(blob.shape) for blob in blobs)}",
    )


def _encode(layer: Layer, raw_name: bytes | None, blobs: list[Blob]) -> Pieces:
    spec = _LAYER()
    spec.CopyFrom(layer.spec)
    pooling = spec.pooling_param
    if pooling.HasField("ceil_mode"):
        pooling.round_mode = pooling.FLOOR if rounds_down(pooling) else pooling.CEIL
        pooling.ClearField("ceil_mode")
    pieces: list[bytes | memoryview] = []
    if raw_name:  # Caffe matches names by their bytes, which need not be UTF-8
        spec.ClearField("name")
        pieces += nested(_LAYER.NAME_FIELD_NUMBER, [raw_name])
    pieces.append(spec.SerializeToString())
    for blob in blobs:
        pieces += nested(_LAYER.BLOBS_FIELD_NUMBER, blob.encode())
    return pieces
