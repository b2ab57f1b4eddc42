"""convoy's convolutions in PyTorch: `swap(model)` makes a model's Conv2d modules use them."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import torch
from torch import Tensor, nn

__all__ = ["Conv2d", "conv2d", "swap"]

_library = next(Path(__file__).parent.glob("_operator*.so"), None)
if _library is None:
    raise ImportError(f"{Path(__file__).parent} holds no compiled operator; see setup.py for how to install it")
torch.ops.load_library(_library)
_conv2d = torch.ops.convoy.conv2d.default

Model = TypeVar("Model", bound=nn.Module)


def _pair(name: str, value: int | Sequence[int]) -> tuple[int, int]:
    values = [value] if isinstance(value, int) else value
    if isinstance(values, str) or len(values) not in (1, 2):
        raise ValueError(f"{name} is {value!r}; give one number, or two for the height and the width")
    return values[0], values[-1]


def _sides(padding: str | int | Sequence[int], weight: Tensor, dilation: tuple[int, int]) -> tuple[int, ...]:
    """Left, right, top and bottom."""
    if padding == "valid":
        return 0, 0, 0, 0
    if padding == "same":
        rows, columns = (step * (taps - 1) for step, taps in zip(dilation, weight.shape[2:], strict=True))
        return columns // 2, columns - columns // 2, rows // 2, rows - rows // 2
    if isinstance(padding, str):
        raise ValueError(f"padding is {padding!r}; give 'same', 'valid' or numbers")
    top, left = _pair("padding", padding)
    return left, left, top, top


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: str | int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
) -> Tensor:
    """As torch.nn.functional.conv2d, for float32, float16 and bfloat16."""
    if input.dim() == 3:
        return conv2d(input[None], weight, bias, stride, padding, dilation, groups)[0]
    stride, dilation = _pair("stride", stride), _pair("dilation", dilation)
    if padding == "same" and stride != (1, 1):
        raise ValueError(f"padding is 'same' and the stride is {stride}; give the padding as numbers")
    output: Tensor = _conv2d(input, weight, bias, (*stride, *dilation, *_sides(padding, weight, dilation), groups))
    return output


class Conv2d(nn.Conv2d):
    """nn.Conv2d on convoy's kernels."""

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            input = nn.functional.pad(input, self._reversed_padding_repeated_twice, self.padding_mode)
            padding = "valid"
        return conv2d(input, weight, bias, self.stride, padding, self.dilation, self.groups)


def swap(model: Model) -> Model:
    """Turns each nn.Conv2d into convoy's, in place, and returns the model.

    Parameters, hooks and the state dict stay as they are. Subclasses, which may compute something else, are left alone.
    """
    for module in model.modules():
        if type(module) is nn.Conv2d:
            module.__class__ = Conv2d
    return model


def _format_of(x: Tensor, w: Tensor) -> torch.memory_format:
    last = torch.channels_last in (torch._prims_common.suggest_memory_format(tensor) for tensor in (x, w))
    return torch.channels_last if last else torch.contiguous_format


def _empty(like: Tensor, shape: Sequence[int], memory_format: torch.memory_format) -> Tensor:
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=memory_format)


# torch.compile and the meta device need the results' shapes and strides without the results.
@torch.library.register_fake("convoy::conv2d")
def _fake_conv2d(x: Tensor, w: Tensor, bias: Tensor | None, geometry: Sequence[int]) -> Tensor:
    stride_h, stride_w, dilation_h, dilation_w, left, right, top, bottom, _ = geometry
    rows = (x.shape[2] + top + bottom - dilation_h * (w.shape[2] - 1) - 1) // stride_h + 1
    columns = (x.shape[3] + left + right - dilation_w * (w.shape[3] - 1) - 1) // stride_w + 1
    return _empty(x, (x.shape[0], w.shape[0], rows, columns), _format_of(x, w))


@torch.library.register_fake("convoy::conv2d_backward")
def _fake_conv2d_backward(
    dy: Tensor, x: Tensor, w: Tensor, geometry: Sequence[int], wanted: Sequence[bool]
) -> tuple[Tensor, Tensor, Tensor]:
    dx = _empty(x, x.shape, _format_of(x, w)) if wanted[0] else x.new_empty(0)
    return dx, torch.empty_like(w) if wanted[1] else x.new_empty(0), x.new_empty(w.shape[0] if wanted[2] else 0)
