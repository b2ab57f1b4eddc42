"""The calls that fuse by hand, against the same steps written out in PyTorch."""

import copy
import gc
import weakref

import pytest
import torch
from torch import nn
from torch.nn import functional

import convoy_torch
from comparison import TOLERANCES, all_on_convoy, assert_close, pattern, ran, results
from convoy_torch import Epilogue, Prologue, conv2d, operators

ACTIVATIONS = {
    "relu": functional.relu,
    ("clamp", -0.5, 2): lambda x: x.clamp(-0.5, 2),
    ("leaky_relu", 0.2): lambda x: functional.leaky_relu(x, 0.2),
    "silu": functional.silu,
    "gelu": functional.gelu,
    "hardswish": functional.hardswish,
    "sigmoid": torch.sigmoid,
}


def randn(device, *shapes, dtype=torch.float32):
    return [torch.randn(shape, device=device, dtype=dtype) for shape in shapes]


def block_operands(device, rank):
    pixels = (3, 4, 5)[3 - rank :]
    doubled = [2 * extent for extent in pixels]
    shapes = [(2, 4, *pixels), (6, 4, *[3] * rank), 6, 4, 4, 6, (2, 6, *doubled), (6, *[1] * rank)]
    return randn(device, *shapes)


def block_by_pytorch(mode, x, w, bias, gamma, beta, scale, before, after):
    rank = x.dim() - 2
    u = functional.interpolate(functional.silu(functional.group_norm(x, 2, gamma, beta)), scale_factor=2)
    y = getattr(functional, f"conv{rank}d")(functional.pad(u, [1, 1] * rank, mode), w)
    y = functional.relu((y.movedim(1, -1) * scale + bias).movedim(-1, 1) + before) + after
    return y, torch.stack([y.flatten(2).mean(2), y.flatten(2).var(2, correction=0)], 2)


def block_by_convoy(mode, x, w, bias, gamma, beta, scale, before, after):
    statistics = x.new_empty(2, 6, 2, dtype=torch.float32)
    y = getattr(convoy_torch, f"conv{x.dim() - 2}d")(
        *(x, w, bias),
        padding=1,
        padding_mode="zeros" if mode == "constant" else mode,
        upsample=2,
        prologue=Prologue.group_norm(convoy_torch.channel_statistics(x), 2, gamma, beta, activation="silu"),
        epilogue=Epilogue(scale, before, "relu", after, statistics),
    )
    return y, statistics


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular"])
def test_the_whole_formula(device, rank, mode):
    operands = block_operands(device, rank)
    with convoy_torch.report() as report:
        assert_close(block_by_convoy(mode, *operands), block_by_pytorch(mode, *(x.double() for x in operands)))
    assert report.on_convoy == 1
    assert device != "cpu" or report.on_pytorch == 0


@pytest.mark.parametrize(
    ("missing", "apart", "fused"),
    [
        ("prologue", "prologue", "upsample, padding_mode, scale"),
        ("upsample", "prologue, upsample", "padding_mode, scale"),
        ("padding_mode", "prologue, upsample, padding_mode", "scale"),
        ("statistics", "statistics", "prologue, upsample, padding_mode, scale"),
    ],
)
def test_a_fusion_that_the_library_lacks_is_done_by_pytorch(lacking, missing, apart, fused):
    lacking.add(missing)
    operands = block_operands("cpu", 2)
    with convoy_torch.report() as report:
        values = block_by_convoy("reflect", *operands)
    assert_close(values, block_by_pytorch("reflect", *(x.double() for x in operands)))
    theirs, ours = report.entries
    assert (theirs.operation, theirs.ran_on, theirs.detail) == (f"conv2d's {apart}", "PyTorch", "it is lacking")
    assert ours.ran_on == "convoy" and ours.detail.startswith(fused)


def test_a_call_that_the_library_refuses_is_done_by_pytorch(device):
    operands = [x.double() for x in block_operands(device, 2)]
    with convoy_torch.report() as report:
        assert_close(block_by_convoy("reflect", *operands), block_by_pytorch("reflect", *operands))
    assert report.on_convoy == 0 and all("float64" in entry.detail for entry in report.entries)
    assert ran(report)[-1] == ("conv2d", "PyTorch")


def test_gradients_flow_through_every_fusion(device):
    def gradients(block, dtype):
        inputs = [x.detach().to(dtype).requires_grad_() for x in operands]
        outputs = block("replicate", *inputs)
        return torch.autograd.grad(outputs, inputs, [pattern(output) for output in outputs])

    operands = block_operands(device, 2)
    with convoy_torch.report() as report:
        assert_close(gradients(block_by_convoy, torch.float32), gradients(block_by_pytorch, torch.float64))
    assert report.entries[0].detail == "gradients are wanted"
    assert ran(report)[1:] == [("conv2d", "convoy"), ("conv2d backward", "convoy")]


