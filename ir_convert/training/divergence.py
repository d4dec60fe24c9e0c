"""Find the layer in which a run's numbers stopped being finite."""

from collections.abc import Mapping

import numpy as np

from ir_convert.errors import ModelError
from ir_convert.graph import Array, Graph
from ir_convert.passes.cut import cut
from ir_convert.training.learner import Learner
from ir_convert.training.variables import Variables

ADVICE = "a lower learning_rate or a longer burn_in may help"


class Diverged(ModelError):
    """A step met NaN or infinity. The trainer is back where its latest update left it."""


def forward_fault(
    graph: Graph, inputs: Mapping[str, Array], learner: Learner, variables: Variables
) -> str | None:
    """Run the mini-batch again, looking at every tensor. This disturbs the rolling statistics."""
    for name, array in inputs.items():
        if not np.isfinite(array).all():
            return f"input {name!r} holds NaN or infinity"
    if not graph.nodes:
        return None
    exposed = cut(graph, graph.producers)
    plan = learner.plan(exposed, variables.value_views, {})
    tensors = plan.forward({name: inputs[name] for name in exposed.inputs})
    for node in graph.nodes:
        if not learner.device.xp.isfinite(tensors[node.output]).all():
            return f"{node}: its output holds NaN or infinity; {ADVICE}"
    return None


def parameter_fault(graph: Graph, arrays: Mapping[str, Array], what: str) -> str | None:
    """Name the last layer with a bad array, that being the first which a backward pass meets."""
    for node in reversed(graph.nodes):
        for name in node.inputs:
            if name in arrays and not np.isfinite(arrays[name]).all():
                return f"{node}: the {what} of {name!r} holds NaN or infinity; {ADVICE}"
    return None
