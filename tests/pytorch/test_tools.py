"""PyTorch's tools on a model that convoy serves. Each must give what it gives without convoy, and run on convoy."""

import copy

import onnx
import onnx.reference
import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import convoy_torch
from comparison import all_on_convoy, assert_close, pattern, results

pytestmark = [
    pytest.mark.filterwarnings("ignore::DeprecationWarning"),
    pytest.mark.filterwarnings("ignore::FutureWarning"),
]


@pytest.fixture
def model(device):
    layers = (nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.Tanh(), nn.ConvTranspose2d(8, 4, 2, stride=2))
    return nn.Sequential(*layers).to(device).eval()


@pytest.fixture
def x(device):
    return torch.randn(2, 3, 6, 5, device=device)


def gradient_penalty(model, x):
    x = x.detach().requires_grad_()
    (dx,) = torch.autograd.grad(model(x).square().sum(), x, create_graph=True)
    return torch.autograd.grad(dx.square().sum(), list(model.parameters()))


def per_sample_gradients(model, x):
    def loss(parameters, one):
        return torch.func.functional_call(model, parameters, one[None]).square().sum()

    return list(torch.func.vmap(torch.func.grad(loss), (None, 0))(dict(model.named_parameters()), x).values())


TOOLS = {
    "gradient_penalty": gradient_penalty,
    "func.grad": lambda model, x: torch.func.grad(lambda x: model(x).square().sum())(x),
    "func.jvp": lambda model, x: torch.func.jvp(model, (x,), (pattern(x),)),
    "func.vmap": per_sample_gradients,
    "fx": lambda model, x: results(torch.fx.symbolic_trace(model), x),
    "jit.script": lambda model, x: results(torch.jit.script(model), x),
    "jit.trace": lambda model, x: results(torch.jit.trace(model, x), x),
    "export": lambda model, x: torch.export.export(model, (x,)).module()(x),
    "fuse_modules": lambda model, x: torch.ao.quantization.fuse_modules(model, [["0", "1"]])(x),
    "checkpoint": lambda model, x: torch.autograd.grad(
        torch.utils.checkpoint.checkpoint(model, x, use_reentrant=False).square().sum(), list(model.parameters())
    ),
}


@pytest.mark.parametrize("name", TOOLS)
def test_tool(model, x, name):
    expected = TOOLS[name](copy.deepcopy(model).double(), x.double())
    with all_on_convoy():
        assert_close(TOOLS[name](convoy_torch.swap(model), x), expected)


def test_inductor_trains_through_the_served_operators(model, x):
    x = x.contiguous(memory_format=torch.channels_last)
    expected = results(copy.deepcopy(model).double(), x.double())
    with all_on_convoy() as report:
        assert_close(results(torch.compile(model), x), expected)
    assert report.on_convoy == 4


@pytest.mark.parametrize("dynamo", [False, True])
def test_onnx(model, x, tmp_path, dynamo):
    expected = copy.deepcopy(model).double()(x.double()).cpu()
    torch.onnx.export(convoy_torch.swap(model), (x,), tmp_path / "model.onnx", input_names=["x"], dynamo=dynamo)
    exported = onnx.load(tmp_path / "model.onnx")
    assert {"Conv", "ConvTranspose"} <= {node.op_type for node in exported.graph.node}
    (y,) = onnx.reference.ReferenceEvaluator(exported).run(None, {"x": x.cpu().numpy()})
    assert_close(torch.from_numpy(y), expected)


def test_flop_counter(model, x):
    def flops():
        with FlopCounterMode(display=False) as counter:
            model(x).sum().backward()
            with torch.no_grad():
                model(x)
        return counter.get_total_flops()

    expected = flops()
    with all_on_convoy():
        assert flops() == expected > 0
    model[0] = convoy_torch.Conv2d(3, 8, 3, padding=1, device=x.device)
    with all_on_convoy(enable=False):
        assert flops() == expected
