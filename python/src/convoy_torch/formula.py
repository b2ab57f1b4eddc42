"""convoy's one formula as a value, and its meaning in PyTorch's operations.

u = pad(upsample(input_activation(input_scale * input + input_shift)))
y = activation(pixel_shuffle(scale * conv(u, weight) + bias) + residual_before) + residual_after
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

# Each activation's function, and the names of its parameters.
ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[str, ...]]] = {
    "relu": (functional.relu, ()),
    "clamp": (torch.clamp, ("lower", "upper")),
    "leaky_relu": (functional.leaky_relu, ("negative_slope",)),
    "silu": (functional.silu, ()),
    "gelu": (functional.gelu, ()),
    "hardswish": (functional.hardswish, ()),
    "sigmoid": (torch.sigmoid, ()),
}

INPUT_STAGES = ("prologue", "upsample", "padding_mode")  # In the order in which they apply.


class Formula(NamedTuple):
    """Each list of integers has one for each spatial axis. An activation's name is empty for none."""

    input: Tensor
    weight: Tensor
    stride: Sequence[int]
    padding_before: Sequence[int]
    padding_after: Sequence[int]
    dilation: Sequence[int]
    transposed: bool
    output_padding: Sequence[int]
    groups: int
    upsample: Sequence[int]
    padding_mode: str = "zeros"
    input_scale: Tensor | None = None
    input_shift: Tensor | None = None
    input_activation: str = ""
    input_parameters: Sequence[float] = ()
    scale: Tensor | None = None
    bias: Tensor | None = None
    pixel_shuffle: int = 1
    residual_before: Tensor | None = None
    activation: str = ""
    parameters: Sequence[float] = ()
    residual_after: Tensor | None = None


def input_stages(f: Formula) -> list[str]:
    """Those of INPUT_STAGES that the formula has."""
    has_prologue = f.input_scale is not None or f.input_shift is not None or f.input_activation != ""
    present = (has_prologue, any(factor != 1 for factor in f.upsample), f.padding_mode != "zeros")
    return [stage for stage, has in zip(INPUT_STAGES, present, strict=True) if has]


def output_stages(f: Formula) -> list[str]:
    stages = (
        ("scale", f.scale is not None),
        ("bias", f.bias is not None),
        ("pixel_shuffle", f.pixel_shuffle != 1),
        ("residual_before", f.residual_before is not None),
        (f.activation, f.activation != ""),
        ("residual_after", f.residual_after is not None),
    )
    return [stage for stage, has in stages if has]


def summed_channels(f: Formula) -> int:
    """The channels that the scale and the bias count, which is before the pixel shuffle."""
    return f.weight.shape[1] * f.groups if f.transposed else f.weight.shape[0]


