"""Keeps norms, upsampling and padding whole on their way to the ATen graph.

Tracing would break each into many small operations, and differently for each device. So a call that convoy can fuse is
first replaced by an opaque operator, a marker. One that no convolution absorbs gets its own function back.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch.nn import functional

_library = torch.library.Library("convoy", "FRAGMENT")
_functions: dict[object, Callable[..., Tensor]] = {}


def _marker(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    name = f"marked_{function.__name__}"
    _library.define(name + torch.library.infer_schema(function, mutates_args=()))
    torch.library.register_fake(f"convoy::{name}", function, lib=_library)
    marker: Callable[..., Tensor] = getattr(torch.ops.convoy, name).default
    _functions[marker] = function
    return marker


@_marker
def batch_norm(x: Tensor, mean: Tensor, var: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    return functional.batch_norm(x, mean, var, weight, bias, eps=eps)


@_marker
def group_norm(x: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    return functional.group_norm(x, groups, weight, bias, eps)


@_marker
def instance_norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    return functional.instance_norm(x, weight=weight, bias=bias, eps=eps)


@_marker
def upsample(x: Tensor, factors: Sequence[int]) -> Tensor:
    result: Tensor = functional.interpolate(x, scale_factor=[float(factor) for factor in factors])
    return result


@_marker
def pad(x: Tensor, sides: Sequence[int], mode: str) -> Tensor:
    return functional.pad(x, list(sides), mode)


# Each of these takes a call's arguments and its input's shape, and gives the marker with its arguments after the input.
Arguments = dict[str, Any]
Marked = tuple[Callable[..., Tensor], tuple[Any, ...]] | None


def _are_constants(*values: object) -> bool:
    return all(isinstance(value, (int, float)) for value in values)


def _mark_batch_norm(a: Arguments, shape: torch.Size) -> Marked:
    if a["training"] is not False or not _are_constants(a["eps"]):
        return None
    return batch_norm, (a["running_mean"], a["running_var"], a["weight"], a["bias"], a["eps"])


def _mark_group_norm(a: Arguments, shape: torch.Size) -> Marked:
    if not _are_constants(a["num_groups"], a["eps"]):
        return None
    return group_norm, (a["num_groups"], a["weight"], a["bias"], a["eps"])


def _mark_instance_norm(a: Arguments, shape: torch.Size) -> Marked:
    if a["use_input_stats"] is not True or a["running_mean"] is not None or not _are_constants(a["eps"]):
        return None
    return instance_norm, (a["weight"], a["bias"], a["eps"])


def _mark_upsample(a: Arguments, shape: torch.Size) -> Marked:
    given = a["scale_factor"] if a["size"] is None else a["size"]
    factors = list(given) if isinstance(given, (tuple, list)) else [given] * (len(shape) - 2)
    if a["mode"] not in ("nearest", "nearest-exact") or not _are_constants(*factors):
        return None
    if a["size"] is not None:
        if not _are_constants(*shape[2:]):
            return None
        factors = [size / extent for size, extent in zip(factors, shape[2:], strict=True)]
    return (upsample, ([int(factor) for factor in factors],)) if all(factor % 1 == 0 for factor in factors) else None


def _mark_pad(a: Arguments, shape: torch.Size) -> Marked:
    sides = a["pad"]
    if a["value"] not in (None, 0) or not isinstance(sides, (tuple, list)) or not _are_constants(*sides):
        return None
    return (pad, (list(sides), a["mode"])) if 0 < len(sides) <= 2 * (len(shape) - 2) and min(sides) >= 0 else None


_RULES: dict[object, tuple[Callable[..., Tensor], Callable[[Arguments, torch.Size], Marked]]] = {
    functional.batch_norm: (functional.batch_norm, _mark_batch_norm),
    functional.group_norm: (functional.group_norm, _mark_group_norm),
    functional.instance_norm: (functional.instance_norm, _mark_instance_norm),
    functional.interpolate: (functional.interpolate, _mark_upsample),
    functional.pad: (functional.pad, _mark_pad),
    torch._C._nn.pad: (functional.pad, _mark_pad),  # Dynamo looks inside functional.pad, and records this call.
}


def mark(graph: fx.Graph) -> None:
    """Works on Dynamo's graph."""
    for node in graph.nodes:
        if node.op != "call_function" or node.target not in _RULES:
            continue
        function, rule = _RULES[node.target]
        bound = inspect.signature(function).bind(*node.args, **node.kwargs)
        bound.apply_defaults()
        source = bound.arguments["input"]
        x, y = source.meta["example_value"], node.meta["example_value"]
        # Autocast widens some of these calls, and would not know to widen a marker.
        if not (3 <= x.dim() <= 5 and x.is_floating_point() and x.dtype == y.dtype):
            continue
        if marked := rule(bound.arguments, x.shape):
            node.target, node.args, node.kwargs = marked[0], (source, *marked[1]), {}


def is_marker(node: fx.Node) -> bool:
    return node.target in _functions


def unmark(graph: fx.Graph) -> None:
    for node in filter(is_marker, graph.nodes):
        node.target = _functions[node.target]
