"""Calls that run on convoy whether or not it is enabled, with a prologue and an epilogue for those who fuse by hand."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, SupportsIndex, TypedDict

import torch
from torch import Tensor, nn
from typing_extensions import Unpack

from convoy_torch import operators
from convoy_torch.formula import (
    ACTIVATIONS,
    Formula,
    channel_statistics,
    empty_activations,
    group_norm_scale_shift,
    output_shape,
    summed_channels,
    unfused,
)

Ints = SupportsIndex | Sequence[SupportsIndex]
Activation = str | tuple[str, float] | tuple[str, float, float] | None


@dataclass(frozen=True)
class Prologue:
    """activation(scale * input + shift), before upsampling and padding. The tensors are each [c] or [n, c]."""

    scale: Tensor | None = None
    shift: Tensor | None = None
    activation: Activation = None

    @staticmethod
    def group_norm(
        statistics: Tensor,
        num_groups: int,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        eps: float = 1e-5,
        activation: Activation = None,
    ) -> "Prologue":
        """Normalises an input that has these statistics. With a group for each channel, it is an instance norm."""
        if statistics.dim() != 3 or statistics.shape[2] != 2:
            raise ValueError(f"statistics has shape {list(statistics.shape)}; give [n, c, 2]")
        channels = statistics.shape[1]
        if num_groups < 1 or channels % num_groups != 0:
            raise ValueError(f"num_groups is {num_groups}; it must divide the {channels} channels")
        _check_shape("the norm's weight", weight, [channels])
        _check_shape("the norm's bias", bias, [channels])
        return Prologue(*group_norm_scale_shift(statistics, num_groups, weight, bias, eps), activation)


@dataclass(frozen=True)
class Epilogue:
    """activation(scale * sum + bias + residual_before) + residual_after. The residuals broadcast to the output.

    `statistics` is a contiguous float32 [n, k, 2], which receives channel_statistics() of the output.
    """

    scale: Tensor | None = None
    residual_before: Tensor | None = None
    activation: Activation = None
    residual_after: Tensor | None = None
    statistics: Tensor | None = None


class TransposedFusions(TypedDict, total=False):
    epilogue: Epilogue
    out: Tensor  # Receives the result. It may be a slice of channels, or one of the residuals.
    frozen: bool  # Promises that the weight will not change, so that it is repacked only once.


class Fusions(TransposedFusions, total=False):
    prologue: Prologue
    upsample: Ints
    padding_mode: str
    pixel_shuffle: int


def _per_axis(name: str, value: Ints, rank: int, least: int) -> list[int]:
    if type(value) is int and value >= least:
        return [value] * rank
    values = list(value) if isinstance(value, (tuple, list)) else [value]
    if len(values) not in (1, rank) or not all(hasattr(one, "__index__") for one in values):
        raise ValueError(f"{name} is {value!r}; give one integer, or one for each of the {rank} spatial axes")
    numbers = [operator.index(one) for one in values]  # type: ignore[arg-type]
    if min(numbers) < least:
        raise ValueError(f"{name} is {value!r}; it must be at least {least}")
    return numbers * (rank // len(numbers))


def _sides(padding: str | Ints, weight: Tensor, stride: list[int], dilation: list[int]) -> tuple[list[int], list[int]]:
    """The padding before and after each axis."""
    if not isinstance(padding, str) or padding == "valid":
        both = _per_axis("padding", 0 if isinstance(padding, str) else padding, len(stride), 0)
        return both, both
    if padding != "same":
        raise ValueError(f"padding is {padding!r}; give 'same', 'valid' or numbers")
    if max(stride) > 1:
        raise ValueError(f"padding is 'same' and the stride is {stride}; give the padding as numbers")
    totals = [step * (taps - 1) for step, taps in zip(dilation, weight.shape[2:], strict=True)]
    return [total // 2 for total in totals], [total - total // 2 for total in totals]


def _name_and_parameters(activation: Activation) -> tuple[str, list[float]]:
    if activation is None:
        return "", []
    name, given = (activation[0], activation[1:]) if isinstance(activation, tuple) else (activation, ())
    if name not in ACTIVATIONS or len(given) != len(ACTIVATIONS[name][1]):
        forms = [f"({one!r}, {', '.join(needs)})" if needs else repr(one) for one, (_, needs) in ACTIVATIONS.items()]
        raise ValueError(f"the activation is {activation!r}; give one of {', '.join(forms)}")
    parameters = [float(value) for value in given]
    if any(math.isnan(value) for value in parameters) or sorted(parameters) != parameters:
        raise ValueError(f"the activation is {activation!r}; give numbers, and a lower bound before an upper one")
    return name, parameters


def _check_shape(name: str, tensor: Tensor | None, *allowed: list[int]) -> None:
    if tensor is not None and not any(list(tensor.shape) == shape for shape in allowed):
        raise ValueError(f"{name} has shape {list(tensor.shape)}; give {' or '.join(map(str, allowed))}")


def _check(f: Formula, out: Tensor | None, statistics: Tensor | None) -> None:
    """Refuses here what would otherwise broadcast by accident when the formula runs as separate operations."""
    n, c = f.input.shape[:2]
    k, rank = summed_channels(f), len(f.stride)
    if f.padding_mode not in ("zeros", "reflect", "replicate", "circular"):
        raise ValueError(f"padding_mode is {f.padding_mode!r}; give 'zeros', 'reflect', 'replicate' or 'circular'")
    if f.groups < 1 or f.pixel_shuffle < 1 or k // f.groups % f.pixel_shuffle**rank != 0:
        raise ValueError(
            f"groups is {f.groups} and pixel_shuffle is {f.pixel_shuffle}; both must be at least 1, and a block of "
            f"shuffled pixels must divide each group's share of the {k} output channels"
        )
    shape = output_shape(f)
    if any(extent < 1 for extent in shape[2:]):
        raise ValueError(f"the output would have shape {shape}; change the padding, or use a smaller filter")
    _check_shape("the prologue's scale", f.input_scale, [c], [n, c])
    _check_shape("the prologue's shift", f.input_shift, [c], [n, c])
    _check_shape("the epilogue's scale", f.scale, [k])
    _check_shape("bias", f.bias, [k])
    _check_shape("out", out, shape)
    _check_shape("statistics", statistics, [n, shape[1], 2])
    for name, z in (("residual_before", f.residual_before), ("residual_after", f.residual_after)):
        if z is not None and (
            z.dim() > len(shape) or any(a != 1 and a != b for a, b in zip(z.shape[::-1], shape[::-1], strict=False))
        ):
            raise ValueError(f"{name} has shape {list(z.shape)}; it must broadcast to the output's, {shape}")
    if out is not None and out.dtype != f.input.dtype:
        raise ValueError(f"out is {out.dtype}; give it the input's type, {f.input.dtype}")
    if statistics is not None and (statistics.dtype != torch.float32 or not statistics.is_contiguous()):
        raise ValueError(f"statistics is {statistics.dtype} with strides {statistics.stride()}; give packed float32")


def _autocast(x: Tensor) -> Tensor:
    if x.is_meta or not torch.is_autocast_enabled(x.device.type) or x.dtype == torch.float64:
        return x
    return x.to(torch.get_autocast_dtype(x.device.type)) if x.is_floating_point() else x


def _is_channels_last(x: Tensor) -> bool:
    return x.stride(1) == 1 and not x.is_contiguous()


def _is_transformed() -> bool:
    """Whether torch.func or forward-mode differentiation is at work. Only PyTorch's operator has rules for those."""
    return torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0


