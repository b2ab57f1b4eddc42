"""For weights that the user has declared frozen: computes what depends only on them once, and prepares the filters.

No value is built into the compiled graph, because Dynamo runs one graph for all the models of a class.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils.weak import WeakTensorKeyDictionary

from convoy_torch import operators
from convoy_torch.compiler import fusion, layers

_FOLDED_FIELDS = ("weight", "scale", "bias", "input_scale", "input_shift")
_PURE_FUNCTIONS = (operator.getitem, layers.batch_norm_scale, layers.batch_norm_shift, layers.folded_bias)


def _constants(graph: fx.Graph) -> set[fx.Node]:
    """The parameters and buffers that the graph itself leaves unchanged, and what is computed from those alone."""
    metadata: Any = torch._guards.TracingContext.get().fw_metadata
    inputs = graph.find_nodes(op="placeholder")
    constants = {inputs[index] for index in {*metadata.static_input_indices} - {*metadata.mutated_inp_runtime_indices}}
    for node in graph.nodes:
        is_operator = isinstance(node.target, torch._ops.OpOverload) and node.target.namespace == "aten"
        is_pure = node.target in _PURE_FUNCTIONS or (is_operator and not node.is_impure())
        if is_pure and node.all_input_nodes and constants.issuperset(node.all_input_nodes):
            constants.add(node)
    return constants


def _extract(graph: fx.Graph, results: Sequence[fx.Node]) -> tuple[fx.GraphModule, list[int]]:
    """A module that computes these nodes, and the places of its inputs among the graph's."""
    needed = set(results)
    for node in reversed(graph.nodes):
        if node in needed:
            needed.update(node.all_input_nodes)
    extracted = fx.Graph()
    copies: dict[fx.Node, fx.Node] = {}
    for node in filter(needed.__contains__, graph.nodes):
        copies[node] = extracted.node_copy(node, copies.__getitem__)
    extracted.output([copies[node] for node in results])
    places = [place for place, node in enumerate(graph.find_nodes(op="placeholder")) if node in needed]
    return fx.GraphModule({}, extracted), places


def compile_frozen(
    module: fx.GraphModule, inputs: Sequence[Any], inductor: Callable[..., Callable[..., Any]]
) -> Callable[..., Any]:
    graph = module.graph
    constants = _constants(graph)
    wanted = set()
    for layer in fusion.all_layers(graph):
        fields = fusion.fields_of(layer)
        layer.update_kwarg("frozen", fields["weight"] in constants)
        wanted |= {fields.get(name) for name in _FOLDED_FIELDS} & constants
    folded = [node for node in graph.nodes if node in wanted and node.op != "placeholder"]
    fold, places = _extract(graph, folded)

    with graph.inserting_before(next(node for node in graph.nodes if node.op != "placeholder")):
        for node in folded:
            node.replace_all_uses_with(graph.placeholder(f"folded_{node.name}"))
    graph.eliminate_dead_code()
    module.recompile()
    compiled = inductor(module, [*inputs, *fold(*(inputs[place] for place in places))])
    if not folded:
        return compiled

    # A model's folded values are kept under its first weight, and so are freed with the model.
    memory = WeakTensorKeyDictionary()

    def run(*arguments: Tensor) -> object:
        weights = [arguments[place] for place in places]
        state = [operators.state_of(weight) for weight in weights]
        known = memory.get(weights[0])
        if known is None or known[0] != state:
            known = memory[weights[0]] = state, fold(*(weight.detach() for weight in weights))
        return compiled(*arguments, *known[1])

    return run
