"""The operators in torch.ops.convoy: the fused one, and what tracers and profilers have to know about all of them."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils import flop_counter
from torch.utils.weak import WeakTensorKeyDictionary

from convoy_torch import _native
from convoy_torch.formula import (
    Formula,
    channel_statistics,
    input_stages,
    output_stages,
    unfused,
    with_stages_applied,
)
from convoy_torch.reporting import is_reporting

_SCHEMA_TYPES: dict[object, str] = {
    Tensor: "Tensor",
    Tensor | None: "Tensor?",
    Sequence[int]: "int[]",
    Sequence[float]: "float[]",
    bool: "bool",
    int: "int",
    str: "str",
}
_fields = ", ".join(f"{_SCHEMA_TYPES[kind]} {name}" for name, kind in Formula.__annotations__.items())

# The operator writes into a tensor that it is given, so that the tensor can be a slice of a concatenation. `apart` has
# the fusions that the caller did with other operations, which only the report needs.
_library = torch.library.Library("convoy", "FRAGMENT")
_library.define(f"fused_convolution(Tensor(a!) out, Tensor(b!)? statistics, bool frozen, str apart, {_fields}) -> ()")

convolution = torch.ops.convoy.convolution.default
_fused_convolution = torch.ops.convoy.fused_convolution.default
_prepared_filters = WeakTensorKeyDictionary()


@functools.cache
def _ask_library(device: torch.device, dtype: torch.dtype, fusion: str) -> str:
    return _native.why_not_fused(device, dtype, fusion)


@torch.compiler.assume_constant_result
def why_not_fused(device: torch.device, dtype: torch.dtype, fusion: str = "") -> str:
    """Empty if the library has this fusion for the device and the type. Without one, it asks about any convolution."""
    return _ask_library(device, dtype, fusion)


def state_of(weight: Tensor) -> tuple[int, int]:
    """Changes with an ordinary update. One through `.data`, NumPy or a CUDA graph goes unseen: hence `frozen`."""
    return weight.data_ptr(), 0 if weight.is_inference() else weight._version


def _prepared_filters_of(weight: Tensor) -> _native.PreparedFilters:
    known: tuple[tuple[int, int], _native.PreparedFilters] | None = _prepared_filters.get(weight)
    if known is None or known[0] != state_of(weight):
        known = _prepared_filters[weight] = state_of(weight), _native.PreparedFilters()
    return known[1]


def note_unfused(f: Formula, fusions: Sequence[str], reason: str) -> None:
    if fusions and is_reporting():
        _native.write_journal(f"'s {', '.join(fusions)}", f.transposed, f.input, f.weight, False, reason)


def fusions_of(f: Formula, statistics: Tensor | None) -> list[str]:
    return [*input_stages(f), *output_stages(f), *(["statistics"] if statistics is not None else [])]


def _run(out: Tensor, statistics: Tensor | None, frozen: bool, apart: str, *fields: Any) -> None:  # noqa: ANN401
    f = Formula(*fields)
    prepared = _prepared_filters_of(f.weight) if frozen else None
    refusal = _native.run_fused(f, out, statistics, prepared)
    if is_reporting():
        reasons = (why_not_fused(f.input.device, f.input.dtype, fusion) for fusion in apart.split())
        note_unfused(f, apart.split(), next(filter(None, reasons), ""))
        if not refusal:
            fused = [*fusions_of(f, statistics), *(["prepared filter"] if prepared else [])]
            _native.write_journal("", f.transposed, f.input, f.weight, True, ", ".join(fused))
    if refusal:
        note_unfused(f, fusions_of(f, statistics), refusal)
        out.copy_(unfused(f, convolution))
        if statistics is not None:
            statistics.copy_(channel_statistics(out))
    # Autograd relies on versions to notice that a tensor which it saved has been overwritten.
    torch.autograd.graph.increment_version([out] if statistics is None else [out, statistics])


def write_fused(f: Formula, out: Tensor, statistics: Tensor | None, frozen: bool) -> None:
    """Writes the formula's result, without gradients.

    A fusion that the library lacks is done out here and not in the operator, so that torch.compile can see those
    operations and fuse them with each other. An input stage takes the ones before it along.
    """
    device, dtype = f.input.device, f.input.dtype
    apart = input_stages(f)
    while apart and not why_not_fused(device, dtype, apart[-1]):
        apart.pop()
    rest = with_stages_applied(f, apart)
    if statistics is None or not why_not_fused(device, dtype, "statistics"):
        _fused_convolution(out, statistics, frozen, " ".join(apart), *rest)
    else:
        _fused_convolution(out, None, frozen, " ".join([*apart, "statistics"]), *rest)
        statistics.copy_(channel_statistics(out))


_library.impl("fused_convolution", _run, "CompositeExplicitAutograd")
torch.library.register_fake("convoy::fused_convolution", lambda *arguments: None, lib=_library)

# The other two operators return what PyTorch's own would, down to the strides, and do the same arithmetic.
for _name in ("convolution", "convolution_backward"):
    _theirs = getattr(torch.ops.aten, _name)
    torch.library.register_fake(f"convoy::{_name}", _theirs.default, lib=_library)
    flop_counter.register_flop_formula(getattr(torch.ops.convoy, _name), get_raw=True)(
        flop_counter.flop_registry[_theirs]
    )


@flop_counter.register_flop_formula(torch.ops.convoy.fused_convolution, get_raw=True)
def _fused_flops(out: Tensor, statistics: Tensor | None, frozen: bool, apart: str, *fields: Any, **_: object) -> int:  # noqa: ANN401
    f = Formula(*fields)
    return 2 * (f.input if f.transposed else out).numel() * math.prod(f.weight.shape[1:])