def output_shape(f: Formula) -> list[int]:
    rank = f.input.dim() - 2
    shape = [f.input.shape[0], summed_channels(f) // f.pixel_shuffle**rank]
    for axis in range(rank):
        extent = f.input.shape[axis + 2] * f.upsample[axis]
        window = (f.weight.shape[axis + 2] - 1) * f.dilation[axis] + 1
        padding = f.padding_before[axis] + f.padding_after[axis]
        if f.transposed:
            shape.append((extent - 1) * f.stride[axis] + window + f.output_padding[axis] - padding)
        else:
            shape.append(((extent + padding - window) // f.stride[axis] + 1) * f.pixel_shuffle)
    return shape


def empty_activations(like: Tensor, shape: Sequence[int], channels_last: bool) -> Tensor:
    if not channels_last:
        return like.new_empty(shape)
    # A memory_format would not do: there is none for 1-D, and Inductor takes one only as a hint.
    strides = [math.prod([shape[1], *shape[axis + 1 :]]) for axis in range(1, len(shape))]
    return like.new_empty_strided(shape, [strides[0], 1, *strides[1:]])


def widened(x: Tensor) -> Tensor:
    """convoy does the arithmetic around a 16-bit convolution in FP32, and so does everything here."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def scaled(x: Tensor, scale: Tensor | None, shift: Tensor | None) -> Tensor:
    """The scale and the shift are each [c] or [n, c]. The result is widened."""
    pixels = (1,) * (x.dim() - 2)
    x = widened(x)
    if scale is not None:
        x = x * scale.reshape(*scale.shape, *pixels)
    return x if shift is None else x + shift.reshape(*shift.shape, *pixels)


def channel_statistics(x: Tensor) -> Tensor:
    """The mean and the variance of each image's channels over their pixels, as [n, c, 2]."""
    if x.dim() < 3:
        raise ValueError(f"x has shape {list(x.shape)}; give it images, channels and at least one spatial axis")
    variance, mean = torch.var_mean(widened(x), dim=tuple(range(2, x.dim())), correction=0)
    return torch.stack([mean, variance], dim=-1)


def group_norm_scale_shift(
    statistics: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, Tensor]:
    """The [n, c] scale and shift that apply a group norm to a tensor with these channel statistics."""
    means, variances = statistics.unflatten(1, (groups, statistics.shape[1] // groups)).unbind(-1)
    mean = means.mean(-1, keepdim=True)
    # The channels have equally many pixels, so the variance is the mean of theirs plus the variance of their means.
    variance = (variances + (means - mean).square()).mean(-1, keepdim=True)
    scale = torch.rsqrt(variance + eps).expand_as(means).flatten(1)
    if weight is not None:
        scale = scale * weight
    shift = -mean.expand_as(means).flatten(1) * scale
    return scale, shift if bias is None else shift + bias


def _activated(x: Tensor, name: str, parameters: Sequence[float]) -> Tensor:
    return ACTIVATIONS[name][0](x, *parameters) if name else x


def _pixel_shuffled(x: Tensor, factor: int) -> Tensor:
    """As functional.pixel_shuffle, in any rank."""
    n, c, *extents = x.shape
    rank = len(extents)
    blocks = x.reshape(n, c // factor**rank, *[factor] * rank, *extents)
    interleaved = [axis for i in range(rank) for axis in (2 + rank + i, 2 + i)]
    return blocks.permute(0, 1, *interleaved).reshape(n, c // factor**rank, *[extent * factor for extent in extents])


def _with_padding_applied(f: Formula) -> Formula:
    sides = [side for axis in range(len(f.stride))[::-1] for side in (f.padding_before[axis], f.padding_after[axis])]
    padded = functional.pad(f.input, sides, "constant" if f.padding_mode == "zeros" else f.padding_mode)
    none = [0] * len(f.stride)
    return f._replace(input=padded, padding_before=none, padding_after=none, padding_mode="zeros")


def with_stages_applied(f: Formula, stages: Sequence[str]) -> Formula:
    """The same formula, once PyTorch has done the first few of its input_stages()."""
    if "prologue" in stages:
        u = _activated(scaled(f.input, f.input_scale, f.input_shift), f.input_activation, f.input_parameters)
        f = f._replace(input=u.to(f.input.dtype), input_scale=None, input_shift=None, input_activation="")
    if "upsample" in stages:
        u = functional.interpolate(f.input, scale_factor=[float(factor) for factor in f.upsample])
        f = f._replace(input=u, upsample=[1] * len(f.upsample))
    return _with_padding_applied(f) if "padding_mode" in stages else f


def unfused(f: Formula, convolution: Callable[..., Tensor]) -> Tensor:
    """The result from separate, differentiable operations. `convolution` takes what aten.convolution takes."""
    dtype = f.input.dtype
    f = with_stages_applied(f, input_stages(f))
    if list(f.padding_before) != list(f.padding_after):
        f = _with_padding_applied(f)
    own_bias = f.bias if f.scale is None and f.bias is not None and f.bias.dtype == dtype else None
    geometry = (f.stride, f.padding_before, f.dilation, f.transposed, f.output_padding, f.groups)
    y = convolution(f.input.to(dtype), f.weight, own_bias, *geometry)
    if own_bias is not None:
        f = f._replace(bias=None)
    if not output_stages(f):
        return y
    y = scaled(y, f.scale, f.bias)
    if f.pixel_shuffle != 1:
        y = _pixel_shuffled(y, f.pixel_shuffle)
    if f.residual_before is not None:
        y = y + f.residual_before
    y = _activated(y, f.activation, f.parameters)
    return (y if f.residual_after is None else y + f.residual_after).to(dtype)
