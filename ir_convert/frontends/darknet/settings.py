"""An account of the cfg keys that building a layer does not read."""

from ir_convert.errors import suggestion
from ir_convert.frontends.darknet.cfg import Section
from ir_convert.frontends.darknet.dialect import words

REFUSED_SECTIONS = {
    "contrastive": "contrastive learning",
    "conv_lstm": "convolutional LSTM",
    "history": "a history of earlier frames",
    "iseg": "instance segmentation",
}

REFUSED_KEYS = {
    "convolutional": {
        "binary": "binarised weights",
        "coordconv": "coordinate channels",
        "numload": "loading only some filters",
        "xnor": "binarised arithmetic",
    },
    "crnn": {"xnor": "binarised arithmetic"},
    "deconvolutional": {"numload": "loading only some filters"},
    "region": {"background": "a background class"},
    "reorg3d": {"reverse": "the reverse of [reorg3d]"},
    "softmax": {"spatial": "a spatial softmax"},
}
"""By section, the switches that change results and are not implemented."""

_ANY_LAYER = words(
    "burnin_update clip dont_update dontload dontloadscales dontsave learning_rate onlyforward "
    "smooth stopbackward stream train_only_bn truth wait_stream"
)
_ANY_DETECTOR = "jitter map max random resize"
_SCALES = "class_scale coord_scale noobject_scale object_scale rescore"
_YOLO = words(
    f"{_ANY_DETECTOR} beta_nms cls_normalizer counters_per_class delta_normalizer dets_for_show "
    "dets_for_track embedding_layer focal_loss ignore_thresh iou_loss iou_normalizer iou_thresh "
    "iou_thresh_kind label_smooth_eps max_delta nms_kind obj_normalizer objectness_smooth "
    "show_details sim_thresh track_ciou_norm track_history_size truth_thresh uc_normalizer"
)
_NOT_FOR_INFERENCE = {
    "Gaussian_yolo": _YOLO,
    "convolutional": words(
        "angle assisted_excitation bin_output dot grad_centr reverse rotate stretch stretch_sway "
        "sway"
    ),
    "cost": words("noobj ratio thresh"),
    "crnn": words("shortcut"),
    "crop": words("angle exposure flip saturation shift"),
    "detection": words(f"{_ANY_DETECTOR} {_SCALES} forced reorg"),
    "dropout": words("dropblock dropblock_size_abs dropblock_size_rel"),
    "maxpool": words("maxpool_zero_nonmax out_channels"),
    "net": words(
        "B1 B2 adam adversarial_lr angle aspect attention augment_speed "
        "badlabels_rejection_percentage batch blur burn_in center contrastive contrastive_color "
        "contrastive_jit_flip cutmix decay dynamic_minibatch ema_alpha eps equidistant_point "
        "exposure flip gamma gaussian_noise hue inputs label_smooth_eps learning_rate_min "
        "letter_box loss_scale max_batches max_chart_loss max_crop max_ratio min_crop min_ratio "
        "mixup momentum mosaic mosaic_bound notruth num_sigmas_reject_badlabels optimized_memory "
        "policy power random resize_step saturation scale scales seq_scales "
        "sequential_subdivisions sgdr_cycle sgdr_mult show_receptive_field step steps "
        "subdivisions time_steps track try_fix_nan unsupervised use_cuda_graph "
        "weights_reject_freq workspace_size_limit_MB"
    ),
    "region": words(
        f"{_ANY_DETECTOR} {_SCALES} absolute bias_match classfix focal_loss log mask_scale sqrt "
        "thresh"
    ),
    "rnn": words("shortcut"),
    "yolo": _YOLO,
}


def refuse_unimplemented(section: Section) -> None:
    for key, feature in REFUSED_KEYS.get(section.type, {}).items():
        if section.flag(key):
            raise section.fault(key, f"asks for {feature}, which irconv does not implement")


def note_ignored(section: Section, dialect: str) -> None:
    """Add a notice for each key that darknet would not read either."""
    known = _ANY_LAYER | _NOT_FOR_INFERENCE.get(section.type, frozenset())
    for key in section.unasked():
        if key in section.hidden:
            section.notices[section.lines[key]] = f"{dialect}'s darknet ignores {key}"
        elif key not in known:
            hint = suggestion(key, known | section.asked)
            notice = f"darknet ignores {key[:80]!r} in [{section.type}]{hint}"
            section.notices[section.lines[key]] = notice
