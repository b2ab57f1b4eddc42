"""enable() and report(): unchanged models on convoy."""

import copy
import itertools
import warnings

import numpy
import pytest
import torch
import torchvision
from torch import distributed, nn
from torch.nn import functional

import convoy_torch
from comparison import TOLERANCES, all_on_convoy, assert_close, error, ran, results

LAYERS = [
    lambda: nn.Conv1d(6, 8, 5, stride=2, padding=3, dilation=2),
    lambda: nn.Conv1d(8, 8, 4, padding=3, groups=8),
    lambda: nn.Conv2d(3, 16, 7, stride=2, padding=3),
    lambda: nn.Conv2d(32, 24, 1, bias=False),
    lambda: nn.Conv2d(16, 16, 3, stride=2, padding=1, groups=16),
    lambda: nn.Conv2d(6, 10, (3, 2), stride=(1, 3), padding=(2, 1), groups=2),
    lambda: nn.Conv2d(5, 1, (4, 2), dilation=(1, 3), padding="same"),
    lambda: nn.Conv2d(1, 4, 3, padding=(1, 2)),
    lambda: nn.Conv2d(4, 4, 3, stride=numpy.int64(2)),
    lambda: nn.Conv3d(4, 6, (2, 3, 3), stride=(2, 1, 2), padding=(1, 0, 1)),
    lambda: nn.ConvTranspose1d(8, 4, 8, stride=4, padding=2),
    lambda: nn.ConvTranspose2d(6, 4, 3, stride=2, padding=1, output_padding=(1, 0), groups=2),
    lambda: nn.ConvTranspose2d(4, 6, 3, padding=(0, 2), output_padding=(2, 1), dilation=3),
    lambda: nn.ConvTranspose3d(4, 3, 2, stride=2),
]

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def channels_last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


def input_for(layer):
    return torch.randn(3, layer.in_channels, *(5, 13, 10)[5 - layer.weight.dim() :]).to(layer.weight)


def assert_matches(layer, x, dy=None):
    expected = results(copy.deepcopy(layer).double(), x.double(), dy)
    with all_on_convoy():
        values = results(layer, x, dy)
    assert {value.dtype for value in values} == {x.dtype}
    assert_close(values, expected, x.dtype)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("layout", [torch.clone, channels_last])
def test_layers(device, dtype, layout):
    for make in LAYERS:
        layer = make().to(device, dtype)
        assert_matches(layer, layout(input_for(layer)))


def test_results_have_the_strides_that_the_compiler_expects(device):
    def strides(layer, x, mode):
        x, w = mode(x), mode(layer.weight.detach())
        geometry = (layer.stride, layer.padding, layer.dilation, layer.transposed, layer.output_padding, layer.groups)
        y = torch.convolution(x, w, None, *geometry)
        dx, dw, _ = torch.ops.aten.convolution_backward(y, x, w, None, *geometry, [True, True, False])
        return [[s for s, extent in zip(t.stride(), t.shape, strict=True) if extent > 1] for t in (y, dx, dw)]

    for make, x_layout, w_layout in itertools.product(LAYERS, *[[torch.clone, channels_last]] * 2):
        layer = make().to(device)
        if layer.padding == "same":
            continue
        layer.weight.data = w_layout(layer.weight.data)
        x = x_layout(input_for(layer))
        with all_on_convoy():
            ours = strides(layer, x, lambda t: t)
        assert ours == strides(layer, x, torch._subclasses.FakeTensorMode().from_tensor), layer


def test_views_and_frozen_weights(device):
    layer = nn.Conv2d(4, 6, 3, device=device)
    x = torch.randn(2, 9, 8, 15, device=device)[:, 1:5, :, 1::2]
    assert_matches(layer, x)
    assert_matches(layer, x[0])
    assert_matches(layer, x[:1].expand(3, -1, -1, -1), torch.ones((), device=device).expand(3, 6, 6, 5))
    layer.weight.requires_grad_(False)
    assert_matches(layer, x)


