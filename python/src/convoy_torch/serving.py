"""Puts convoy behind PyTorch's own convolution operators.

That is below autograd, autocast and every tracer, so models and tools see the operators that they always saw.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

from torch import nn

from convoy_torch import _native

Model = TypeVar("Model", bound=nn.Module)


def enable() -> None:
    """Runs every convolution of this process on convoy, forward and backward, until disable().

    Do not switch while another thread is running a convolution: PyTorch does not lock its operator table for readers.
    """
    _native.set_serving(True)


def disable() -> None:
    """Gives the convolutions back to PyTorch."""
    _native.set_serving(False)


@contextmanager
def enabled(serve: bool = True) -> Iterator[None]:
    """As enable(), or as disable() if `serve` is false, until the block ends. It applies to all threads."""
    before = _native.set_serving(serve)
    try:
        yield
    finally:
        _native.set_serving(before)


def swap(model: Model) -> Model:
    """Calls enable(), which applies to all other models too, and returns the model unchanged."""
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is a {type(model).__name__}; give an nn.Module, or call enable()")
    enable()
    return model
