"""The PyTorch extension against stock PyTorch in float64. It must be installed first: see docs/examples.md."""

import copy
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
import torch
import torchvision
from torch import Tensor, distributed, nn

import convoy_torch

HAS_GPU = torch.cuda.is_available() or "CONVOY_REQUIRE_GPU" in os.environ
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="no GPU")
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])

# By norm: a little over the rounding of a 16-bit result, and the error of a long FP32 sum.
TOLERANCES = {torch.float32: 1e-5, torch.float16: 5e-4, torch.bfloat16: 4e-3}
FORMATS = [torch.contiguous_format, torch.channels_last]
LAYERS: list[dict[str, Any]] = [
    {"in_channels": 3, "out_channels": 16, "kernel_size": 7, "stride": 2, "padding": 3},
    {"in_channels": 32, "out_channels": 24, "kernel_size": 1, "bias": False},
    {"in_channels": 16, "out_channels": 16, "kernel_size": 3, "stride": 2, "padding": 1, "groups": 16},
    {"in_channels": 6, "out_channels": 10, "kernel_size": (3, 2), "stride": (1, 3), "padding": (2, 1), "groups": 2},
    {"in_channels": 5, "out_channels": 1, "kernel_size": (4, 2), "dilation": (1, 3), "padding": "same"},
    {"in_channels": 1, "out_channels": 4, "kernel_size": 3, "padding": (1, 2), "padding_mode": "reflect"},
]

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


@pytest.fixture(autouse=True)
def exact_and_seeded() -> Iterator[None]:
    torch.manual_seed(0)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def error(value: Tensor, expected: Tensor) -> float:
    assert value.shape == expected.shape
    return float((value.detach().double() - expected.detach()).norm() / expected.detach().norm())


def results(layer: nn.Module, x: Tensor, dy: Tensor | None = None) -> list[Tensor]:
    """The output, and the gradients of the input and of each parameter that has one."""
    x = x.detach().requires_grad_()
    y = layer(x)
    if dy is None:
        dy = torch.linspace(-40, 50, y.numel(), device=y.device).sin().bfloat16().view(y.shape)  # Exact in every type.
    return [y, *torch.autograd.grad(y, [x, *(p for p in layer.parameters() if p.requires_grad)], dy.to(y.dtype))]


def assert_matches(layer: nn.Module, x: Tensor, dy: Tensor | None = None) -> None:
    expected = results(copy.deepcopy(layer).double(), x.double(), dy)
    swapped = convoy_torch.swap(copy.deepcopy(layer))
    for value, reference in zip(results(swapped, x, dy), expected, strict=True):
        assert value.dtype == x.dtype
        assert error(value, reference) <= TOLERANCES[x.dtype] * (2 if value.numel() < 32 else 1), layer


@on_each_device
@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("memory_format", FORMATS)
def test_layers(device: str, dtype: torch.dtype, memory_format: torch.memory_format) -> None:
    for settings in LAYERS:
        layer = nn.Conv2d(**settings, device=device, dtype=dtype)
        x = torch.randn(3, layer.in_channels, 13, 10, device=device, dtype=dtype).to(memory_format=memory_format)
        assert_matches(layer, x)
        if layer.in_channels > 1 and layer.out_channels > 1:
            assert convoy_torch.swap(layer)(x).is_contiguous(memory_format=memory_format)


@on_each_device
def test_views_frozen_weights_and_odd_batches(device: str) -> None:
    layer = nn.Conv2d(4, 6, 3, device=device)
    x = torch.randn(2, 9, 8, 15, device=device)[:, 1:5, :, 1::2]
    assert_matches(layer, x)
    assert_matches(layer, x[0])
    assert_matches(layer, x[:1].expand(3, -1, -1, -1), torch.ones((), device=device).expand(3, 6, 6, 5))
    assert not results(convoy_torch.swap(copy.deepcopy(layer)), x[:0])[2].any()
    layer.weight.requires_grad_(False)
    assert_matches(layer, x)


@on_each_device
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast(device: str, dtype: torch.dtype) -> None:
    layer = nn.Conv2d(8, 48, 3, device=device).to(dtype).float()
    x = torch.randn(2, 8, 9, 9, device=device).to(dtype).float()
    expected = results(copy.deepcopy(layer).double(), x.double())
    with torch.autocast(device, dtype):
        values = results(convoy_torch.swap(layer), x)
    assert [value.dtype for value in values] == [dtype, torch.float32, torch.float32, torch.float32]
    assert max(map(error, values, expected)) <= TOLERANCES[dtype]


def test_swap_keeps_parameters_and_leaves_subclasses() -> None:
    class Special(nn.Conv2d):
        pass

    model = nn.Sequential(nn.Sequential(nn.Conv2d(1, 1, 1)), Special(1, 1, 1))
    before = dict(model.named_parameters())
    kinds = [type(module) for module in convoy_torch.swap(model).modules()]
    assert kinds[2:] == [convoy_torch.Conv2d, Special]
    assert all(model.get_parameter(name) is parameter for name, parameter in before.items())
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], acc_events=True) as profile:
        results(model[0], torch.ones(1, 1, 1, 1))
    assert {"convoy::conv2d", "convoy::conv2d_backward"} <= {event.key for event in profile.key_averages()}


