"""darknet's training options that irconv does not implement. None is passed over in silence."""

from collections.abc import Mapping

from ir_convert.errors import ModelError, located
from ir_convert.frontends.darknet.cfg import Section
from ir_convert.frontends.darknet.recurrent import RECURRENT
from ir_convert.graph import Graph, Origin
from ir_convert.training.settings import net_section

_ANY_LAYER = {
    "burnin_update": "a delayed start of updates",
    "clip": "clipped weights",
    "dont_update": "a delayed start of updates",
    "onlyforward": "a layer that the backward pass skips",
    "smooth": "smoothed truth",
    "train_only_bn": "training of batch norm alone",
    "truth": "a layer's output as the truth",
}
_BY_SECTION: Mapping[str, Mapping[str, str]] = {
    "convolutional": {
        "assisted_excitation": "assisted excitation",
        "cbn": "cross-iteration batch norm",
        "grad_centr": "gradient centralisation",
        "reverse": "reversed updates",
        **dict.fromkeys(("rotate", "stretch", "stretch_sway", "sway"), "deformed kernels"),
    },
    "cost": dict.fromkeys(("ratio", "thresh"), "suppression of small errors"),
    "crop": {"angle": "rotation inside the network", "shift": "colour shifts inside the network"},
    "detection": {"forced": "boxes chosen by their size", "random": "boxes chosen at random"},
    "dropout": {"dropblock": "DropBlock"},
    "maxpool": {"maxpool_zero_nonmax": "zeroing of all but the maxima"},
    "net": {
        "adversarial_lr": "self-adversarial training",
        "attention": "self-adversarial attention",
        "badlabels_rejection_percentage": "rejection of bad labels",
        "contrastive": "contrastive learning",
        "dynamic_minibatch": "a mini-batch that follows the input size",
        "equidistant_point": "rejection of small errors",
        "notruth": "training without truth",
        "num_sigmas_reject_badlabels": "rejection of bad labels",
        "track": "training on sequences",
        "try_fix_nan": "replacement of NaN weights",
        "unsupervised": "unsupervised learning",
        "weights_reject_freq": "rejection of weights",
    },
    "region": {"classfix": "class deltas for unassigned boxes"},
}
_OFF_AT_ONE: Mapping[str, Mapping[str, str]] = {
    "crop": dict.fromkeys(("exposure", "saturation"), "colour changes inside the network"),
    "net": {"time_steps": "training on sequences"},
}


def unimplemented(section: Section, key: str, feature: str) -> ModelError:
    return section.fault(key, f"asks for {feature}, which irconv's training does not implement")


def darknet_section(origin: Origin | None) -> Section:
    """The layer's cfg section, which is empty unless it came from a cfg or from GraphBuilder."""
    return Section.of(origin) if origin and origin.format in ("darknet", "") else Section("")


def refuse_unimplemented(model: Graph) -> None:
    with located("[net]"):
        _check(net_section(model))
    for origin in dict.fromkeys(node.origin for node in model.nodes):
        if origin and origin.options:
            with located(origin):
                _check(darknet_section(origin))


def _check(section: Section) -> None:
    if section.type in RECURRENT:
        raise ModelError("irconv does not train recurrent layers")
    switches = {
        **(_ANY_LAYER if section.type != "net" else {}),
        **_BY_SECTION.get(section.type, {}),
    }
    for off, features in (0, switches), (1, _OFF_AT_ONE.get(section.type, {})):
        for key, feature in features.items():
            if section.real(key, off) != off:
                raise unimplemented(section, key, feature)
    if section.integer("batch_normalize", 0) == 2:
        raise unimplemented(section, "batch_normalize", "cross-iteration batch norm")
    if section.values.get("activation", "").startswith("normalize_channels"):
        raise unimplemented(section, "activation", "darknet's stand-in for its derivative")
