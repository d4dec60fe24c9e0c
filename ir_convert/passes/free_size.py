"""Let an export take images of any size."""

from ir_convert.errors import located, require
from ir_convert.graph import Graph
from ir_convert.passes.cut import prune
from ir_convert.passes.resize import with_inputs
from ir_convert.shapes import Free, is_free


def with_free_size(graph: Graph) -> Graph:
    """The graph with the height and width of its images free, or a refusal naming the layer."""
    graph = prune(graph)
    images = {name: shape for name, shape in graph.inputs.items() if len(shape) == 4}
    with located("the model cannot have a free height and width"):
        require(images, "no input is a batch of images")
        require(not graph.metadata.get("fixed_size"), "its size is built into it")
        # A fully connected layer accepts a size that is merely called free, so try another too.
        doubled = {name: (n, c, 2 * h, 2 * w) for name, (n, c, h, w) in images.items()}
        freed = {name: (n, c, Free(h), Free(w)) for name, (n, c, h, w) in images.items()}
        larger, free = with_inputs(graph, doubled), with_inputs(graph, freed)
        for node in free.nodes:
            sizes = zip(node.shape, larger.shapes[node.output], strict=True)
            require(all(is_free(a) or a == b for a, b in sizes), f"{node} needs a fixed size")
    return free