def test_misuse_is_explained() -> None:
    x, w = torch.ones(1, 2, 4, 4, requires_grad=True), torch.ones(3, 2, 3, 3)
    with pytest.raises(RuntimeError, match="Double; use float32"):
        convoy_torch.conv2d(x.double(), w.double())
    with pytest.raises(RuntimeError, match=r"the weight is .*Half"):
        convoy_torch.conv2d(x, w.half())
    with pytest.raises(RuntimeError, match="channels"):
        convoy_torch.conv2d(x, w[:, :1])
    with pytest.raises(RuntimeError, match="bias"):
        convoy_torch.conv2d(x, w, torch.ones(2))
    with pytest.raises(ValueError, match="stride"):
        convoy_torch.conv2d(x, w, stride=2, padding="same")
    (dx,) = torch.autograd.grad(convoy_torch.conv2d(x, w).square().sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="not implemented"):
        torch.autograd.grad(dx.sum(), x)


@pytest.mark.parametrize("memory_format", FORMATS)
def test_traces_for_torch_compile(memory_format: torch.memory_format) -> None:
    x = torch.randn(2, 4, 7, 6).to(memory_format=memory_format).requires_grad_()
    w, bias = torch.randn(6, 2, 3, 2, requires_grad=True), torch.randn(6, requires_grad=True)
    torch.library.opcheck(torch.ops.convoy.conv2d.default, (x, w, bias, [2, 1, 1, 2, 0, 1, 2, 1, 2]))


@needs_gpu
def test_runs_on_the_current_stream_and_allocator_so_that_a_graph_captures_it() -> None:
    layer = nn.Conv2d(32, 32, 3, device="cuda", dtype=torch.float16)
    swapped = convoy_torch.swap(copy.deepcopy(layer))
    x = torch.zeros(2, 32, 9, 9, device="cuda", dtype=torch.float16)
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad(), torch.cuda.graph(graph):
        before = torch.cuda.memory_stats()["allocation.all.allocated"]
        y = swapped(x)
        assert torch.cuda.memory_stats()["allocation.all.allocated"] - before == 2  # y, and room for the packed filter.
    x.normal_()
    graph.replay()
    assert error(y, layer.double()(x.double())) <= TOLERANCES[torch.float16]


@on_each_device
@pytest.mark.parametrize("name", ["resnet50", "mobilenet_v2"])
def test_each_convolution_of_a_model(device: str, name: str) -> None:
    """Each gets the input and the gradient that it has in the model, so no other layer amplifies its rounding."""
    dtype, batch, size = (torch.bfloat16, 8, 128) if device == "cuda" else (torch.float32, 2, 32)
    with torch.device(device):
        model = torchvision.models.get_model(name).to(dtype, memory_format=torch.channels_last)
        images = torch.randn(batch, 3, size, size, dtype=dtype)
    layers = [module for module in model.modules() if isinstance(module, nn.Conv2d)]
    seen: dict[nn.Module, tuple[Tensor, Tensor]] = {}
    hooks = [layer.register_forward_hook(lambda module, x, y: seen.update({module: (x[0], y)})) for layer in layers]
    gradients = torch.autograd.grad(model(images).square().sum(), [seen[layer][1] for layer in layers])
    for hook in hooks:
        hook.remove()
    assert len(layers) > 50
    for layer, dy in zip(layers, gradients, strict=True):
        assert_matches(layer, seen[layer][0], dy)


@needs_gpu
@pytest.mark.parametrize("name", ["resnet50", "mobilenet_v2"])
def test_a_whole_model_is_as_close_to_float64_as_stock(name: str) -> None:
    with torch.device("cuda"):
        stock = torchvision.models.get_model(name)
        x = torch.randn(16, 3, 128, 128)
    for module in stock.modules():
        if isinstance(module, nn.Dropout):
            module.eval()

    def output_and_gradients(model: nn.Module, images: Tensor) -> list[Tensor]:
        y, _, *gradients = results(model, images)
        return [y, torch.cat([gradient.flatten() for gradient in gradients])]

    expected = output_and_gradients(copy.deepcopy(stock).double(), x.double())
    ours = list(map(error, output_and_gradients(convoy_torch.swap(copy.deepcopy(stock)), x), expected))
    theirs = list(map(error, output_and_gradients(stock, x), expected))
    print(f"{name}: errors of the output and the gradients are {ours}, and stock's {theirs}")
    assert all(our <= 3 * their for our, their in zip(ours, theirs, strict=True))


def train_on_a_share(rank: int, device: str, meeting: Path) -> None:
    distributed.init_process_group("gloo", init_method=meeting.as_uri(), rank=rank, world_size=2)
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    stock = nn.Sequential(nn.Conv2d(3, 8, 3), nn.Tanh(), nn.Conv2d(8, 8, 3, groups=8), nn.Conv2d(8, 4, 1)).to(device)
    model = nn.parallel.DistributedDataParallel(convoy_torch.swap(copy.deepcopy(stock)))
    x = torch.randn(4, 3, 9, 9).to(device, memory_format=torch.channels_last)
    model(x.chunk(2)[rank]).square().mean().backward()
    stock.double()(x.double()).square().mean().backward()
    for ours, theirs in zip(model.parameters(), stock.parameters(), strict=True):
        assert ours.grad is not None and theirs.grad is not None
        assert error(ours.grad, theirs.grad) <= TOLERANCES[torch.float32]
    distributed.destroy_process_group()


@on_each_device
def test_two_processes_get_the_gradient_of_the_whole_batch(
    device: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(train_on_a_share, (device, tmp_path / "meeting"), nprocs=2)