def test_subclasses_parametrised_weights_and_padding_modes(device):
    class Standardised(nn.Conv2d):
        def forward(self, x):
            return functional.conv2d(x, self.weight - self.weight.mean((1, 2, 3), keepdim=True), self.bias)

    normed = nn.utils.parametrizations.weight_norm(nn.Conv1d(4, 5, 3))
    for layer in (Standardised(4, 5, 3), normed, nn.Conv2d(4, 5, 3, padding=1, padding_mode="reflect")):
        assert_matches(layer.to(device), input_for(layer))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast(device, dtype):
    layer = nn.Conv2d(8, 48, 3, device=device).to(dtype).float()
    x = torch.randn(2, 8, 9, 9, device=device).to(dtype).float()
    expected = results(copy.deepcopy(layer).double(), x.double())
    own = convoy_torch.Conv2d(8, 48, 3, device=device)
    own.load_state_dict(layer.state_dict())
    for one in (layer, own):
        with all_on_convoy(enable=one is layer), torch.autocast(device, dtype):
            values = results(one, x)
        assert [value.dtype for value in values] == [dtype, torch.float32, torch.float32, torch.float32]
        assert_close(values, expected, dtype)


def test_is_undone():
    layer, x = nn.Conv2d(2, 2, 1), torch.ones(1, 2, 3, 3)

    def calls():
        with convoy_torch.report() as report:
            results(layer, x)
        return report.on_convoy

    assert calls() == 0
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        convoy_torch.enable()
        convoy_torch.enable()
    assert calls() == 2
    with pytest.raises(KeyError), convoy_torch.enabled(False):
        assert calls() == 0
        raise KeyError
    assert calls() == 2
    convoy_torch.disable()
    assert calls() == 0
    assert convoy_torch.swap(layer) is layer and type(layer) is nn.Conv2d
    assert calls() == 2
    with pytest.raises(TypeError, match=r"nn\.Module"):
        convoy_torch.swap(nn.Conv2d)


def test_what_convoy_declines_goes_to_pytorch_and_is_reported(device):
    layer = nn.Conv1d(2, 3, 3, device=device, dtype=torch.float64)
    x = input_for(layer)
    expected = results(layer, x)
    with convoy_torch.enabled(), convoy_torch.report() as report:
        assert_close(results(layer, x), expected)
        with convoy_torch.report() as inner:
            assert not results(layer.float(), x[:0].float())[2].any()
        layer(x.float())
        layer(x.float())
    assert [(entry.calls, entry.operation, entry.ran_on, entry.detail) for entry in report.entries] == [
        (1, "conv1d", "PyTorch", "the type is float64, not float32, float16 or bfloat16"),
        (1, "conv1d backward", "PyTorch", "the type is float64, not float32, float16 or bfloat16"),
        (1, "conv1d", "PyTorch", "the input is empty"),
        (1, "conv1d backward", "PyTorch", "the input is empty"),
        (2, "conv1d", "convoy", ""),
    ]
    assert ran(inner) == [("conv1d", "PyTorch"), ("conv1d backward", "PyTorch")]
    assert "float32 [3, 2, 10] * [3, 2, 3]" in str(report) and str(report).endswith("2 on convoy, 4 on PyTorch")


@pytest.mark.parametrize(("dtype", "ran_on"), [(torch.complex64, "convoy"), (torch.complex128, "PyTorch")])
def test_complex_numbers_are_pytorchs_three_real_convolutions(device, dtype, ran_on):
    x, w = torch.randn(2, 3, 9, device=device, dtype=dtype), torch.randn(4, 3, 2, device=device, dtype=dtype)
    expected = functional.conv1d(x.cdouble(), w.cdouble())
    with convoy_torch.enabled(), convoy_torch.report() as report:
        assert_close(torch.view_as_real(functional.conv1d(x, w)), torch.view_as_real(expected))
    assert [(entry.calls, entry.ran_on) for entry in report.entries] == [(3, ran_on)]


def test_runs_on_the_current_stream_and_allocator_so_that_a_graph_captures_it(gpu):
    layer = nn.Conv2d(32, 32, 3, device=gpu, dtype=torch.float16)
    x = torch.zeros(2, 32, 9, 9, device=gpu, dtype=torch.float16)
    graph = torch.cuda.CUDAGraph()
    with all_on_convoy(), torch.no_grad(), torch.cuda.graph(graph):
        before = torch.cuda.memory_stats()["allocation.all.allocated"]
        y = layer(x)
        assert torch.cuda.memory_stats()["allocation.all.allocated"] - before == 2  # y, and room for the packed filter.
    x.normal_()
    graph.replay()
    assert_close(y, layer.double()(x.double()), torch.float16)


