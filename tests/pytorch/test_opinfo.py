"""PyTorch's own samples for its convolution operators, through convoy."""

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db

import convoy_torch
from comparison import TOLERANCES, all_on_convoy, assert_close, pattern

NAMES = [f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)]
OPERATORS = {op.name.removeprefix("nn.functional."): op for op in op_db}

pytestmark = [pytest.mark.parametrize("name", NAMES), pytest.mark.filterwarnings("ignore:Using padding='same'")]


def derivatives(function, sample, dtype, order):
    """The output, its gradients and, at order 2, the gradients of those with respect to all that they depend on."""
    arguments = [x.detach().to(dtype).requires_grad_() if x is not None else x for x in (sample.input, *sample.args)]
    inputs = [x for x in arguments if x is not None]
    y = function(*arguments, **sample.kwargs)
    dy = pattern(y).requires_grad_()
    first = torch.autograd.grad(y, inputs, dy, create_graph=order == 2)
    if order == 1:
        return [y, *first]
    return [y, *first, *torch.autograd.grad(first, [*inputs[:2], dy], [pattern(gradient) for gradient in first])]


def samples(name, device, dtype):
    found = list(OPERATORS[name].sample_inputs(device, dtype))
    assert found
    return found


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_served(name, device, dtype):
    """In 16 bits a second derivative is a sum of rounded convolutions, so only FP32's are held to the tolerance."""
    order = 2 if dtype == torch.float32 else 1
    for sample in samples(name, device, dtype):
        expected = derivatives(OPERATORS[name], sample, torch.float64, order)
        with all_on_convoy():
            assert_close(derivatives(OPERATORS[name], sample, dtype, order), expected, dtype)


@pytest.mark.parametrize("order", [1, 2])
def test_functional(name, device, order):
    function = getattr(convoy_torch, name)
    for sample in samples(name, device, torch.float32):
        expected = derivatives(OPERATORS[name], sample, torch.float64, order)
        with all_on_convoy(enable=False):
            assert_close(derivatives(function, sample, torch.float32, order), expected)
            fused = function(sample.input, *sample.args, **sample.kwargs, epilogue=convoy_torch.Epilogue())
            assert_close(fused, expected[0])


def test_errors_are_pytorchs_own(name, device):
    """PyTorch has no wrong calls on file for its transposed operators, so those get one with too few channels."""
    op = OPERATORS[name]
    wrong = [error.sample_input for error in op.error_inputs(device)] if op.error_inputs_func else []
    calls = [((sample.input, *sample.args), sample.kwargs) for sample in wrong]
    rank = int(name[-2])
    calls.append(((torch.ones(1, 2, *[4] * rank, device=device), torch.ones(3, 3, *[1] * rank, device=device)), {}))
    for arguments, keywords in calls:
        # Many of the samples are integers, which would never get as far as convoy's own checks.
        for given in (arguments, [x.float() if torch.is_tensor(x) and not x.is_complex() else x for x in arguments]):
            assert outcome(op, given, keywords, serve=True) == outcome(op, given, keywords, serve=False)


def outcome(op, arguments, keywords, serve):
    with convoy_torch.enabled(serve):
        try:
            return op(*arguments, **keywords).shape
        except RuntimeError as error:
            return str(error)
