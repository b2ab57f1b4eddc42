"""Turns each convolution into a layer, which then absorbs the operations after it and before it.

A node is absorbed only if nothing else uses the value between it and the layer, so no work is done twice.
"""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from convoy_torch import operators
from convoy_torch.compiler import layers, layout, markers

aten = torch.ops.aten

# The fields of a Formula, with nodes in place of tensors.
Fields = dict[str, Any]

_PLAIN_ACTIVATIONS = {
    aten.relu.default: "relu",
    aten.silu.default: "silu",
    aten.hardswish.default: "hardswish",
    aten.sigmoid.default: "sigmoid",
}


def fields_of(layer: fx.Node) -> Fields:
    fields: Any = layer.args[0]
    return dict(fields)


def all_layers(graph: fx.Graph) -> list[fx.Node]:
    return [node for node in graph.nodes if node.target is layers.layer]


def _value(node: fx.Node) -> Tensor:
    value: Tensor = node.meta["val"]
    return value


def _arguments(node: fx.Node) -> dict[str, Any]:
    """An operator's arguments by name, with the defaults filled in. ATen calls the first tensor `self`."""
    declared = node.target._schema.arguments  # type: ignore[union-attr]
    defaults = {argument.name: argument.default_value for argument in declared}
    return {**defaults, **dict(zip(defaults, node.args, strict=False)), **node.kwargs}


def _only_user(node: fx.Node) -> fx.Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def _call_before(place: fx.Node, function: Callable[..., Any], *arguments: Any) -> fx.Node:  # noqa: ANN401
    with place.graph.inserting_before(place):
        return place.graph.call_function(function, arguments)


def _become(node: fx.Node, function: Callable[..., Tensor], *arguments: Any) -> None:  # noqa: ANN401
    node.target, node.args, node.kwargs = function, arguments, {}


def _activation_of(node: fx.Node) -> tuple[str, list[float]] | None:
    if node.target in _PLAIN_ACTIVATIONS:
        return _PLAIN_ACTIVATIONS[node.target], []
    if node.target is aten.gelu.default:
        return ("gelu", []) if _arguments(node)["approximate"] == "none" else None
    if node.target is aten.leaky_relu.default:
        name, parameters = "leaky_relu", [_arguments(node)["negative_slope"]]
    elif node.target in (aten.hardtanh.default, aten.clamp.default):
        _, lower, upper = _arguments(node).values()
        name, parameters = "clamp", [-torch.inf if lower is None else lower, torch.inf if upper is None else upper]
    else:
        return None
    # Bounds that are crossed or NaN mean something to PyTorch, and convoy refuses them.
    if not all(isinstance(value, (int, float)) for value in parameters) or not parameters[0] <= parameters[-1]:
        return None
    return name, [float(value) for value in parameters]


def convolutions(graph: fx.Graph) -> list[fx.Node]:
    """Those that convoy takes. The others stay as they are."""

    def is_taken(node: fx.Node) -> bool:
        a = _arguments(node)
        numbers = [*a["stride"], *a["padding"], *a["dilation"], *a["output_padding"], a["groups"]]
        operands = [_value(a[name]) for name in ("input", "weight", "bias") if a[name] is not None]
        y = _value(node)
        return (
            all(isinstance(number, int) for number in numbers)
            and all(x.dtype == y.dtype and not statically_known_true(x.numel() == 0) for x in operands)
            and not operators.why_not_fused(y.device, y.dtype)
        )

    return list(filter(is_taken, graph.find_nodes(op="call_function", target=aten.convolution.default)))


def _remove_copies(graph: fx.Graph) -> None:
    """Dropout in eval mode leaves a clone, and diffusers' blocks divide by 1. Either would stand in a fusion's way."""
    for node in list(graph.nodes):
        is_by_one = node.target in (aten.mul.Tensor, aten.div.Tensor) and node.args[1] == 1
        if node.target is not aten.clone.default and not is_by_one:
            continue
        source = node.all_input_nodes[0]
        is_temporary = source.op == "call_function" and not layout.is_view(source) and _only_user(source) is node
        if is_temporary and source.target is not layout.in_order and _value(source).dtype == _value(node).dtype:
            node.replace_all_uses_with(source)
            graph.erase_node(node)


def _lower_batch_norms(graph: fx.Graph) -> None:
    for node in graph.find_nodes(op="call_function", target=markers.batch_norm):
        x, mean, variance, weight, bias, eps = node.args
        scale = _call_before(node, layers.batch_norm_scale, variance, weight, eps)
        _become(node, layers.affine, x, scale, _call_before(node, layers.batch_norm_shift, mean, bias, scale))


def _lower_group_norms(graph: fx.Graph) -> None:
    for node in [node for node in graph.nodes if node.target in (markers.group_norm, markers.instance_norm)]:
        a = _arguments(node)
        pair = _call_before(node, layers.norm_scale_shift, a["x"], a.get("groups"), a["weight"], a["bias"], a["eps"])
        _become(node, layers.affine, a["x"], *(_call_before(node, operator.getitem, pair, index) for index in (0, 1)))


def _absorb_statistics(layer: fx.Node) -> None:
    norms = [user for user in layer.users if user.target is layers.norm_scale_shift and user.args[0] is layer]
    if norms and not fields_of(layer)["transposed"]:
        statistics = _call_before(layer, layers.empty_statistics, fields_of(layer))
        for node in (layer, *norms):
            node.update_kwarg("statistics", statistics)


