"""The functions that the passes put into the graph. Inductor traces through them, down to convoy's fused operator."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from convoy_torch import operators
from convoy_torch.formula import (
    Formula,
    channel_statistics,
    empty_activations,
    group_norm_scale_shift,
    output_shape,
    scaled,
    widened,
)


def layer(
    formula: dict[str, Any],
    keeps_input_layout: bool = False,
    statistics: Tensor | None = None,
    concatenation: Tensor | None = None,
    first_channel: int = 0,
    frozen: bool = False,
) -> Tensor:
    """A fused convolution with a channels-last result, which may be a slice of a concatenation."""
    f = Formula(**formula)
    if not keeps_input_layout and f.input.stride(1) != 1:  # Inductor folds this copy into whatever computes the input.
        f = f._replace(input=f.input.movedim(1, -1).contiguous().movedim(-1, 1))
    if concatenation is None and statistics is None:
        return operators.fused_result(f, frozen)
    shape = output_shape(f)
    if concatenation is None:
        out = empty_activations(f.input, shape, channels_last=True)
    else:
        out = concatenation[:, first_channel : first_channel + shape[1]]
    operators.write_fused(f, out, statistics, frozen)
    return out


def empty_statistics(formula: dict[str, Any]) -> Tensor:
    f = Formula(**formula)
    return f.input.new_empty((*output_shape(f)[:2], 2), dtype=torch.float32)


def empty_concatenation(formula: dict[str, Any], channels: int) -> Tensor:
    f = Formula(**formula)
    n, _, *extents = output_shape(f)
    return empty_activations(f.input, (n, channels, *extents), channels_last=True)


def concatenated(concatenation: Tensor, written: Sequence[Tensor], others: Sequence[tuple[int, Tensor]]) -> Tensor:
    """Copies in the pieces that no convolution wrote. `written` only keeps the layers that did from looking unused."""
    for first_channel, piece in others:
        # Inductor writes through this kind of view in place. For a slice, it would copy the whole concatenation.
        concatenation.as_strided(piece.shape, concatenation.stride(), first_channel).copy_(piece)
    return concatenation


def affine(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """What remains of a norm once its scale and shift are known."""
    return scaled(x, scale, shift).to(x.dtype)


def batch_norm_scale(variance: Tensor, weight: Tensor | None, eps: float) -> Tensor:
    scale = torch.rsqrt(widened(variance) + eps)
    return scale if weight is None else scale * weight


def batch_norm_shift(mean: Tensor, bias: Tensor | None, scale: Tensor) -> Tensor:
    return -mean * scale if bias is None else bias - mean * scale


def folded_bias(bias: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return bias * scale + shift


def norm_scale_shift(
    x: Tensor,
    groups: int | None,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    statistics: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """For a group norm, or for an instance norm if `groups` is None."""
    statistics = channel_statistics(x) if statistics is None else statistics
    return group_norm_scale_shift(statistics, groups or x.shape[1], weight, bias, eps)
