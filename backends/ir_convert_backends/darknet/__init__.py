"""Write darknet's .cfg and .weights."""

from pathlib import Path

from ir_convert.backend import Backend
from ir_convert.frontends.darknet.dialect import ALEXEYAB, choose_dialect
from ir_convert.graph import Graph
from ir_convert_backends.darknet.chain import TABLES
from ir_convert_backends.darknet.derive import derive
from ir_convert_backends.darknet.plan import write_trees
from ir_convert_backends.darknet.restore import restore
from ir_convert_backends.darknet.running import in_darknet, in_engine


def write(graph: Graph, path: Path, *, dialect: str | None = None) -> None:
    """Write the source's own sections if they still describe the graph, or else derive some.

    Args:
        dialect: "pjreddie" or "alexeyab", the fork that must be able to run the result.
    """
    asked = choose_dialect((), None, dialect)[0] if dialect else None
    trees = write_trees(graph, path)
    (restore(graph, path, trees, asked) or derive(graph, trees, asked)).write(path)


BACKEND = Backend(
    suffixes=(".cfg", ".weights"),
    write=write,
    table=TABLES[ALEXEYAB.name],
    open=in_darknet,
    runtime="darknet",
    reread=in_engine,
)
