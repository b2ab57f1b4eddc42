"""How results are held against stock PyTorch's in float64."""

from contextlib import contextmanager

import torch

import convoy_torch

# By norm: a little over the rounding of a 16-bit result, and the error of a long FP32 sum.
TOLERANCES = {torch.float32: 1e-5, torch.float16: 5e-4, torch.bfloat16: 4e-3}


def error(value, expected):
    assert value.shape == expected.shape
    difference = (value.detach().double() - expected.detach()).norm()
    return float(difference / expected.detach().norm()) if difference != 0 else 0.0


def assert_close(values, expected, dtype=torch.float32):
    if isinstance(values, torch.Tensor):
        values, expected = [values], [expected]
    for index, (value, reference) in enumerate(zip(values, expected, strict=True)):
        assert error(value, reference) <= TOLERANCES[dtype] * (2 if value.numel() < 32 else 1), f"result {index}"


def pattern(like):
    """Varied values that are exact in every type."""
    values = torch.linspace(-40, 50, like.numel(), device=like.device).sin()
    return values.bfloat16().to(like.dtype).view(like.shape)


def results(layer, x, dy=None):
    """The output, and the gradients of the input and of each parameter that has one."""
    x = x.detach().requires_grad_()
    y = layer(x)
    inputs = [x, *(p for p in layer.parameters() if p.requires_grad)]
    return [y, *torch.autograd.grad(y, inputs, pattern(y) if dy is None else dy.to(y.dtype))]


@contextmanager
def all_on_convoy(enable=True):
    """Fails unless the block runs convolutions, and convoy takes them all."""
    with convoy_torch.enabled(enable), convoy_torch.report() as report:
        yield report
    assert report.on_convoy > 0 and report.on_pytorch == 0, str(report)


def ran(report):
    return [(entry.operation, entry.ran_on) for entry in report.entries]
