"""torch.compile(model, backend="convoy").

Inductor takes seconds for each graph, so the many small cases run the rewritten graph as it is, and a few run in full.
"""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional

import convoy_torch
from comparison import assert_close, error, ran, results
from convoy_torch.compiler import backend


class Net(nn.Module):
    """A forward function over numbered layers. Its norms are not the identity that new ones are."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)
        for name, tensor in self.state_dict().items():
            if tensor.dim() == 1:
                tensor.uniform_(0.5 if "var" in name else -1, 1.5)
        self.eval()

    def forward(self, x):
        return self.function(x, *self.layers)


def chain(*layers):
    return Net(lambda x, all_of_them: all_of_them(x), nn.Sequential(*layers))


def conv(c=8, k=8, taps=3, **settings):
    return nn.Conv2d(c, k, taps, **{"padding": taps // 2, **settings})


def resnet_block(x, first, norm, second, other_norm, shortcut):
    y = other_norm(second(norm(first(x)).relu_()))
    y += shortcut(x)
    return y.relu_()


def decoder_block(x, stem, norm, first, other_norm, dropout, second, up):
    x = stem(x)
    x = (x + second(dropout(functional.silu(other_norm(first(functional.silu(norm(x)))))))) / 1.0
    return up(functional.interpolate(x, scale_factor=2.0))


def yolo_block(x, first, middle, last):
    pieces = list(functional.silu(first(x)).chunk(2, 1))
    pieces.append(pieces[-1] + functional.silu(middle(pieces[-1])))
    return last(torch.cat([*pieces, x], 1))


def vocoder_block(x, up, first, second):
    x = up(x.flatten(2))
    return x + second(functional.leaky_relu(first(functional.leaky_relu(x, 0.1)), 0.1))


def causal_block(x, first, second):
    earlier = first(x).sigmoid()
    return second(torch.cat([earlier[:, :, -2:], first(x + 1).tanh()], -2))


def its_own_residual(x, layer):
    x = x.relu()
    return layer(x) + x


def shared_result(x, layer):
    y = layer(x)
    return y.relu(), y + y


def views_of_a_result(x, layer):
    y = layer(x)
    return (
        y.view(2, -1)[:, 3::2],
        y[1, 2:],
        y.as_strided((4, 4), (7, 1), 3),
        y.view(torch.int32).view(torch.float32),
        x[1],
    )


def attention(x, layer):
    heads = layer(x).flatten(2)[:, None]
    return functional.scaled_dot_product_attention(heads, heads, heads)


def norms(*kinds):
    return [nn.BatchNorm2d(8) if kind == "batch" else nn.GroupNorm(2, 8) for kind in kinds]


# Each model, and what each of its convolutions fuses on a device that has every fusion.
CASES = {
    "resnet": (
        lambda: Net(resnet_block, conv(), *norms("batch"), conv(bias=False), *norms("batch"), conv(taps=1)),
        ["scale, bias, relu", "bias", "scale, bias, residual_before, relu"],
    ),
    "decoder": (
        lambda: Net(decoder_block, conv(), *norms("group"), conv(), *norms("group"), nn.Dropout(), conv(), conv(k=3)),
        ["bias, statistics", "prologue, bias, statistics", "prologue, bias, residual_before", "upsample, bias"],
    ),
    "yolo": (
        lambda: Net(yolo_block, conv(k=16), conv(), conv(32, taps=1)),
        ["bias, silu", "bias, silu, residual_after", "bias"],
    ),
    "vocoder": (
        lambda: Net(vocoder_block, nn.ConvTranspose1d(8, 4, 4, 2), *(nn.Conv1d(4, 4, 3, padding=1) for _ in "12")),
        ["bias", "prologue, bias, leaky_relu", "bias, residual_before"],
    ),
    "volume": (
        lambda: chain(
            nn.Unflatten(1, (2, 4)),
            nn.Conv3d(2, 4, 3),
            nn.InstanceNorm3d(4, affine=True),
            nn.GELU(),
            nn.Conv3d(4, 4, 2),
        ),
        ["bias, statistics", "prologue, bias"],
    ),
    "preactivation": (
        lambda: chain(*norms("batch"), nn.ReLU6(), conv(), nn.Hardswish()),
        ["prologue, bias, hardswish"],
    ),
    "padding modes": (
        lambda: chain(conv(padding_mode="reflect"), conv(padding_mode="circular", padding=(2, 0), bias=False)),
        ["padding_mode, bias", "padding_mode"],
    ),
    "zero padding": (lambda: chain(nn.ZeroPad2d((0, 1, 2, 3)), conv(stride=2), nn.Sigmoid()), ["bias, sigmoid"]),
    "upsampling to a size": (lambda: chain(nn.Upsample((12, 15)), conv()), ["upsample, bias"]),
    "shuffle": (lambda: chain(conv(), nn.PixelShuffle(2), nn.ReLU()), ["bias, pixel_shuffle, relu"]),
    "causal": (lambda: Net(causal_block, conv(), conv()), ["bias, sigmoid", "bias", "bias"]),
    "broadcast residual": (lambda: Net(lambda x, c: c(x) + x[:, :, :1, :1], conv()), ["bias, residual_before"]),
    "a piece twice": (lambda: Net(lambda x, c: torch.cat([c(x)] * 2, 1), conv()), ["bias"]),
    # Each of the rest is one step from a fusion that would be wrong.
    "two kinds of padding": (lambda: chain(nn.ReflectionPad2d(1), conv()), ["bias"]),
    "padding with ones": (lambda: chain(nn.ConstantPad2d(1, 1.0), conv()), ["bias"]),
    "cropping": (lambda: chain(nn.ZeroPad2d((-1, 0, 0, 0)), conv()), ["bias"]),
    "activation after padding": (lambda: chain(nn.ZeroPad2d(1), nn.Sigmoid(), conv()), ["prologue, bias"]),
    "bilinear": (lambda: chain(nn.Upsample(scale_factor=2, mode="bilinear"), conv()), ["bias"]),
    "fractional": (lambda: chain(nn.Upsample(scale_factor=1.5), conv()), ["bias"]),
    "tanh's gelu": (lambda: chain(conv(), nn.GELU("tanh")), ["bias"]),
    "norm after activation": (lambda: chain(conv(), nn.ReLU(), *norms("batch")), ["bias, relu"]),
    "two activations": (lambda: chain(conv(), nn.SiLU(), nn.Sigmoid()), ["bias, silu"]),
    "norm of the batch": (lambda: chain(conv(), nn.BatchNorm2d(8, track_running_stats=False)), ["bias"]),
    "scaled sum": (lambda: Net(lambda x, c: torch.add(c(x), x, alpha=2), conv()), ["bias"]),
    "broadcast result": (lambda: Net(lambda x, c: c(x) + x, conv(k=1)), ["bias"]),
    "rows joined": (lambda: Net(lambda x, c: torch.cat([c(x), x], 2), conv()), ["bias"]),
    "halves exchanged": (lambda: Net(lambda x, c: torch.cat(c(x).chunk(2, 1)[::-1], 1), conv()), ["bias"]),
    "its own residual": (lambda: Net(its_own_residual, conv()), ["bias, residual_before"]),
    "shared result": (lambda: Net(shared_result, conv()), ["bias"]),
    "views of a result": (lambda: Net(views_of_a_result, conv()), ["bias"]),
    "attention": (lambda: Net(attention, conv()), ["bias"]),
}


@pytest.fixture(autouse=True)
def fresh_and_without_gradients():
    torch.compiler.reset()
    with torch.no_grad():
        yield


@pytest.fixture
def without_inductor(monkeypatch):
    monkeypatch.setattr(torch._inductor, "compile", lambda module, inputs, options: module)


def as_list(outputs):
    return [outputs] if torch.is_tensor(outputs) else list(outputs)


def check(model, compiled, x):
    """Compares the values and the strides with eager PyTorch's, and gives the report."""
    with convoy_torch.report() as report:
        values = as_list(compiled(x))
    stock = as_list(model(x))
    assert [y.stride() for y in values] == [y.stride() for y in stock]
    is_exact = model.function is not views_of_a_result  # It takes the bits of float32.
    assert_close(values, as_list(copy.deepcopy(model).double()(x.double())) if is_exact else stock)
    return report