@pytest.mark.parametrize("name", ["resnet50", "mobilenet_v2"])
def test_each_convolution_of_a_model(device, name):
    """Each gets the input and the gradient that it has in the model, so no other layer amplifies its rounding."""
    dtype, batch, size = (torch.bfloat16, 8, 128) if device == "cuda" else (torch.float32, 2, 32)
    with torch.device(device):
        model = torchvision.models.get_model(name).to(dtype, memory_format=torch.channels_last)
        images = torch.randn(batch, 3, size, size, dtype=dtype)
    layers = [module for module in model.modules() if isinstance(module, nn.Conv2d)]
    seen = {}
    hooks = [layer.register_forward_hook(lambda module, x, y: seen.update({module: (x[0], y)})) for layer in layers]
    gradients = torch.autograd.grad(model(images).square().sum(), [seen[layer][1] for layer in layers])
    for hook in hooks:
        hook.remove()
    assert len(layers) > 50
    for layer, dy in zip(layers, gradients, strict=True):
        assert_matches(layer, seen[layer][0], dy)


@pytest.mark.parametrize("name", ["resnet50", "mobilenet_v2"])
def test_a_whole_model_is_as_close_to_float64_as_stock(gpu, name):
    with torch.device(gpu):
        model = torchvision.models.get_model(name)
        x = torch.randn(16, 3, 128, 128)
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.eval()

    def output_and_gradients(model, images):
        y, _, *gradients = results(model, images)
        return [y, torch.cat([gradient.flatten() for gradient in gradients])]

    expected = output_and_gradients(copy.deepcopy(model).double(), x.double())
    theirs = list(map(error, output_and_gradients(model, x), expected))
    with all_on_convoy():
        ours = list(map(error, output_and_gradients(model, x), expected))
    print(f"{name}: errors of the output and the gradients are {ours}, and stock's {theirs}")
    assert all(our <= 3 * their for our, their in zip(ours, theirs, strict=True))


def train_on_a_share(rank, device, meeting):
    distributed.init_process_group("gloo", init_method=meeting.as_uri(), rank=rank, world_size=2)
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    stock = nn.Sequential(nn.Conv2d(3, 8, 3), nn.Tanh(), nn.Conv2d(8, 8, 3, groups=8), nn.Conv2d(8, 4, 1)).to(device)
    model = nn.parallel.DistributedDataParallel(copy.deepcopy(stock))
    x = torch.randn(4, 3, 9, 9).to(device, memory_format=torch.channels_last)
    with all_on_convoy():
        model(x.chunk(2)[rank]).square().mean().backward()
    stock.double()(x.double()).square().mean().backward()
    assert_close([p.grad for p in model.parameters()], [p.grad for p in stock.parameters()])
    distributed.destroy_process_group()


def test_two_processes_get_the_gradient_of_the_whole_batch(device, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(train_on_a_share, (device, tmp_path / "meeting"), nprocs=2)


def test_tuning_spares_freed_memory_that_queued_work_still_reads(gpu):
    x, weight = torch.randn(4, 64, 128, 128, device=gpu), torch.randn(1, 64, 3, 3, device=gpu)
    with convoy_torch.enabled(), torch.backends.cudnn.flags(enabled=True, benchmark=True):
        torch.conv2d(x[1:], weight)  # Loading the kernels would wait for the GPU, and so hide the fault.
        torch.cuda.empty_cache()
        freed = x.clone()
        torch.cuda._sleep(10**9)
        copied = freed.clone()
        del freed
        torch.conv2d(x, weight)
    assert torch.equal(copied, x)


def test_tuning_does_not_double_a_large_layers_memory(gpu):
    x = torch.zeros(4, 64, 512, 512, device=gpu).to(memory_format=torch.channels_last)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    with convoy_torch.enabled(), torch.backends.cudnn.flags(enabled=True, benchmark=True):
        y = torch.conv2d(x, torch.zeros(64, 64, 1, 1, device=gpu))
    assert torch.cuda.max_memory_allocated() - before < 1.1 * y.nbytes
