"""Build a network from a cfg's sections, one layer after another."""

from collections.abc import Sequence

from ir_convert.draft import Tensor
from ir_convert.errors import ModelError, located, require, suggestion
from ir_convert.frontends import CustomLayer, run_layer_function
from ir_convert.frontends.darknet import heads, joins, learnt, maps, recurrent, settings
from ir_convert.frontends.darknet.cfg import Section
from ir_convert.frontends.darknet.network import SECTIONS, Network
from ir_convert.graph import Origin
from ir_convert.shapes import Free, Shape, describe

# Importing these modules fills SECTIONS.
__all__ = ["SECTIONS", "assemble", "heads", "joins", "learnt", "maps", "recurrent"]


def assemble(
    net: Network, sections: Sequence[Section], file: str, last_needed: int | None = None
) -> Network:
    """Build every layer. A fault after the layer `last_needed` only ends the network there."""
    for section in sections:
        section.hidden = net.dialect.other.own_keys.get(section.type, ())
    with located(f"{file}:{sections[0].line}: [net]"):
        net.data = net.builder.input("data", _input_shape(net, sections[0]))
        if sections[0].integer("time_steps", 1) > 1 and _is_recurrent(sections):
            raise sections[0].fault("time_steps", "is not implemented: irconv runs the first step")
    for section in sections[1:]:
        name = f"layer_{net.index}"
        origin = Origin(name, section.type, "darknet", file, section.line, section.values)
        try:
            with net.builder.layer(origin):
                net.layers.append(net.builder.name(_build_layer(net, section, origin), name))
        except ModelError:
            if last_needed is not None and last_needed < net.index:
                break
            raise
    for section in sections[: net.index + 1]:
        settings.note_ignored(section, net.dialect.name)
    return net


def _is_recurrent(sections: Sequence[Section]) -> bool:
    return any(section.type in recurrent.RECURRENT for section in sections)


def _input_shape(net: Network, section: Section) -> Shape:
    sizes = tuple(section.integer(key, 0) for key in ("channels", "height", "width"))
    if min(sizes) < 1 and section.integer("inputs", 0) > 0:
        sizes = (section.integer("inputs", 0),)
    if asked := net.options.input_shapes.get("data") or net.options.input_shapes.get(""):
        form = "N,C,H,W" if len(sizes) == 3 else "N,K"
        require(len(asked) == len(sizes) + 1, f"the input is {form}, not {describe(asked)}")
        return (Free(asked[0]), *asked[1:])
    require(min(sizes) > 0, "it needs channels, height and width, or else inputs, in lower case")
    return (Free(1), *sizes)


def _build_layer(net: Network, section: Section, origin: Origin) -> Tensor:
    kind = section.type
    if kind in net.options.layers:
        return _custom_layer(net, section, origin)
    hook = "; you can supply it yourself (layers=, --layer)"
    if kind in settings.REFUSED_SECTIONS:
        raise ModelError(f"irconv does not implement {settings.REFUSED_SECTIONS[kind]}{hook}")
    if kind not in SECTIONS:
        raise ModelError(f"darknet has no section [{kind}]{suggestion(kind, SECTIONS)}{hook}")
    if kind in net.dialect.other.own_sections:
        raise ModelError(
            f"only {net.dialect.other.name}'s darknet has [{kind}], and this model is read as "
            f"{net.dialect.name}'s (dialect=, --dialect)"
        )
    settings.refuse_unimplemented(section)
    return SECTIONS[kind](net, section)


def _custom_layer(net: Network, section: Section, origin: Origin) -> Tensor:
    def weights(index: int, shape: Shape) -> Tensor:
        return net.parameter(section, f"blob{index}", tuple(shape), "weight", spread=0.1)

    named = [key for key in ("from", "layers") if key in section.values]
    inputs = [net.previous, *(x for key in named for x in net.earlier(section, key))]
    section.asked.update(section.values)
    layer = CustomLayer(origin, inputs, section.values, weights)
    results = run_layer_function(net.options.layers[section.type], net.builder, layer)
    require(len(results) == 1, "the function for a darknet section must return one tensor")
    return results[0]