def fused(report):
    return [entry.detail for entry in report.entries for _ in range(entry.calls) if entry.ran_on == "convoy"]


def case(name, device="cpu", **settings):
    model = CASES[name][0]().to(device)
    compiled = torch.compile(model, backend=backend, fullgraph=True, **settings)
    return model, compiled, torch.randn(2, 8, 6, 5, device=device)


@pytest.mark.parametrize("name", CASES)
def test_fusions(without_inductor, device, name):
    report = check(*case(name, device))
    assert report.on_convoy == len(CASES[name][1])
    assert device != "cpu" or (fused(report), report.on_pytorch) == (CASES[name][1], 0)


@pytest.mark.parametrize("name", ["resnet", "decoder", "vocoder", "views of a result"])
def test_with_inductor(device, name):
    report = check(*case(name, device, options={"frozen": True}))
    assert [detail.endswith("prepared filter") for detail in fused(report)] == [True] * len(CASES[name][1])


@pytest.fixture
def calls(monkeypatch):
    """The formula and the output of each fused call. Holding them keeps their memory from being used again."""
    made = []
    run = convoy_torch._native.run_fused
    monkeypatch.setattr(
        convoy_torch._native, "run_fused", lambda f, out, *rest: made.append((f, out)) or run(f, out, *rest)
    )
    return made