def _evaluate(f: Formula, out: Tensor | None, statistics: Tensor | None, frozen: bool) -> Tensor:
    _check(f, out, statistics)
    tensors = [field for field in (*f, out) if isinstance(field, Tensor)]
    transformed = _is_transformed()
    if not transformed and not (torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)):
        if out is None:
            out = empty_activations(f.input, output_shape(f), _is_channels_last(f.input) or _is_channels_last(f.weight))
        operators.write_fused(f, out, statistics, frozen)
        return out

    if not torch.compiler.is_compiling() and not transformed:
        fusions = [fusion for fusion in operators.fusions_of(f, statistics) if fusion != "bias"]
        operators.note_unfused(f, fusions, "gradients are wanted")
    y = unfused(f, torch.convolution if transformed else operators.convolution)
    if statistics is not None:
        statistics.copy_(channel_statistics(y))
    return y if out is None else out.copy_(y)


class _Geometry(NamedTuple):
    stride: list[int]
    padding_before: list[int]
    padding_after: list[int]
    dilation: list[int]
    transposed: bool
    output_padding: list[int]
    groups: int


def _fused(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    geometry: _Geometry,
    *,
    prologue: Prologue | None = None,
    upsample: Ints = 1,
    padding_mode: str = "zeros",
    pixel_shuffle: int = 1,
    epilogue: Epilogue | None = None,
    out: Tensor | None = None,
    frozen: bool = False,
) -> Tensor:
    if geometry.transposed and (prologue, upsample, padding_mode, pixel_shuffle) != (None, 1, "zeros", 1):
        raise ValueError("a transposed convolution fuses only an epilogue")
    prologue, epilogue = prologue or Prologue(), epilogue or Epilogue()
    formula = Formula(
        input,
        weight,
        *geometry,
        _per_axis("upsample", upsample, len(geometry.stride), 1),
        padding_mode,
        prologue.scale,
        prologue.shift,
        *_name_and_parameters(prologue.activation),
        epilogue.scale,
        bias,
        operator.index(pixel_shuffle),
        epilogue.residual_before,
        *_name_and_parameters(epilogue.activation),
        epilogue.residual_after,
    )
    return _evaluate(formula, out, epilogue.statistics, frozen)


