"""What a model is made of: layers, shapes, parameters and arithmetic, and what looks wrong."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from ir_convert.diagnostics.layers import Layer, layers_of
from ir_convert.graph import Graph
from ir_convert.passes.cut import prune
from ir_convert.shapes import Shape, describe, is_free, pinned
from ir_convert.text import rounded, shown, table
from ir_convert.work import multiply_adds


@dataclass(frozen=True)
class TensorFacts:
    name: str
    shape: Shape
    free_axes: tuple[int, ...]
    """Axes whose size may differ at run time."""

    def __str__(self) -> str:
        free = ", ".join(map(str, self.free_axes))
        axes = "axis" if len(self.free_axes) == 1 else "axes"
        return f"{self.name} {describe(self.shape)}" + (f", free in {axes} {free}" if free else "")


@dataclass(frozen=True)
class LayerFacts:
    name: str
    type: str
    source: str
    ops: tuple[str, ...]
    inputs: tuple[str, ...]
    outputs: tuple[TensorFacts, ...]
    parameters: int
    flops: int
    dead: bool
    """Whether no output of the model needs it."""
    not_finite: dict[str, int]
    """For each parameter that holds NaNs or infinities, how many."""


@dataclass(frozen=True)
class Inspection:
    """The facts about a model. `str` gives them as a table."""

    name: str
    source: str
    dialect: dict[str, str] | None
    """darknet's fork, as `choice` and `reason`."""
    readings: dict[str, dict[str, str]]
    """The same for each spelling on which forks disagree."""
    untrained: bool | list[str]
    inputs: tuple[TensorFacts, ...]
    outputs: tuple[TensorFacts, ...]
    parameters: int
    """Weights and statistics. One that layers share counts once."""
    flops: int
    """Twice the multiply-adds of live convolutions and matrix products, for one sample."""
    layers: tuple[LayerFacts, ...]

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    def facts(self) -> list[tuple[str, str]]:
        """What holds for the whole model, as titles and sentences."""
        facts = [("input", str(x)) for x in self.inputs]
        facts += [("output", str(x)) for x in self.outputs]
        facts += [
            ("layers", f"{len(self.layers):,}"),
            ("parameters", f"{self.parameters:,} ({rounded(4 * self.parameters)}B)"),
            ("FLOPs", f"{rounded(self.flops)} a sample"),
        ]
        if self.dialect:
            facts.append(("dialect", _because(self.dialect)))
        facts += [("reading", f"{topic}={_because(x)}") for topic, x in self.readings.items()]
        if self.untrained:
            which = self.untrained if isinstance(self.untrained, list) else ["every layer"]
            facts.append(("untrained", ", ".join(which)))
        if dead := [layer.name for layer in self.layers if layer.dead]:
            facts.append(("dead layers", ", ".join(dead)))
        spoilt = {name: n for layer in self.layers for name, n in layer.not_finite.items()}
        return facts + [("not finite", f"{n:,} of the values in {x}") for x, n in spoilt.items()]

    def __str__(self) -> str:
        heading = "layer", "type", "output", "parameters", "FLOPs", "reads", ""
        rows, previous = [], tuple(x.name for x in self.inputs[:1])
        makers = {x.name: layer.name for layer in self.layers for x in layer.outputs}
        for layer in self.layers:
            # As in a cfg, reading the row above goes without saying.
            reads = () if layer.inputs == previous else [makers.get(x, x) for x in layer.inputs]
            flags = {"dead": layer.dead, "NOT FINITE": layer.not_finite}
            notes = [note for note, holds in flags.items() if holds]
            shapes = ", ".join(describe(x.shape) for x in layer.outputs)
            counts = [f"{n:,}" if n else "" for n in (layer.parameters, layer.flops)]
            rows.append(
                (layer.name, layer.type, shapes, *counts, ", ".join(reads), ", ".join(notes))
            )
            previous = tuple(x.name for x in layer.outputs)
        facts = (f"{title:12}{shown(text)}" for title, text in self.facts())
        return "\n".join([table(heading, rows, right=(3, 4)), "", *facts])


def inspect(model: Graph) -> Inspection:
    """Describe a model without running it."""
    live = set(prune(model).nodes if model.outputs else model.nodes)
    batch = next(iter(model.inputs.values()), ())[:1]
    samples = int(batch[0]) if is_free(*batch) else 1
    learnt = {name: p.data for name, p in model.parameters.items() if p.kind != "constant"}
    spoilt = {
        name: data.size - np.count_nonzero(np.isfinite(data)) for name, data in learnt.items()
    }

    def tensor(name: str) -> TensorFacts:
        shape = model.shapes[name]
        return TensorFacts(name, pinned(shape), tuple(i for i, n in enumerate(shape) if is_free(n)))

    def facts(layer: Layer) -> LayerFacts:
        return LayerFacts(
            name=layer.name,
            type=layer.type,
            source=layer.place,
            ops=tuple(node.op for node in layer.nodes),
            inputs=layer.inputs,
            outputs=tuple(map(tensor, layer.outputs)),
            parameters=sum(learnt[name].size for name in layer.parameters if name in learnt),
            flops=2 * sum(map(multiply_adds, layer.nodes)) // samples,
            dead=live.isdisjoint(layer.nodes),
            not_finite={name: int(spoilt[name]) for name in layer.parameters if spoilt.get(name)},
        )

    layers, metadata = tuple(map(facts, layers_of(model))), model.metadata
    darknet, untrained = _mapping(metadata.get("darknet")), metadata.get("untrained")
    return Inspection(
        name=str(metadata.get("name") or "model"),
        source=str(metadata.get("source", "")),
        dialect=_decision(darknet, "dialect") if darknet else None,
        readings={k: _decision(v, "choice") for k, v in _mapping(metadata.get("readings")).items()},
        untrained=list(map(str, untrained)) if isinstance(untrained, list) else bool(untrained),
        inputs=tuple(map(tensor, model.inputs)),
        outputs=tuple(map(tensor, model.outputs)),
        parameters=sum(data.size for data in learnt.values()),
        flops=sum(layer.flops for layer in layers if not layer.dead),
        layers=layers,
    )


def _mapping(value: object) -> dict[str, Any]:
    """Metadata comes from files, so it can hold anything."""
    return value if isinstance(value, dict) else {}


def _decision(record: object, key: str) -> dict[str, str]:
    return {"choice": str(_mapping(record).get(key)), "reason": str(_mapping(record).get("reason"))}


def _because(decision: dict[str, str]) -> str:
    return f"{decision['choice']}, since {decision['reason']}"