def test_forward_mode_keeps_its_tangents(device):
    x, w = randn(device, (2, 3, 6, 6), (4, 3, 3, 3))
    expected = torch.func.jvp(lambda x: functional.conv2d(x, w.double()).relu(), (x.double(),), (pattern(x).double(),))
    assert_close(
        torch.func.jvp(lambda x: conv2d(x, w, epilogue=Epilogue(activation="relu")), (x,), (pattern(x),)), expected
    )
    with torch.autograd.forward_ad.dual_level():
        y = conv2d(torch.autograd.forward_ad.make_dual(x, pattern(x)), w, epilogue=Epilogue(activation="relu"))
        assert_close(torch.autograd.forward_ad.unpack_dual(y), expected)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("activation", ACTIVATIONS, ids=str)
def test_activations(device, dtype, activation):
    x, w, bias = randn(device, (2, 8, 5, 6), (8, 8, 2, 2), 8, dtype=dtype)
    exact = x.double(), w.double(), bias.double()
    function = ACTIVATIONS[activation]
    with all_on_convoy(enable=False):
        y = convoy_torch.conv_transpose2d(x, w, bias, 2, epilogue=Epilogue(activation=activation))
    assert_close(y, function(functional.conv_transpose2d(*exact, 2)), dtype)
    y = conv2d(x, w, bias, prologue=Prologue(activation=activation))
    assert_close(y, functional.conv2d(function(exact[0]).to(dtype).double(), *exact[1:]), dtype)


@pytest.mark.parametrize("wants_gradient", [False, True])
def test_pixel_shuffle(device, wants_gradient):
    x, w, bias, z = randn(device, (2, 3, 5, 4), (8, 3, 3, 3), 8, (2, 2, 10, 8))
    expected = functional.pixel_shuffle(functional.conv2d(x.double(), w.double(), bias.double(), padding=1), 2) + z
    x.requires_grad_(wants_gradient)
    assert_close(conv2d(x, w, bias, padding=1, pixel_shuffle=2, epilogue=Epilogue(residual_after=z)), expected)


def test_out_may_be_a_slice_beside_the_input_and_its_own_residual(device):
    both, w = randn(device, (2, 12, 5, 5), (4, 6, 1, 1))
    both = both.contiguous(memory_format=torch.channels_last)
    expected = both.double()
    expected[:, 6:10] += functional.conv2d(expected[:, :6], w.double())
    version = both._version
    with all_on_convoy(enable=False):
        conv2d(both[:, :6], w, epilogue=Epilogue(residual_after=both[:, 6:10]), out=both[:, 6:10])
    assert_close(both, expected)
    assert both._version > version


def test_conv2d_module_needs_no_enable(device):
    stock = nn.Conv2d(4, 6, (4, 3), padding="same", padding_mode="circular", groups=2, device=device)
    layer = convoy_torch.Conv2d(4, 6, (4, 3), padding="same", padding_mode="circular", groups=2, device=device)
    layer.load_state_dict(stock.state_dict())
    x = torch.randn(2, 4, 7, 6, device=device).contiguous(memory_format=torch.channels_last)
    expected = results(stock.double(), x.double())
    with convoy_torch.report() as report:
        assert_close(results(layer, x), expected)
        with torch.no_grad():
            assert_close(layer(x), expected[0])
            assert layer(x).is_contiguous(memory_format=torch.channels_last)
    assert report.on_convoy == 4
    assert copy.deepcopy(layer).to("meta")(x.to("meta")).shape == expected[0].shape


def test_a_filter_is_prepared_only_if_it_is_frozen(device):
    x, w = randn(device, (2, 16, 8, 8), (16, 16, 3, 3))
    expected = functional.conv2d(x.double(), w.double())
    assert_close([conv2d(x, w, epilogue=Epilogue()), conv2d(x, w, frozen=True)], [expected, expected])
    w.data.mul_(2)  # This leaves no trace in the tensor's version.
    assert_close([conv2d(x, w, epilogue=Epilogue()), conv2d(x, w, frozen=True)], [2 * expected, expected])
    w.mul_(2)
    assert_close(conv2d(x, w, frozen=True), 4 * expected)

    prepared = weakref.ref(operators._prepared_filters[w][1])
    del w
    gc.collect()
    assert prepared() is None


def test_one_frozen_weight_serves_many_problems(device):
    x, w = randn(device, (2, 4, 16, 8), (4, 4, 3, 3))
    for _ in range(2):
        for height, slope in [(height, slope) for height in range(4, 10) for slope in (0.1, 0.5)]:
            y = conv2d(x[:, :, :height], w, epilogue=Epilogue(activation=("leaky_relu", slope)), frozen=True)
            assert_close(y, functional.leaky_relu(functional.conv2d(x[:, :, :height].double(), w.double()), slope))
    assert len(operators._prepared_filters[w][1]) == 8


