"""Layers that only forks of Caffe have, or BVLC's since its 1.0 release."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ir_convert.backend import Condition, always
from ir_convert.graph import Call, Node, Parameter
from ir_convert.handling import (
    unless_default,
)
from ir_convert.opdef import single
from ir_convert.ops.spatial import LOWEST
from ir_convert_backends.caffe.net import Handler, Net
from ir_convert_backends.caffe.stock import axes_of


@dataclass(frozen=True)
class ForkLayer:
    type: str
    op: str
    when: Condition
    handler: Handler


FORK_LAYERS: list[ForkLayer] = []


def fork(type: str, op: str, when: Condition = always) -> Callable[[Handler], None]:
    return lambda handler: FORK_LAYERS.append(ForkLayer(type, op, when, handler))


def _plain(
    type: str,
    op: str,
    settings: Callable[..., dict[str, Any]] = lambda **attrs: {},
    when: Condition = always,
) -> None:
    """A layer that reads all the op's inputs. `settings` turns attributes into its messages."""
    fork(type, op, when)(
        lambda net, node: net.layer(node, type, node.inputs, **settings(**node.attrs))
    )


def _has_square_factors(call: Call) -> bool:
    return len(call.shape) == 4 and len(set(call.attrs["factors"])) == 1


_plain("Mish", "Mish")
_plain("Swish", "Swish", lambda beta: {"swish_param": unless_default(beta=(beta, 1))})
_plain("ReLU6", "Clip", when=lambda call: call.attrs == {"low": 0, "high": 6})
_plain("Clip", "Clip", lambda low, high: {"clip_param": {"min": low, "max": high}})
_plain("Permute", "Transpose", lambda order: {"permute_param": {"order": order}})
_plain(
    "ShuffleChannel", "ChannelShuffle", lambda groups: {"shuffle_channel_param": {"group": groups}}
)
_plain(
    "Upsample",
    "Upsample",
    lambda factors: {"upsample_param": {"scale": factors[0]}},
    _has_square_factors,
)
_plain("Interp", "ResizeLike")
_plain(
    "Interp",
    "ResizeBilinear",
    lambda size, align_corners: {"interp_param": {"height": size[0], "width": size[1]}},
    lambda call: call.attrs["align_corners"],
)
_plain(
    "Interp",
    "Zoom",
    lambda shrink, factor: {
        "interp_param": unless_default(shrink_factor=(shrink, 1), zoom_factor=(factor, 1))
        or {"zoom_factor": 1}
    },
)
_plain(
    "ROIPooling",
    "RoiPool",
    lambda size, scale: {
        "roi_pooling_param": {"pooled_h": size[0], "pooled_w": size[1], "spatial_scale": scale}
    },
)


def _prior_box(**attrs: Any) -> dict[str, Any]:
    settings = {
        "min_size": attrs["min_sizes"],
        "max_size": attrs["max_sizes"],
        "aspect_ratio": attrs["ratios"],
        "flip": False,
        "clip": attrs["clip"],
        "variance": attrs["variances"],
        "offset": attrs["offset"],
        **dict(zip(("img_h", "img_w"), attrs["image_size"], strict=False)),
        **dict(zip(("step_h", "step_w"), attrs["steps"], strict=False)),
    }
    return {"prior_box_param": settings}


def _detection_output(**attrs: Any) -> dict[str, Any]:
    settings = {
        "num_classes": attrs["classes"],
        "share_location": attrs["shared_boxes"],
        "background_label_id": attrs["background"],
        "code_type": attrs["coding"].upper(),
        "nms_param": {"nms_threshold": attrs["overlap"]}
        | unless_default(top_k=(attrs["top_k"], -1), eta=(attrs["eta"], 1)),
    }
    settings |= unless_default(
        keep_top_k=(attrs["keep_top_k"], -1),
        variance_encoded_in_target=(not attrs["use_variances"], False),
        confidence_threshold=(attrs["threshold"], single(LOWEST)),
        clip=(attrs["clip"], False),
    )
    return {"detection_output_param": settings}


_plain("PriorBox", "PriorBox", _prior_box)
_plain("DetectionOutput", "DetectionOutput", _detection_output)


def _sums_as_ssd(call: Call) -> bool:
    axes = axes_of(call.attrs["axes"], call.shape)
    return axes in ((1,), tuple(range(1, len(call.shape))))


@fork("Normalize", "L2Normalize", _sums_as_ssd)
def normalize(net: Net, node: Node) -> None:
    """Normalize has a gain of its own: that of the Scale after it, or else 1."""
    gain: str | Parameter = Parameter(np.ones((), np.float32), "constant")
    top, is_shared = node.output, True
    scale = net.absorbable_reader(node, "Scale")
    is_gain = scale and scale.stored[1:] == (True,) and scale.attrs["axis"] == 1
    if scale and is_gain and scale.input_shapes[1] in ((), node.shape[1:2]):
        top, gain, is_shared = scale.output, scale.inputs[1], not scale.input_shapes[1]
    settings = {
        "across_spatial": len(node.attrs["axes"]) > 1,
        "channel_shared": is_shared,
        "eps": node.attrs["epsilon"],
    }
    net.layer(node, "Normalize", weights=[gain], tops=[top], norm_param=settings)


@fork("Proposal", "Proposal", lambda call: min(call.attrs["top_k"], call.attrs["keep_top_k"]) >= 0)
def proposal(net: Net, node: Node) -> None:
    fields = {
        "feat_stride": "stride",
        "base_size": "base_size",
        "min_size": "min_size",
        "ratio": "ratios",
        "scale": "scales",
        "pre_nms_topn": "top_k",
        "post_nms_topn": "keep_top_k",
        "nms_thresh": "overlap",
    }
    settings = {field: node.attrs[name] for field, name in fields.items()}
    tops = [net.spare_blob(node) for _ in range(2)] if node.attrs["with_scores"] else None
    net.layer(node, "Proposal", node.inputs, tops=tops, proposal_param=settings)
    if tops:
        net.layer(node, "Concat", tops)
