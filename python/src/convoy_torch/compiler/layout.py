"""Lets convolutions return channels-last tensors without anything outside the graph noticing.

Most of ATen takes any strides. Whatever may depend on them, such as the caller or another library's operator, is given
a copy in the order that it would have had. That costs nothing where the order is the same anyway.
"""

import operator
from collections.abc import Sequence

import torch
from torch import Tensor, fx

from convoy_torch.compiler import markers

aten = torch.ops.aten

_SEES_STRIDES = ("_", "as_strided", "view_as_", "sym_stride", "sym_storage_offset", "cudnn_", "mkldnn_")
# ATen's private operators assume what their public wrappers arranged, except for these.
_TAKES_ANY_STRIDES = ("_to_copy", "_unsafe_", "_softmax", "_log_softmax", "_adaptive_", "_native_batch_norm", "_assert")


def in_order(x: Tensor, order: Sequence[int]) -> Tensor:
    """x, packed with its axes in this order, the outermost first."""
    return x.permute(*order).contiguous().permute(*[order.index(axis) for axis in range(len(order))])


def _depends_on_strides(node: fx.Node) -> bool:
    if node.target is operator.getitem or markers.is_marker(node):
        return False
    if not isinstance(node.target, torch._ops.OpOverload) or node.target.namespace != "aten":
        return True
    name = node.target.__name__
    return node.target is aten.view.dtype or (
        name.startswith(_SEES_STRIDES) and not name.startswith(_TAKES_ANY_STRIDES)
    )


def is_view(node: fx.Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.all_input_nodes[0])
    return node.target is aten._unsafe_view.default or getattr(node.target, "is_view", False)


def free_layouts(graph: fx.Graph, convolutions: Sequence[fx.Node]) -> None:
    """Makes the graph's meaning independent of the strides that these nodes return."""
    affected = set(convolutions)
    for node in graph.nodes:
        if affected.intersection(node.all_input_nodes):
            affected.add(node)
    restored: dict[fx.Node, fx.Node] = {}

    def restore(node: fx.Node) -> fx.Node:
        """A view is taken again from its restored base, so that it keeps its offset, its gaps and its aliases."""
        value = node.meta.get("val")
        if node not in affected or not (is_view(node) or (isinstance(value, Tensor) and value.dim() > 1)):
            return node
        if node not in restored:
            if is_view(node):
                base = node.all_input_nodes[0]
                new_base = restore(base)
                restored[node] = graph.node_copy(node, lambda one: new_base if one is base else one)
            else:
                restored[node] = graph.call_function(in_order, (node, node.meta["val"].dim_order()))
                restored[node].meta["val"] = value
        return restored[node]

    for node in [node for node in graph.nodes if node in affected and _depends_on_strides(node)]:
        with graph.inserting_before(node):
            node.args, node.kwargs = fx.map_arg(node.args, restore), fx.map_arg(node.kwargs, restore)
    graph.eliminate_dead_code()
    for node in affected:
        if node.target in (aten.view.default, aten._unsafe_view.default):
            node.target = aten.reshape.default
