"""A darknet model about to be written. The frontend reads its cfg to place each number."""

import json
import re
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ir_convert.errors import ModelError, require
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
    def all_in(cls, cfg: str) -> list[Alias]:
        found = re.findall(r'(?m)^# (".*") is (\w+), ([0-9x]+)$', cfg)
        return [
            cls(json.loads(name), place, tuple(map(int, sizes.split("x"))))
            for name, place, sizes in found
        ]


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
        sections = (format_section(x.type, _settings(x)) for x in self.sections)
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


def _settings(section: Section) -> dict[str, str]:
    """darknet reads no key that is not a word, and such a key could pass for a heading."""
    return {key: value for key, value in section.values.items() if re.fullmatch(r"\w+", key)}


def _source_fact[T](graph: Graph, key: str, default: T) -> T:
    """An entry of the graph's darknet metadata, which may have come from a damaged IR file."""
    facts = graph.metadata.get("darknet", {})
    value: T = facts.get(key, default) if isinstance(facts, dict) else facts
    require(type(value) is type(default), f"the darknet metadata has no usable {key!r}")
    return value


def source_dialect(graph: Graph) -> Dialect | None:
    return DIALECTS.get(_source_fact(graph, "dialect", ""))


def header_for(graph: Graph, dialect: Dialect) -> Header:
    """The source's header. Its version stays only if the model is still in that dialect."""
    version: list[Any] = list(dialect.version)
    if source_dialect(graph) is dialect:
        version = _source_fact(graph, "version", version)
    try:
        header = Header(tuple(version), _source_fact(graph, "seen", graph.metadata.get("seen", 0)))
        header.to_bytes()
    except TypeError, ValueError, struct.error:
        raise ModelError("the metadata's version and seen do not make a weights header") from None
    return header


def net_section(graph: Graph, sample: Shape) -> Section:
    """[net], with the source's settings if there are any, for inputs of this shape."""
    values = dict(_source_fact(graph, "net", {"batch": "1", "subdivisions": "1"}))
    keys = ("channels", "height", "width") if len(sample) == 3 else ("inputs",)
    if len(sample) == 3:
        values.pop("inputs", None)
    sizes = {key: str(int(size)) for key, size in zip(keys, sample, strict=True)}
    return Section("net", values | sizes)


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