def test_a_frozen_call_may_first_run_in_a_graph(gpu):
    x, w = randn(gpu, (2, 32, 9, 9), (32, 32, 3, 3), dtype=torch.float16)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = conv2d(x, w, frozen=True)
    before_replay = conv2d(x, w, frozen=True)
    graph.replay()
    assert_close([captured, before_replay], [functional.conv2d(x.double(), w.double())] * 2, torch.float16)


@pytest.mark.parametrize("wants_gradient", [False, True])
def test_traces_as_one_graph(wants_gradient):
    operands = [x.requires_grad_(wants_gradient) for x in block_operands("cpu", 2)]
    expected = block_by_pytorch("reflect", *(x.double() for x in operands))
    with all_on_convoy(enable=False):
        assert_close(
            torch.compile(block_by_convoy, backend="aot_eager", fullgraph=True)("reflect", *operands), expected
        )


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_the_operator_is_registered_correctly(device, memory_format):
    x, w, bias = randn(device, (2, 4, 7, 6), (6, 2, 3, 2), 6)
    tensors = [one.requires_grad_() for one in (x.contiguous(memory_format=memory_format), w, bias)]
    outcomes = torch.library.opcheck(operators.convolution, (*tensors, [2, 1], [1, 0], [1, 2], False, [0, 0], 2))
    assert set(outcomes.values()) == {"SUCCESS"}


@pytest.mark.parametrize("wants_gradient", [False, True])
@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"weight": torch.ones(4, 2, 3)}, "give each 4 axes"),
        ({"weight": torch.ones(4, 1, 3, 3)}, "channels"),
        ({"weight": torch.ones(4, 2, 3, 3).half()}, "Half"),
        ({"weight": torch.ones(4, 2, 5, 5)}, "smaller filter"),
        ({"bias": torch.ones(1)}, r"bias has shape \[1\]; give \[4\]"),
        ({"stride": 2, "padding": "same"}, "stride"),
        ({"stride": 0}, "at least 1"),
        ({"stride": 1.5}, "give one integer"),
        ({"dilation": (1, 1, 1)}, "each of the 2 spatial axes"),
        ({"padding": "full"}, "'same', 'valid' or numbers"),
        ({"padding_mode": "mirror"}, "'reflect'"),
        ({"pixel_shuffle": 3}, "must divide"),
        ({"out": torch.ones(1, 4, 2, 3)}, r"give \[1, 4, 2, 2\]"),
        ({"out": torch.ones(1, 4, 2, 2).half()}, "the input's type"),
        ({"prologue": Prologue(scale=torch.ones(2, 1))}, r"give \[2\] or \[1, 2\]"),
        ({"epilogue": Epilogue(activation="tanh")}, "give one of 'relu'"),
        ({"epilogue": Epilogue(activation="leaky_relu")}, "negative_slope"),
        ({"epilogue": Epilogue(activation=("clamp", 1, 0))}, "lower bound"),
        ({"epilogue": Epilogue(residual_after=torch.ones(2, 4, 2, 2))}, "broadcast"),
        ({"epilogue": Epilogue(statistics=torch.ones(1, 4, 2).half())}, "float32"),
    ],
)
def test_misuse_is_explained(keywords, message, wants_gradient):
    x = torch.ones(1, 2, 4, 4, requires_grad=wants_gradient)
    with pytest.raises((ValueError, RuntimeError), match=message):
        conv2d(x, **{"weight": torch.ones(4, 2, 3, 3), "epilogue": Epilogue(activation="relu"), **keywords})


def test_misuse_of_the_plain_and_the_transposed_calls_is_explained():
    x, w = torch.ones(1, 2, 4, 4), torch.ones(2, 2, 3, 3)
    with pytest.raises(RuntimeError, match="expected bias to be 1-dimensional with 2 elements"):
        conv2d(x, w, torch.ones(1))
    with pytest.raises(ValueError, match="as numbers"):
        convoy_torch.conv_transpose2d(x, w, padding="same")
    with pytest.raises(ValueError, match="only an epilogue"):
        convoy_torch.conv_transpose2d(x, w, upsample=2)
    with pytest.raises(ValueError, match="must divide the 2 channels"):
        Prologue.group_norm(convoy_torch.channel_statistics(x), 3)


def test_an_input_may_have_no_batch_axis(device):
    x, w, out = randn(device, (2, 5, 4), (3, 2, 3, 3), (3, 3, 2))
    y = conv2d(x, w, epilogue=Epilogue(activation="relu"), out=out)
    assert_close([y, out], [functional.conv2d(x.double(), w.double()).relu()] * 2)


def test_an_output_over_the_input_is_refused():
    x = torch.ones(1, 2, 4, 4)
    with pytest.raises(RuntimeError, match="overlap"):
        conv2d(x, torch.ones(2, 2, 3, 3), padding=1, out=x)
    assert x.eq(1).all()