def _plain_fields(convolution: fx.Node) -> Fields:
    a = _arguments(convolution)
    rank = _value(convolution).dim() - 2
    lists = {
        name: list(a[name]) * (rank // len(a[name])) for name in ("stride", "padding", "dilation", "output_padding")
    }
    padding = lists.pop("padding")
    others = {name: a[name] for name in ("input", "weight", "bias", "transposed", "groups")}
    return {**lists, **others, "padding_before": padding, "padding_after": padding, "upsample": [1] * rank}


def _residual_of(add: fx.Node, y: fx.Node) -> fx.Node | None:
    if add.target is not aten.add.Tensor or _arguments(add)["alpha"] != 1:
        return None
    z = add.args[1] if add.args[0] is y else add.args[0]
    if not isinstance(z, fx.Node) or z is y or not isinstance(z.meta.get("val"), Tensor):
        return None
    is_alike = _value(z).dtype == _value(y).dtype and _value(z).device == _value(y).device
    return z if is_alike and statically_known_true(sym_eq(_value(add).shape, _value(y).shape)) else None


def _epilogue_fields(fields: Fields, y: fx.Node, user: fx.Node) -> Fields | None:
    """What the fields gain by absorbing y's user, if the formula has a place for it after all that they hold."""

    def lacks(*names: str) -> bool:
        return not any(name in fields for name in (*names, "residual_after"))

    if user.target is layers.affine and user.args[0] is y:
        if not lacks("scale", "pixel_shuffle", "residual_before", "activation"):
            return None
        _, scale, shift = user.args
        bias = fields["bias"]
        return {"scale": scale, "bias": _call_before(user, layers.folded_bias, bias, scale, shift) if bias else shift}
    if user.target is aten.pixel_shuffle.default:
        is_plain = _value(y).dim() == 4 and not fields["transposed"] and fields["groups"] == 1
        return {"pixel_shuffle": user.args[1]} if is_plain and lacks("pixel_shuffle", "residual_before") else None
    if activation := _activation_of(user):
        return {"activation": activation[0], "parameters": activation[1]} if lacks("activation") else None
    if (z := _residual_of(user, y)) and lacks():
        return {"residual_before" if lacks("residual_before", "activation") else "residual_after": z}
    return None


def _absorb_epilogue(convolution: fx.Node) -> None:
    """The layer takes the place of the last node that it absorbs, because a residual may be computed only there."""
    fields = _plain_fields(convolution)
    chain = [convolution]
    while (user := _only_user(chain[-1])) and (gained := _epilogue_fields(fields, chain[-1], user)):
        fields |= gained
        chain.append(user)
    _become(chain.pop(), layers.layer, fields)
    for node in reversed(chain):
        node.graph.erase_node(node)


def _padding_fields(fields: Fields, node: fx.Node) -> Fields | None:
    if node.target is not markers.pad:
        return None
    a = _arguments(node)
    before, after = fields["padding_before"], fields["padding_after"]
    if a["mode"] != "constant" and any(before + after):  # The formula has one mode for all of its padding.
        return None
    sides = [*a["sides"], *[0] * (2 * len(before) - len(a["sides"]))]  # PyTorch lists the innermost axis first.
    return {
        "padding_before": list(map(operator.add, before, sides[-2::-2])),
        "padding_after": list(map(operator.add, after, sides[::-2])),
        "padding_mode": "zeros" if a["mode"] == "constant" else a["mode"],
    }


def _upsampling_fields(fields: Fields, node: fx.Node) -> Fields | None:
    return {"upsample": node.args[1]} if node.target is markers.upsample else None


def _activation_fields(fields: Fields, node: fx.Node) -> Fields | None:
    activation = _activation_of(node)
    return {"input_activation": activation[0], "input_parameters": activation[1]} if activation else None


def _norm_fields(fields: Fields, node: fx.Node) -> Fields | None:
    return {"input_scale": node.args[1], "input_shift": node.args[2]} if node.target is layers.affine else None


def _absorb_prologue(layer: fx.Node) -> None:
    for fields_from in (_padding_fields, _upsampling_fields, _activation_fields, _norm_fields):
        fields = fields_of(layer)
        node = fields["input"]
        # A layer counts as one user even where the node is its residual too.
        uses = sum(value is node for value in fields.values())
        if fields["transposed"] or uses > 1 or _only_user(node) is not layer:
            return
        if (gained := fields_from(fields, node)) and _value(node.args[0]).dtype == _value(node).dtype:
            layer.args = ({**fields, **gained, "input": node.args[0]},)
            layer.graph.erase_node(node)


def fuse(graph: fx.Graph) -> None:
    _remove_copies(graph)
    _lower_batch_norms(graph)
    for convolution in convolutions(graph):
        _absorb_epilogue(convolution)
    _lower_group_norms(graph)
    for layer in all_layers(graph):
        _absorb_prologue(layer)
        _absorb_statistics(layer)
        # No earlier operation could convert the graph's own input in passing, and convoy reads any layout.
        layer.update_kwarg("keeps_input_layout", fields_of(layer)["input"].op == "placeholder")
