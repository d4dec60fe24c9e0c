"""What each fork of darknet understands, and which fork a model is for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ir_convert.errors import require
from ir_convert.frontends.darknet.cfg import Section


@dataclass(frozen=True)
class Dialect:
    name: str
    version: tuple[int, int, int]
    """The header that it writes on weights."""
    batch_norm: dict[str, Any]
    """The attributes of its BatchNorm."""
    own_sections: frozenset[str]
    own_activations: frozenset[str]
    own_keys: dict[str, frozenset[str]]
    """By section, the keys that change inference and that the other fork ignores."""

    @property
    def other(self) -> Dialect:
        return PJREDDIE if self is ALEXEYAB else ALEXEYAB

    def uses(self, sections: Sequence[Section]) -> Iterator[str]:
        """What these sections use that only this fork has."""
        for section in sections:
            if section.type in self.own_sections:
                yield f"[{section.type}] on line {section.line}"
            for key, value in section.values.items():
                is_own_activation = key == "activation" and value in self.own_activations
                if is_own_activation or key in self.own_keys.get(section.type, ()):
                    yield f"{key}={value[:40]} on line {section.lines[key]}"


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


PJREDDIE = Dialect(
    name="pjreddie",
    version=(0, 2, 0),
    batch_norm={"epsilon": 1e-6, "epsilon_outside": True, "rolling_rate": 0.01},
    own_sections=words("deconvolutional iseg l2norm logistic"),
    own_activations=frozenset(),
    own_keys={
        "crnn": words("hidden_filters output_filters"),
        "gru": words("tanh"),
        "reorg": words("extra flatten"),
        "shortcut": words("alpha beta"),
    },
)
ALEXEYAB = Dialect(
    name="alexeyab",
    version=(0, 2, 5),
    batch_norm={"epsilon": 1e-5, "rolling_rate": 0.1, "gradient_epsilon_outside": True},
    own_sections=words(
        "Gaussian_yolo contrastive conv_lstm empty history implicit local_avgpool reorg3d "
        "reorg_old sam scale_channels"
    ),
    own_activations=words(
        "gelu hard_mish mish normalize_channels normalize_channels_softmax "
        "normalize_channels_softmax_maxval relu6 revleaky swish"
    ),
    own_keys={
        "convolutional": words("antialiasing cbn coordconv dilation share_index stride_x stride_y"),
        "crnn": words("dilation groups hidden output pad padding size stride"),
        "maxpool": words("antialiasing maxpool_depth out_channels stride_x stride_y"),
        "net": words("letter_box"),
        "rnn": words("logistic"),
        "route": words("group_id groups"),
        "shortcut": words("weights_normalization weights_type"),
        "yolo": words("beta_nms new_coords nms_kind scale_x_y"),
    },
)
DIALECTS = {dialect.name: dialect for dialect in (PJREDDIE, ALEXEYAB)}


def choose_dialect(
    sections: Sequence[Section], version: tuple[int, ...] | None, asked: str | None
) -> tuple[Dialect, str]:
    """The dialect and the reason for it. `version` is the weights' header, if there are any."""
    if asked:
        require(asked.lower() in DIALECTS, f"dialect {asked!r} is not one of {list(DIALECTS)}")
        return DIALECTS[asked.lower()], "it was asked for"
    if version == ALEXEYAB.version:
        return ALEXEYAB, "the weights have header 0.2.5"
    several_sources = (
        f"several layers in from= on line {section.lines['from']}"
        for section in sections
        if section.type == "shortcut" and "," in section.values.get("from", "").partition("#")[0]
    )
    if feature := next(ALEXEYAB.uses(sections), None) or next(several_sources, None):
        return ALEXEYAB, f"only that fork has {feature}"
    if feature := next(PJREDDIE.uses(sections), None):
        return PJREDDIE, f"only that fork has {feature}"
    if version:
        return PJREDDIE, "neither the weights' header nor the cfg points to AlexeyAB's fork"
    return ALEXEYAB, "there are no weights, and nothing in the cfg is pjreddie's alone"
