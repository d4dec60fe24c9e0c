"""Builds the text of an nn.Module, and its state, for the handlers in `table`."""

import re
from collections import Counter
from collections.abc import Callable, Mapping

from ir_convert.graph import Array, Graph, Node
from ir_convert.source import Body, Identifiers, Library, call, literal, render_module, wrap
from ir_convert.source.library import top_level_names

HELPERS = "ir_convert_backends.pytorch.helpers"

MODULE_ATTRIBUTES = """
    add_module apply bfloat16 buffers call_super_init children compile cpu cuda double dump_patches
    eval extra_repr float forward get_buffer get_extra_state get_parameter get_submodule half ipu
    load_state_dict modules mtia named_buffers named_children named_modules named_parameters
    parameters register_backward_hook register_buffer register_forward_hook
    register_forward_pre_hook register_full_backward_hook register_full_backward_pre_hook
    register_load_state_dict_post_hook register_load_state_dict_pre_hook register_module
    register_parameter register_state_dict_post_hook register_state_dict_pre_hook set_extra_state
    set_submodule share_memory state_dict to to_empty train training type xpu zero_grad
""".split()  # noqa: SIM905

_LOAD = '''def load(path: str | Path | None = None) -> Model:
    """The model with its weights, in evaluation mode."""
    with np.load(path or Path(__file__).with_suffix(".npz")) as stored:
        state = {name: torch.from_numpy(array) for name, array in stored.items()}
    model = Model()
    model.load_state_dict(state)
    return model.eval()
'''
_IMPORTS = "import numpy as np", "import torch", "from pathlib import Path", "from torch import nn"


class ModuleWriter:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.body = Body(graph, self._stored, ["nn", "np", *top_level_names(HELPERS)])
        self.state: dict[str, Array] = {}
        self.keys: dict[str, str] = {}
        """For each parameter of the graph that the module holds, its key in the state."""
        self._library = Library()
        self._attributes = Identifiers(MODULE_ATTRIBUTES)
        self._members: list[str] = []
        self._modules: dict[tuple[str, ...], str] = {}
        self._owners: dict[tuple[str, ...], bool] = {}
        self._weighted = Counter(node.origin for node in graph.nodes if self.owns_weights(node))

    def helper(self, name: str) -> str:
        """The name of a function in helpers.py, which joins the source."""
        return self._library.include(HELPERS, name)

    def owns_weights(self, node: Node) -> bool:
        """Whether a torch layer can hold the node's weights: no different node may use them."""
        key = (node.op, *node.inputs[1:])
        if key not in self._owners:
            names = [name for name in node.inputs[1:] if name]
            self._owners[key] = (
                node.has_stored_weights
                and 0 < len(names) == len(set(names))
                and all(self._serves_only(name, node) for name in names)
            )
        return self._owners[key]

    def layer(
        self, node: Node, role: str, constructor: str, state: Mapping[str, Array | str]
    ) -> str:
        """A call of the node's torch layer. `state` gives parameter names or arrays by its keys."""
        if node.inputs[1:] not in self._modules:
            shares_layer = node.origin and self._weighted[node.origin] > 1
            name = self._attributes.claim(
                f"{node.layer}_{role}" if shares_layer else node.layer, role
            )
            self._modules[node.inputs[1:]] = name
            self._members.append(f"self.{name} = {constructor}")
            for key, source in state.items():
                if not isinstance(source, str):
                    self.state[f"{name}.{key}"] = source
                elif source:
                    self._hold(source, f"{name}.{key}")
        return f"self.{self._modules[node.inputs[1:]]}({self.body.value(node.inputs[0])})"

    def render(self, expression: Callable[[Node], str]) -> str:
        forward = self.body.lines(expression, 8)
        arguments = ["self", *(f"{name}: torch.Tensor" for name in self.body.arguments)]
        result = "torch.Tensor" if len(self.graph.outputs) == 1 else "tuple[torch.Tensor, ...]"
        model = [
            "class Model(nn.Module):",
            "    def __init__(self) -> None:",
            "        super().__init__()",
            *(line for member in self._members for line in wrap(member, 8)),
            "",
            *wrap(f"def forward({', '.join(arguments)}) -> {result}:", 4),
            *forward,
        ]
        imports = [*_IMPORTS, *self._library.imports]
        if any(re.search(r"\bF\.", line) for line in forward):
            imports.append("from torch.nn import functional as F")
        blocks = [*self._library.definitions, "\n".join(model), _LOAD]
        return render_module(self.graph, "PyTorch", imports, blocks)

    def _serves_only(self, name: str, node: Node) -> bool:
        alike = all(
            (other.op, other.inputs[1:], other.attrs) == (node.op, node.inputs[1:], node.attrs)
            and other.inputs[0] != name
            for other in self.graph.readers[name]
        )
        is_constant = self.graph.parameters[name].kind == "constant"
        return alike and not is_constant and name not in self.graph.outputs

    def _hold(self, name: str, key: str) -> None:
        parameter = self.graph.parameters[name]
        self.keys[name], self.state[key] = key, parameter.data
        if parameter.kind == "weight" and not parameter.learning_rate:
            self._members.append(f"self.{key}.requires_grad_(False)")

    def _stored(self, name: str) -> str:
        if (number := self.body.scalar(name)) is not None:
            return f"torch.tensor({literal(number)})"
        if name not in self.keys:
            parameter, key = self.graph.parameters[name], self._attributes.claim(name, "value")
            zeros = call("torch.zeros", *map(str, parameter.data.shape or [()]))
            if parameter.kind == "weight":
                self._members.append(f"self.{key} = nn.Parameter({zeros})")
            else:
                self._members.append(call("self.register_buffer", literal(key), zeros))
            self._hold(name, key)
        return f"self.{self.keys[name]}"