def test_inductor_overwrites_a_result_in_place(device, calls):
    model = nn.Sequential(nn.Conv2d(8, 16, 3), nn.Tanh(), nn.Conv2d(16, 8, 3)).to(device)
    x = torch.randn(2, 8, 9, 9, device=device)
    with torch.no_grad():
        assert_close(torch.compile(model, backend="convoy")(x), model(x))
    (_, first), (second, _) = calls
    assert second.input.data_ptr() == first.data_ptr()


def test_a_concatenation_is_written_in_place(device, calls):
    model, _, x = case("yolo", device)
    check(model, torch.compile(model, backend="convoy"), x)
    (_, first), (middle, second), (last, _) = calls
    start = last.input.data_ptr()
    assert last.input.is_contiguous(memory_format=torch.channels_last)
    assert [(one.data_ptr() - start) // 4 for one in (first, middle.input, second)] == [0, 8, 16]


def test_fusions_that_the_library_lacks_are_left_to_inductor(lacking):
    lacking.update(["prologue", "upsample", "padding_mode", "statistics"])
    report = check(*case("decoder"))
    assert sorted(fused(report)) == ["bias", "bias", "bias", "bias, residual_before"]
    assert [operation for operation, where in ran(report) if where == "PyTorch"] == [
        "conv2d's statistics",
        "conv2d's prologue, statistics",
        "conv2d's prologue",
        "conv2d's upsample",
    ]


@pytest.mark.parametrize("name", ["decoder", "yolo"])
def test_changing_shapes(name):
    model, compiled, _ = case(name)
    for shape in [(2, 8, 6, 5), (3, 8, 7, 9)]:
        check(model, compiled, torch.randn(shape))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert fused(check(model, compiled, torch.randn(4, 8, 5, 11))) == CASES[name][1]


def test_updated_weights_are_never_stale_by_default():
    model, compiled, x = case("resnet")
    assert not any("prepared" in detail for detail in fused(check(model, compiled, x)))
    for tensor in model.state_dict(keep_vars=True).values():
        tensor.data.mul_(2)  # This leaves no trace in the tensor's version.
    check(model, compiled, x)


def test_frozen_weights_are_folded_once_for_each_model(without_inductor):
    def make():
        return chain(nn.utils.parametrizations.weight_norm(conv()), *norms("batch"))

    first, x = make(), torch.randn(2, 8, 6, 5)
    second = copy.deepcopy(first)
    second.load_state_dict(make().state_dict())
    compiled = [torch.compile(model, backend=backend, options={"frozen": True}) for model in (first, second)]
    assert fused(check(first, compiled[0], x)) == ["scale, bias, prepared filter"]
    with torch.compiler.set_stance("fail_on_recompile"):
        check(second, compiled[1], x)
    before = compiled[0](x)
    for tensor in first.state_dict(keep_vars=True).values():
        tensor.data.mul_(2)
    assert torch.equal(compiled[0](x), before)
    first.load_state_dict(make().state_dict())
    check(first, compiled[0], x)


def test_a_weight_that_depends_on_the_input_is_not_frozen(without_inductor):
    model = Net(lambda x, layer: functional.conv2d(x, layer.weight * x.amax()), conv())
    compiled = torch.compile(model, backend=backend, options={"frozen": True})
    for _ in range(2):
        assert fused(check(model, compiled, torch.randn(2, 8, 6, 5))) == [""]


def test_autocast_and_inference_mode(device):
    model, compiled, x = case("resnet", device, options={"frozen": True})
    expected = copy.deepcopy(model).double()(x.double())
    with torch.inference_mode(), torch.autocast(device, torch.bfloat16), convoy_torch.report() as report:
        ours, theirs = compiled(x), model(x)
    assert ours.dtype == torch.bfloat16 and error(ours, expected) <= error(theirs, expected)
    assert fused(report) == [f"{detail}, prepared filter" for detail in CASES["resnet"][1]]


def streaming(x, layer, norm):
    """Keeps the last input in a buffer and changes its own, as a causal model's cache does."""
    y = norm(layer(x + layer.previous))
    layer.previous.copy_(x)
    return y, x.mul_(2)


def test_inputs_and_buffers_that_change_in_the_graph(device):
    model = Net(streaming, conv(), *norms("batch")).train()
    model.layers[0].register_buffer("previous", torch.zeros(2, 8, 6, 5))
    stock = copy.deepcopy(model.to(device)).double()
    compiled = torch.compile(model, backend=backend, fullgraph=True, options={"frozen": True})
    for _ in range(2):
        x = torch.randn(2, 8, 6, 5, device=device)
        exact = x.double()
        assert_close([*compiled(x), x, *model.buffers()], [*stock(exact), exact, *stock.buffers()])


@torch.library.custom_op("convoy_tests::in_memory_order", mutates_args=())
def in_memory_order(x: torch.Tensor) -> torch.Tensor:
    return x.as_strided((x.numel(),), (1,)).clone()


in_memory_order.register_fake(lambda x: x.new_empty(x.numel()))


def test_another_librarys_operator_gets_the_strides_of_eager_mode(without_inductor):
    model = Net(lambda x, layer: in_memory_order(layer(x).relu()), conv())
    assert fused(check(model, torch.compile(model, backend=backend), torch.randn(2, 8, 6, 5))) == ["bias, relu"]


@pytest.mark.parametrize("name", ["resnet", "decoder", "yolo", "padding modes"])
def test_everything_dynamic(without_inductor, name):
    assert check(*case(name, dynamic=True)).on_convoy == len(CASES[name][1])


def test_float64_is_left_alone(without_inductor):
    model, compiled, x = case("decoder")
    assert not check(model.double(), compiled, x.double()).entries


def test_training_is_not_fused_and_says_so(without_inductor):
    model, compiled, x = case("resnet")
    with torch.enable_grad():
        expected = results(copy.deepcopy(model).double(), x.double())
        with pytest.warns(UserWarning, match="only for inference"):
            assert_close(results(compiled, x), expected)


def test_bad_options_are_explained():
    for settings, message in [({"frozn": True}, "frozn"), ({"frozen": True, "triton.cudagraphs": True}, "cuda.graph")]:
        _, compiled, x = case("shuffle", options=settings)
        with pytest.raises(RuntimeError, match=message):
            compiled(x)
