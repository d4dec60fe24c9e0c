"""The functions that build each type of layer. Importing this package fills `LAYERS`."""

from ir_convert.frontends.caffe.layers import (
    detection,
    elementwise,
    layout,
    learned,
    recurrent,
    spatial,
)
from ir_convert.frontends.caffe.table import LAYERS

__all__ = ["LAYERS", "detection", "elementwise", "layout", "learned", "recurrent", "spatial"]
