"""The operators in torch.ops.convoy: the fused ones, and what tracers and profilers have to know about all of them."""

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
    empty_activations,
    input_stages,
    output_shape,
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
# This one returns a new tensor, which Inductor may overwrite in place. It never does that to one that was written.
_library.define(f"fused_result(SymInt[] shape, bool frozen, str apart, {_fields}) -> Tensor")

convolution = torch.ops.convoy.convolution.default
_fused_convolution = torch.ops.convoy.fused_convolution.default
_fused_result = torch.ops.convoy.fused_result.default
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


def _empty_result(shape: Sequence[int], frozen: bool, apart: str, *fields: Any) -> Tensor:  # noqa: ANN401
    return empty_activations(Formula(*fields).input, shape, channels_last=True)


def _run_for_result(shape: Sequence[int], frozen: bool, apart: str, *fields: Any) -> Tensor:  # noqa: ANN401
    out = _empty_result(shape, frozen, apart, *fields)
    _run(out, None, frozen, apart, *fields)
    return out


def _with_lacking_stages_applied(f: Formula) -> tuple[Formula, list[str]]:
    """What is left of the formula, and the fusions that PyTorch has done because the library lacks them.

    They are done out here and not in the operator, so that torch.compile can see those operations and fuse them with
    each other. An input stage takes the ones before it along.
    """
    apart = input_stages(f)
    while apart and not why_not_fused(f.input.device, f.input.dtype, apart[-1]):
        apart.pop()
    return with_stages_applied(f, apart), apart


def write_fused(f: Formula, out: Tensor, statistics: Tensor | None, frozen: bool) -> None:
    """Writes the formula's result, without gradients."""
    rest, apart = _with_lacking_stages_applied(f)
    if statistics is None or not why_not_fused(f.input.device, f.input.dtype, "statistics"):
        _fused_convolution(out, statistics, frozen, " ".join(apart), *rest)
    else:
        _fused_convolution(out, None, frozen, " ".join([*apart, "statistics"]), *rest)
        statistics.copy_(channel_statistics(out))


def fused_result(f: Formula, frozen: bool) -> Tensor:
    """The same in a new channels-last tensor."""
    rest, apart = _with_lacking_stages_applied(f)
    result: Tensor = _fused_result(output_shape(f), frozen, " ".join(apart), *rest)
    return result


_library.impl("fused_convolution", _run, "CompositeExplicitAutograd")
_library.impl("fused_result", _run_for_result, "CompositeExplicitAutograd")
torch.library.register_fake("convoy::fused_convolution", lambda *arguments: None, lib=_library)
torch.library.register_fake("convoy::fused_result", _empty_result, lib=_library)

# The other two operators return what PyTorch's own would, down to the strides, and do the same arithmetic.
for _name in ("convolution", "convolution_backward"):
    _theirs = getattr(torch.ops.aten, _name)
    torch.library.register_fake(f"convoy::{_name}", _theirs.default, lib=_library)
    flop_counter.register_flop_formula(getattr(torch.ops.convoy, _name), get_raw=True)(
        flop_counter.flop_registry[_theirs]
    )


def _flops(f: Formula, shape: Sequence[int]) -> int:
    return 2 * math.prod(f.input.shape if f.transposed else shape) * math.prod(f.weight.shape[1:])


@flop_counter.register_flop_formula(torch.ops.convoy.fused_convolution, get_raw=True)
def _fused_flops(out: Tensor, statistics: Tensor | None, frozen: bool, apart: str, *fields: Any, **_: object) -> int:  # noqa: ANN401
    return _flops(Formula(*fields), out.shape)


@flop_counter.register_flop_formula(torch.ops.convoy.fused_result, get_raw=True)
def _result_flops(shape: Sequence[int], frozen: bool, apart: str, *fields: Any, **_: object) -> int:  # noqa: ANN401
    return _flops(Formula(*fields), shape)