def _convolve(
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: str | Ints,
    dilation: Ints,
    groups: SupportsIndex,
    output_padding: Ints | None,
    **fusions: Unpack[Fusions],
) -> Tensor:
    """The convolution is transposed if it has an output padding."""
    if input.dim() not in (rank + 1, rank + 2) or weight.dim() != rank + 2:
        raise ValueError(
            f"the input has shape {list(input.shape)} and the weight {list(weight.shape)}; give each {rank + 2} axes"
        )
    if input.dim() == rank + 1:
        if "out" in fusions and fusions["out"] is not None:
            fusions["out"] = fusions["out"][None]
        return _convolve(rank, input[None], weight, bias, stride, padding, dilation, groups, output_padding, **fusions)[
            0
        ]
    transposed = output_padding is not None
    if transposed and isinstance(padding, str):
        raise ValueError(f"padding is {padding!r}; give a transposed convolution its padding as numbers")
    strides, dilations = _per_axis("stride", stride, rank, 1), _per_axis("dilation", dilation, rank, 1)
    before, after = _sides(padding, weight, strides, dilations)
    added = [0] * rank if output_padding is None else _per_axis("output_padding", output_padding, rank, 0)
    x, w, bias = _autocast(input), _autocast(weight), None if bias is None else _autocast(bias)

    if not fusions and before == after:  # The plain operator is all C++, and checks its own arguments.
        convolution = torch.convolution if _is_transformed() else operators.convolution
        y: Tensor = convolution(x, w, bias, strides, before, dilations, transposed, added, operator.index(groups))
        return y
    if w is not weight:  # Autocast's copy will never be seen again, so preparing it would be wasted.
        fusions["frozen"] = False
    geometry = _Geometry(strides, before, after, dilations, transposed, added, operator.index(groups))
    return _fused(x, w, bias, geometry, **fusions)


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: str | Ints = 0,
    dilation: Ints = 1,
    groups: SupportsIndex = 1,
    **fusions: Unpack[Fusions],
) -> Tensor:
    """As torch.nn.functional.conv1d, with the keywords of Fusions."""
    return _convolve(1, input, weight, bias, stride, padding, dilation, groups, None, **fusions)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: str | Ints = 0,
    dilation: Ints = 1,
    groups: SupportsIndex = 1,
    **fusions: Unpack[Fusions],
) -> Tensor:
    """As torch.nn.functional.conv2d, with the keywords of Fusions."""
    return _convolve(2, input, weight, bias, stride, padding, dilation, groups, None, **fusions)


def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: str | Ints = 0,
    dilation: Ints = 1,
    groups: SupportsIndex = 1,
    **fusions: Unpack[Fusions],
) -> Tensor:
    """As torch.nn.functional.conv3d, with the keywords of Fusions."""
    return _convolve(3, input, weight, bias, stride, padding, dilation, groups, None, **fusions)


def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    groups: SupportsIndex = 1,
    dilation: Ints = 1,
    **fusions: Unpack[TransposedFusions],
) -> Tensor:
    """As torch.nn.functional.conv_transpose1d, with the keywords of TransposedFusions."""
    return _convolve(1, input, weight, bias, stride, padding, dilation, groups, output_padding, **fusions)


def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    groups: SupportsIndex = 1,
    dilation: Ints = 1,
    **fusions: Unpack[TransposedFusions],
) -> Tensor:
    """As torch.nn.functional.conv_transpose2d, with the keywords of TransposedFusions."""
    return _convolve(2, input, weight, bias, stride, padding, dilation, groups, output_padding, **fusions)


def conv_transpose3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    groups: SupportsIndex = 1,
    dilation: Ints = 1,
    **fusions: Unpack[TransposedFusions],
) -> Tensor:
    """As torch.nn.functional.conv_transpose3d, with the keywords of TransposedFusions."""
    return _convolve(3, input, weight, bias, stride, padding, dilation, groups, output_padding, **fusions)


class Conv2d(nn.Conv2d):
    """nn.Conv2d through conv2d(), for putting single layers on convoy."""

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        geometry = (self.stride, self.padding, self.dilation, self.groups)
        if self.padding_mode == "zeros":
            return conv2d(input, weight, bias, *geometry)
        return conv2d(input, weight, bias, *geometry, padding_mode=self.padding_mode)
