"""The layers of SSD and Faster R-CNN."""

import json
import re
from typing import Any

from ir_convert import ops
from ir_convert.draft import Tensor
from ir_convert.errors import ModelError, require
from ir_convert.frontends.caffe.layers.learned import flattened
from ir_convert.frontends.caffe.priors import prior_sizes
from ir_convert.frontends.caffe.site import Site
from ir_convert.frontends.caffe.table import layer_type
from ir_convert.ops.detection import Coding
from ir_convert.ops.spatial import LOWEST
from ir_convert.schema import caffe

_CODINGS: dict[int, Coding] = {1: "corner", 2: "center_size", 3: "corner_size"}
_LONGEST_PARAM_STR = 4096


def _pair(settings: caffe.PriorBoxParameter, both: str, stem: str) -> tuple[Any, ...]:
    """(height, width) from one field or from two, or nothing."""
    given = {known.name: value for known, value in settings.ListFields()}
    pair = given.get(f"{stem}_h", 0), given.get(f"{stem}_w", 0)
    require(not (both in given and any(pair)), f"it has both {both} and {stem}_h or {stem}_w")
    if both in given:
        return given[both], given[both]
    return pair if any(pair) else ()


@layer_type("PriorBox", reads="prior_box_param", bottoms=2, source="SSD, FaceBoxes")
def prior_box(site: Site) -> Tensor:
    settings = site.spec.prior_box_param
    min_sizes, max_sizes, ratios = prior_sizes(settings)
    return ops.prior_box(
        *site.bottoms,
        min_sizes=min_sizes,
        max_sizes=max_sizes,
        ratios=ratios,
        variances=tuple(settings.variance) or (0.1,),
        clip=settings.clip,
        image_size=_pair(settings, "img_size", "img"),
        steps=_pair(settings, "step", "step"),
        offset=settings.offset,
        dense=site.shop.forks.dense_priors,
    )


@layer_type("DetectionOutput", reads="detection_output_param", bottoms=(3, 4), source="SSD")
def detection_output(site: Site) -> Tensor:
    settings = site.spec.detection_output_param
    nms = settings.nms_param
    top_k = nms.top_k if nms.HasField("top_k") else -1
    require(settings.num_classes, "it needs num_classes")
    require(top_k and settings.keep_top_k, "a top_k or keep_top_k of 0 keeps nothing")
    has_threshold = settings.HasField("confidence_threshold")
    return ops.detection_output(
        *site.bottoms[:3],  # a fourth is the image, on which SSD draws its results
        classes=settings.num_classes,
        background=settings.background_label_id,
        coding=_CODINGS[settings.code_type],
        shared_boxes=settings.share_location,
        use_variances=not settings.variance_encoded_in_target,
        threshold=settings.confidence_threshold if has_threshold else LOWEST,
        top_k=top_k,
        overlap=nms.nms_threshold,
        eta=nms.eta,
        keep_top_k=settings.keep_top_k,
        clip=settings.clip,
    )


@layer_type("ROIPooling", reads="roi_pooling_param", bottoms=2, source="Fast R-CNN")
def roi_pooling(site: Site) -> Tensor:
    settings, rois = site.spec.roi_pooling_param, flattened(site.bottoms[1], 1)
    size = settings.pooled_h, settings.pooled_w
    require(all(size), "it needs pooled_h and pooled_w")
    return ops.roi_pool(site.x, rois, size=size, scale=settings.spatial_scale)


def _propose(site: Site, settings: caffe.ProposalParameter) -> list[Tensor]:
    with_scores = len(site.spec.top) == 2
    rows = ops.proposal(
        *site.bottoms,
        stride=settings.feat_stride,
        base_size=settings.base_size,
        ratios=tuple(settings.ratio) or (0.5, 1, 2),
        scales=tuple(settings.scale) or (8, 16, 32),
        min_size=settings.min_size,
        top_k=settings.pre_nms_topn,
        overlap=settings.nms_thresh,
        keep_top_k=settings.post_nms_topn,
        with_scores=with_scores,
    )
    return [rows.slice(1, 0, 5), rows.slice(1, 5)] if with_scores else [rows]


@layer_type("Proposal", reads="proposal_param", bottoms=3, source="OpenCV")
def proposal(site: Site) -> list[Tensor]:
    return _propose(site, site.spec.proposal_param)


@layer_type(
    "rpn.proposal_layer.ProposalLayer", reads="python_param", bottoms=3, source="py-faster-rcnn"
)
def python_proposal(site: Site) -> list[Tensor]:
    text, settings = site.spec.python_param.param_str, caffe.ProposalParameter()
    values = _yaml_numbers(text)
    accepted = {"feat_stride", "scales", "ratios", *site.shop.options.ignore_fields}
    if unknown := [key for key in values if key not in accepted]:
        raise ModelError(
            f"the key {unknown[0]!r} of its param_str is unknown. It may change the result. "
            f"If it is harmless, pass --ignore-field {unknown[0]} (ignore_fields=)"
        )
    try:
        settings.feat_stride = values["feat_stride"]
        settings.scale.extend(values.get("scales", ()))
        settings.ratio.extend(values.get("ratios", ()))
    except KeyError, TypeError, ValueError:
        raise ModelError(f"its param_str needs a whole feat_stride, and is {text!r}") from None
    return _propose(site, settings)


def _yaml_numbers(text: str) -> dict[str, Any]:
    """A YAML mapping from keys to numbers or lists of numbers, in flow or block style."""
    fault = f"its param_str is not a mapping of numbers: {text[:80]!r}"
    require(len(text) <= _LONGEST_PARAM_STR, fault)
    bare = re.sub(r"!!python/tuple|['\"{}]", " ", text)
    before, *parts = re.split(r"([A-Za-z_]\w*)\s*:", bare)
    require(not before.strip(), fault)
    values = {}
    try:
        for key, value in zip(parts[::2], parts[1::2], strict=True):
            items = re.findall(r"-\s+(\S+)", value)
            values[key] = json.loads(f"[{','.join(items)}]" if items else value.strip(" ,\r\n\t"))
    except RecursionError, ValueError:
        raise ModelError(fault) from None
    return values
