"""Read a darknet .cfg and its .weights, in either fork's dialect."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ir_convert.draft import Tensor
from ir_convert.errors import require, warn
from ir_convert.files import printable, read_text
from ir_convert.frontends import ReadOptions, check_fresh
from ir_convert.frontends.darknet.assemble import assemble
from ir_convert.frontends.darknet.cfg import Section, parse
from ir_convert.frontends.darknet.dialect import ALEXEYAB, choose_dialect
from ir_convert.frontends.darknet.fit import diagnose
from ir_convert.frontends.darknet.heads import DETECTORS
from ir_convert.frontends.darknet.network import Network
from ir_convert.frontends.darknet.weights import WeightsFile, read_weights
from ir_convert.graph import Graph


def read(paths: Sequence[Path], options: ReadOptions) -> Graph:
    require(len(paths) <= 2, "a darknet model is one cfg and one weights file")
    file = printable(paths[0].name)
    sections = parse(read_text(paths[0]), file)
    weights = read_weights(paths[1]) if len(paths) > 1 else None
    header = weights.header if weights else None
    dialect, reason = choose_dialect(sections, header.version if header else None, options.dialect)
    last_needed = _last_needed(options.outputs)

    def build(**settings: Any) -> Network:
        net = Network(dialect, paths[0].parent, options, weights, **settings)
        return assemble(net, sections, file, last_needed)

    usual = "with-bias" if dialect is ALEXEYAB else "without-bias"
    with_bias = options.readings.get("batchnorm", usual) == "with-bias"
    net = build(batchnorm_bias=with_bias, initialise=False)
    if any(section.type == "batchnorm" for section in sections):
        net = _settle_batchnorm(net, build)
    replaced = _replaced_layers(net, sections[1:], weights, file, last_needed) if weights else {}
    if net.fresh or replaced:  # numbers are drawn only now that the cfg is known to be sound
        check_fresh(net.fresh_count, file)
        net = build(batchnorm_bias=net.batchnorm_bias, replaced=replaced)
    for section in sections:
        for line, notice in sorted(section.notices.items()):
            warn(f"{file}:{line}: {notice}")

    metadata: dict[str, Any] = {
        "source": "darknet",
        "name": printable(paths[0].stem),
        "darknet": {
            "dialect": dialect.name,
            "reason": reason,
            "version": list(header.version if header else dialect.version),
            "seen": header.seen if header else 0,
            "net": sections[0].values,
        },
    }
    if net.has_fixed_size:
        metadata["fixed_size"] = True
    if fresh := [i for i in sorted(net.fresh) if last_needed is None or i <= last_needed]:
        metadata["untrained"] = [f"layer_{i}" for i in fresh] if weights else True
    return net.builder.finish(_outputs(net, sections[1:]), metadata)


def _outputs(net: Network, sections: Sequence[Section]) -> list[Tensor]:
    """The detection heads, or else the last layer that is not a [cost]."""
    layers = list(zip(sections, net.layers, strict=False))
    heads = [x for section, x in layers if section.type in DETECTORS]
    results = [x for section, x in layers if section.type != "cost"] or net.layers
    return heads or results[-1:]


def _last_needed(outputs: Sequence[str] | None) -> int | None:
    """The last layer that the asked outputs can depend on, if their names tell."""
    found = [re.fullmatch(r"layer_([0-9]{1,9})", name) for name in outputs or ()]
    return max(int(x[1]) for x in found if x) if found and all(found) else None


def _fits(net: Network) -> bool:
    weights = net.weights
    return bool(weights and weights.numbers.size == net.position and not weights.stray_bytes)


def _settle_batchnorm(net: Network, build: Callable[..., Network]) -> Network:
    """A lone [batchnorm] gained a bias in AlexeyAB's fork in December 2019. The size tells."""
    reason, surprising = f"that is what {net.dialect.name}'s darknet stores", False
    if net.weights and not _fits(net) and "batchnorm" not in net.options.readings:
        other = build(batchnorm_bias=not net.batchnorm_bias, initialise=False)
        if _fits(other):
            net, reason, surprising = other, "only that fits the size of the weights", True
    choice = "with-bias" if net.batchnorm_bias else "without-bias"
    net.options.reading("batchnorm", choice, reason, announce=surprising)
    return net


def _replaced_layers(
    net: Network,
    layers: Sequence[Section],
    weights: WeightsFile,
    file: str,
    last_needed: int | None,
) -> dict[int, int]:
    """The layers to start afresh for another class count. Raises if the file may not be used."""
    stopped_early = net.index < len(layers) and net.position <= weights.numbers.size
    if _fits(net) or stopped_early:
        return {}
    misfit = diagnose(net, layers, weights, file)
    if net.options.partial and (misfit.whole_layers or misfit.replaced):
        return misfit.replaced
    if last_needed is not None and last_needed < (misfit.whole_layers or 0):
        return {}
    raise misfit.error
