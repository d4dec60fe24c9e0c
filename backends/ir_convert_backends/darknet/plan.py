"""A darknet model about to be written. The frontend reads its cfg to place each number."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ir_convert.files import write_floats
from ir_convert.frontends import ReadOptions
from ir_convert.frontends.darknet.assemble import assemble
from ir_convert.frontends.darknet.cfg import Section, format_section, parse
from ir_convert.frontends.darknet.dialect import ALEXEYAB, DIALECTS, Dialect, choose_dialect
from ir_convert.frontends.darknet.network import Network
from ir_convert.frontends.darknet.weights import Header, WeightsFile
from ir_convert.graph import Array, Graph, Node
from ir_convert.limits import MAX_NODES
from ir_convert.names import UniqueNames
from ir_convert.shapes import Shape, describe

Trees = Mapping[tuple[int, ...], str]
"""The name of the companion file of each class hierarchy, by its list of parents."""


@dataclass(frozen=True)
class Alias:
    """Where darknet, which has no names, holds an input or output. The cfg's comments say it."""

    name: str
    place: str
    """`data` or `layer_<i>`."""
    sample: Shape

    def comment(self) -> str:
        return f"# {json.dumps(self.name)} is {self.place}, {describe(self.sample)}\n"

    @classmethod
    def all_in(cls, cfg: str) -> list["Alias"]:
        found = re.findall(r'(?m)^# (".*") is (\w+), ([0-9x]+)$', cfg)
        return [cls(json.loads(a), b, tuple(map(int, c.split("x")))) for a, b, c in found]


@dataclass
class Plan:
    dialect: Dialect
    header: Header
    sections: list[Section]
    """Starting with [net]."""
    arrays: Mapping[str, Array]
    """By the frontend's name for each parameter."""
    tensors: Sequence[Alias]
    """The input, then the outputs."""

    def text(self) -> str:
        sections = (format_section(section.type, section.values) for section in self.sections)
        return "\n".join(["".join(alias.comment() for alias in self.tensors), *sections])

    def read_back(self, path: Path) -> Network:
        """The network that loading this model from `path` would build, with no numbers in it."""
        sections = parse(self.text(), path.name)
        dialect, _ = choose_dialect(sections, self.header.version, None)
        weights = WeightsFile(path, self.header, np.empty(0, np.float32), 0)
        net = Network(dialect, path.parent, ReadOptions(), weights, initialise=False)
        net.batchnorm_bias = dialect is ALEXEYAB
        return assemble(net, sections, path.name)

    def write(self, path: Path) -> None:
        net = self.read_back(path)
        path.write_bytes(self.text().encode())
        # A cut can drop weights on which no result depends, such as those of a GRU's reset gate.
        arrays = (
            slot.pack(self.arrays[slot.name])
            if slot.name in self.arrays
            else np.zeros(slot.size, np.float32)
            for slot in net.slots
        )
        with path.with_suffix(".weights").open("wb") as file:
            file.write(self.header.to_bytes())
            write_floats(file, arrays)


def source_dialect(graph: Graph) -> Dialect | None:
    return DIALECTS.get(graph.metadata.get("darknet", {}).get("dialect"))


def header_for(graph: Graph, dialect: Dialect) -> Header:
    """The source's header. Its version stays only if the model is still in that dialect."""
    source = graph.metadata.get("darknet", {})
    seen = source.get("seen", graph.metadata.get("seen", 0))
    header = Header(dialect.version, int(seen))
    if source_dialect(graph) is dialect and "version" in source:
        return replace(header, version=tuple(source["version"]))
    return header


def net_section(graph: Graph, sample: Shape) -> Section:
    """[net], with the source's settings if there are any, for inputs of this shape."""
    values = dict(graph.metadata.get("darknet", {}).get("net", {"batch": "1", "subdivisions": "1"}))
    keys = ("channels", "height", "width") if len(sample) == 3 else ("inputs",)
    if len(sample) == 3:
        values.pop("inputs", None)
    return Section("net", values | {k: str(int(n)) for k, n in zip(keys, sample, strict=True)})


def source_index(node: Node) -> int | None:
    """The number of the darknet layer that a node came from."""
    found = re.fullmatch(r"layer_([0-9]{1,7})", node.layer)
    from_darknet = node.origin and node.origin.format == "darknet"
    return int(found[1]) if found and from_darknet and int(found[1]) < MAX_NODES else None


def placeholder(index: int) -> Section:
    """A layer that only passes its input on. [route] cannot reach the network's input."""
    if index:
        return Section("route", {"layers": "-1"})
    return Section("activation", {"activation": "linear"})


def write_trees(graph: Graph, path: Path) -> Trees:
    """Write each class hierarchy beside `path`. The IR has no class names, so they are numbered."""
    trees: dict[tuple[int, ...], str] = {}
    names = UniqueNames()
    for node in graph.nodes:
        if (parents := node.attrs.get("parents")) and parents not in trees:
            # darknet deletes the spaces in a cfg, those in a file's name too.
            trees[parents] = names.claim(re.sub(r"[^\w.-]", "_", path.stem)) + ".tree"
            lines = (f"class{index} {parent}\n" for index, parent in enumerate(parents))
            path.with_name(trees[parents]).write_bytes("".join(lines).encode())
    return trees
