"""Build a graph from Python."""

from ir_convert import ops
from ir_convert.draft import Draft


class GraphBuilder(Draft):
    """Builds a graph from inputs, parameters and the functions in `ir_convert.ops`."""

    ops = ops
