"""Sections that end a network."""

from itertools import groupby
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

from ir_convert import ops
from ir_convert.draft import Tensor
from ir_convert.errors import ModelError, require
from ir_convert.files import os_faults, read_text
from ir_convert.frontends.darknet.cfg import Section
from ir_convert.frontends.darknet.dialect import ALEXEYAB
from ir_convert.frontends.darknet.network import Network, section_type
from ir_convert.opdef import Floats

DETECTORS = ("Gaussian_yolo", "detection", "region", "yolo")
_MAX_ANCHORS = 10_000


def _anchors(section: Section) -> Floats:
    count, given = section.integer("num", 1, least=1), section.reals("anchors")
    if count > _MAX_ANCHORS:
        raise section.fault("num", f"is past the limit of {_MAX_ANCHORS:,}")
    if given and len(given) != 2 * count:
        section.notices[section.lines["anchors"]] = (
            f"num={count} calls for {2 * count} anchor sizes, and there are {len(given)}: darknet "
            "ignores spare ones, and takes missing ones as 0.5"
        )
    return tuple((given + [0.5] * 2 * count)[: 2 * count])


def _find_tree(folder: Path, text: str) -> Path | None:
    """darknet runs in the folder above cfg/. The cfg is untrusted, so it cannot point further."""
    named = PureWindowsPath(text)  # this takes either kind of slash
    parts = [part for part in named.parts if part not in (named.anchor, "..")]
    relative = PurePosixPath(*(parts[-2:] if named.anchor else parts))
    roots = [folder, folder.absolute().parent] if relative.parent.name else [folder]
    places = [*(root / relative for root in roots), folder / named.name]
    return next((place for place in places if place.is_file()), None)


def _tree(net: Network, section: Section) -> dict[str, Any]:
    """The attributes that describe a class hierarchy, from a file of "name parent" lines."""
    text = section.text("tree")
    if text is None:
        return {}
    with os_faults(f"tree={text[:80]}"):
        path = _find_tree(net.folder, text)
    if path is None:
        name = PureWindowsPath(text).name
        raise section.fault("tree", f"names a file that is missing: put {name} by the cfg")
    parents: list[int] = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if fields := line.split():
            try:
                parents.append(int(fields[1]))
            except IndexError, ValueError:
                raise ModelError(f"{path}:{number}: expected a name and a parent's index") from None
            require(-1 <= parents[-1] < len(parents) - 1, f"{path}:{number}: no such parent yet")
    require(parents, f"{path} lists no classes")
    return {"tree": tuple(len(list(run)) for _, run in groupby(parents)), "parents": tuple(parents)}


@section_type("softmax")
def softmax(net: Network, section: Section) -> Tensor:
    return ops.classifier(
        net.previous,
        groups=section.integer("groups", 1, least=1),
        temperature=section.real("temperature", 1),
        loss=not section.flag("noloss"),
        **_tree(net, section),
    )


@section_type("logistic")
def logistic(net: Network, section: Section) -> Tensor:
    return ops.sigmoid(net.previous)


@section_type("cost")
def cost(net: Network, section: Section) -> Tensor:
    kinds = ("sse", "smooth", "masked") + (() if net.dialect is ALEXEYAB else ("L1", "seg", "wgan"))
    kind = section.text("type") or "sse"
    if kind not in kinds:
        section.notices[section.lines["type"]] = f"darknet takes the cost type {kind!r} as sse"
    attrs = {"kind": kind if kind in kinds else "sse", "scale": section.real("scale", 1)}
    return net.builder.apply("Cost", [net.previous], attrs)


@section_type("yolo", "Gaussian_yolo")
def yolo(net: Network, section: Section) -> Tensor:
    anchors = _anchors(section)
    mask = section.integers("mask", comments=net.dialect is ALEXEYAB)
    attrs = {
        "anchors": anchors,
        "mask": tuple(mask or range(len(anchors) // 2)),
        "classes": section.integer("classes", 20, least=0),
        "scale_xy": section.real("scale_x_y", 1),
    }
    if section.type == "yolo":
        attrs["new_coords"] = section.flag("new_coords")
        return net.builder.apply("Yolo", [net.image()], attrs)
    attrs["point"] = section.word("yolo_point", "center", ("center", "left_top", "right_bottom"))
    return net.builder.apply("GaussianYolo", [net.image()], attrs)


def _require_four_coordinates(section: Section, default: int) -> None:
    if section.integer("coords", default) != 4:
        raise section.fault("coords", "is not implemented: a box must have coords=4")


@section_type("region")
def region(net: Network, section: Section) -> Tensor:
    _require_four_coordinates(section, 4)
    tree = _tree(net, section)
    plain = "raw" if net.dialect is ALEXEYAB else "sigmoid"
    attrs = {
        "anchors": _anchors(section),
        "classes": section.integer("classes", 20, least=1),
        "class_scores": "softmax" if section.flag("softmax") or tree else plain,
    }
    return net.builder.apply("Region", [net.image()], attrs | tree)


@section_type("detection")
def detection(net: Network, section: Section) -> Tensor:
    _require_four_coordinates(section, 1)
    return ops.grid_detection(
        net.previous,
        side=section.integer("side", 7),
        boxes=section.integer("num", 1),
        classes=section.integer("classes", 1),
        class_softmax=section.flag("softmax"),
        squared=section.flag("sqrt"),
    )
