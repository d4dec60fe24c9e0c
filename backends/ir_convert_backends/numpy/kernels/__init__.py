"""The plain kernels: one NumPy function for each op, whose keywords are the op's attributes.

Generated NumPy source embeds these functions, so they use nothing of irconv but plain helpers.
No kernel changes its inputs. Beside each stands its backward pass, if it has a derivative.
"""

from ir_convert_backends.numpy.kernels import conv, elementwise, layers, layout, pool, selection
from ir_convert_backends.numpy.kernels.table import KERNELS, bind

__all__ = ["KERNELS", "bind", "conv", "elementwise", "layers", "layout", "pool", "selection"]
