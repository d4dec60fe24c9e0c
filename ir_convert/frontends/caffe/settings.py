"""Account for every field: it is used, or known to be harmless, or waved through, or refused."""

from collections.abc import Iterable, Sequence

from ir_convert.errors import ModelError, warn
from ir_convert.frontends.caffe.fields import Misfit
from ir_convert.frontends.caffe.net import Layer, Net
from ir_convert.schema import caffe

HARMLESS = {
    # Which library or algorithm computes a layer.
    "engine",
    "conv_algorithm",
    "conv_algos_override",
    "convolution_algorithm",
    "cudnn_convolution_algo_seeker",
    "cudnn_math_override",
    "default_conv_algos_override",
    "default_cudnn_math_override",
    # NVIDIA's choice of precision. irconv always computes in float32.
    "backward_math",
    "backward_type",
    "forward_math",
    "forward_type",
    "default_backward_math",
    "default_backward_type",
    "default_forward_math",
    "default_forward_type",
    # Memory, logging, and training across devices.
    "debug",
    "eltwise_mem_sharing",
    "global_grad_scale",
    "global_grad_scale_adaptive",
    "mem_param",
    "mn_grad_compress_param",
    "multinode",
    "random_seed",
    "reduce_buckets",
    "stats_batch_size",
    # V1's learning rates, left behind in a current layer.
    "blobs_lr",
    "weight_decay",
    # SSD's writing of results to files.
    "save_output_param",
}
_FIRST_BLOCK = 100  # in a layer, the `*_param` blocks are numbered from here
_FIRST_CONTESTED = 132  # and forks reuse the numbers from here
_BLOCK_NUMBERS = {
    field.name: field.number
    for field in caffe.LayerParameter.DESCRIPTOR.fields
    if field.number >= _FIRST_BLOCK
}
_STRUCTURE = {"name", "type", "bottom", "top", "include", "exclude"}


def unaccounted(misfits: Iterable[Misfit], ignored: Sequence[str]) -> list[Misfit]:
    """The misfits that are neither harmless nor waved through by name or by dotted path."""
    accepted = HARMLESS.union(ignored)
    return [
        misfit
        for misfit in misfits
        if accepted.isdisjoint((*misfit.path, ".".join(misfit.path)))
        and not any(block.endswith("filler") for block in misfit.path[:-1])
    ]


def check_structure(net: Net, ignored: Sequence[str]) -> None:
    """Refuse what would garble the wiring, and name the net's own fields that are passed over."""
    for misfit in unaccounted(net.misfits, ignored):
        place = f"{net.path.name}:{misfit.line}" if misfit.line else net.path.name
        warn(f"{place}: ignoring the net's field {misfit.path[0]}, which {misfit.reason}")
    for layer in net.layers:
        for misfit in unaccounted(layer.misfits, ignored):
            if misfit.path[0] in _STRUCTURE:
                raise ModelError(f"{layer.origin}: {described(misfit)}")


def check_settings(layer: Layer, block: str, net: Net, ignored: Sequence[str]) -> None:
    """Refuse a field that may change what a layer computes. Of the blocks, it reads only one."""

    def is_unread(name: str) -> bool:
        return name in _BLOCK_NUMBERS and name != block

    misfits = [misfit for misfit in layer.misfits if not is_unread(misfit.path[0])]
    if net.is_foreign_binary:  # a block that makes no sense here is some fork's own
        numbers = (_BLOCK_NUMBERS[field.name] for field in layer.fields if is_unread(field.name))
        misfits += [Misfit((str(n),), 0, "is unknown") for n in numbers if n >= _FIRST_CONTESTED]
    if misfits := unaccounted(misfits, ignored):
        remedy = ", and only the prototxt can tell" if net.is_foreign_binary else ""
        raise ModelError(
            f"{described(misfits[0])}. It may change the result{remedy}. "
            f"If it is harmless, pass --ignore-field {misfits[0].path[-1]} (ignore_fields=)"
        )


def described(misfit: Misfit) -> str:
    line = f" on line {misfit.line}" if misfit.line else ""
    return f"the field {'.'.join(misfit.path)}{line} {misfit.reason}"
