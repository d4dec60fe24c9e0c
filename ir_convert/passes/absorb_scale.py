"""Join Caffe's BatchNorm and Scale pairs into the one layer that other frameworks have."""

from ir_convert.draft import Tensor
from ir_convert.graph import Graph, Node
from ir_convert.passes.cut import prune
from ir_convert.passes.replay import Replay


def absorb_scale(graph: Graph) -> Graph:
    """Give each BatchNorm that has no gain or bias those of the Scale that alone reads it."""
    replay = Replay(graph)

    def join(node: Node) -> Tensor | None:
        if node.op != "Scale" or node.attrs["axis"] != 1 or not node.has_stored_weights:
            return None
        norm = graph.producers.get(node.inputs[0])
        if not norm or norm.op != "BatchNorm" or len(norm.inputs) > 3:
            return None
        per_channel = all(shape in (None, node.shape[1:2]) for shape in node.input_shapes[1:])
        if not per_channel or graph.sole_reader(norm.output) is not node:
            return None
        with replay.draft.layer(norm.origin):
            inputs = [*replay.inputs(norm), *replay.inputs(node)[1:]]
            return replay.draft.apply("BatchNorm", inputs, norm.attrs)

    return prune(replay.run(join).finish())
