"""Times one model on one side. Each side gets a new process, so that no first call finds another's caches warm."""

import gc
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch._inductor.config
from torch import Tensor, nn

import convoy_torch
from convoy_torch.benchmark.models import MODELS
from convoy_torch.compiler import backend

MODES = ("first_call", "eager", "compiled", "training")
WARM_UP_CALLS = 3


@dataclass(frozen=True)
class Settings:
    modes: list[str]
    device: str
    dtype: str
    layout: str
    frozen: bool
    small: bool
    repeats: int


class Measurement(NamedTuple):
    seconds: float
    peak_bytes: int | None  # PyTorch counts them only on the GPU.
    error: float  # Of the output, relative to stock FP32's.
    on_convoy: int
    on_pytorch: int


Step = Callable[[], Tensor]


def _laid_out(x: Tensor, layout: str) -> Tensor:
    if layout == "contiguous" or x.dim() not in (4, 5):
        return x
    return x.to(memory_format=torch.channels_last if x.dim() == 4 else torch.channels_last_3d)


def _model_and_input(name: str, settings: Settings, dtype: torch.dtype) -> tuple[nn.Module, Tensor]:
    torch.manual_seed(0)
    model: nn.Module = MODELS[name].make()
    x = torch.randn(MODELS[name].small_shape if settings.small else MODELS[name].shape)
    for parameter in model.to(settings.device, dtype).parameters():
        parameter.data = _laid_out(parameter.data, settings.layout)
    return model, _laid_out(x.to(settings.device, dtype), settings.layout)


def _training_step(model: nn.Module, x: Tensor, dtype: torch.dtype) -> Step:
    """The learning rate is 0, which does all the work and leaves the weights as _error() makes them."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0, momentum=0.9)

    def step() -> Tensor:
        optimizer.zero_grad()
        with torch.autocast(x.device.type, dtype, enabled=dtype != torch.float32):
            y: Tensor = model(x)
        y.float().square().mean().backward()
        optimizer.step()
        return y.detach()

    return step


def _captured(step: Step) -> Step:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = step()

    def replay() -> Tensor:
        graph.replay()
        return y

    return replay


def _timed(step: Step, on_gpu: bool) -> tuple[float, Tensor]:
    wait = torch.cuda.synchronize if on_gpu else torch.cpu.synchronize
    wait()
    start = time.perf_counter()
    y = step()
    wait()
    return time.perf_counter() - start, y


def _error(y: Tensor, name: str, mode: str, settings: Settings) -> float:
    model, x = _model_and_input(name, settings, torch.float32)
    torch.manual_seed(0)
    with convoy_torch.enabled(False), torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        expected = model.train(mode == "training")(x)
    return float((y - expected).norm() / expected.norm())


def _measure(name: str, mode: str, with_convoy: bool, settings: Settings) -> Measurement:
    dtype = getattr(torch, settings.dtype)
    model, x = _model_and_input(name, settings, torch.float32 if mode == "training" else dtype)
    forward: Callable[[Tensor], Tensor] = model.train(mode == "training")
    if mode == "compiled" and with_convoy:
        forward = torch.compile(model, backend=backend, options={"frozen": settings.frozen})
    elif mode == "compiled":
        forward = torch.compile(model)
    step = _training_step(model, x, dtype) if mode == "training" else lambda: forward(x)

    for _ in range(0 if mode == "first_call" else WARM_UP_CALLS):
        step()
    if x.is_cuda:
        torch.cuda.reset_peak_memory_stats()
    torch.manual_seed(0)  # For the same dropout as in _error().
    with convoy_torch.report() as report:
        seconds, y = _timed(step, x.is_cuda)
    peak_bytes = torch.cuda.max_memory_allocated() if x.is_cuda else None
    if mode == "compiled" and x.is_cuda:
        step = _captured(step)
    if mode != "first_call":
        seconds = statistics.median(_timed(step, x.is_cuda)[0] for _ in range(settings.repeats))
    return Measurement(seconds, peak_bytes, _error(y, name, mode, settings), report.on_convoy, report.on_pytorch)


def measure(name: str, with_convoy: bool, settings: Settings) -> dict[str, Measurement | str]:
    """A mode that fails gives its error, so that the other rows are still had."""
    results: dict[str, Measurement | str] = {}
    for mode in filter(settings.modes.__contains__, MODES):
        freezing = torch._inductor.config.patch(freezing=settings.frozen and not with_convoy)
        tuning = torch.backends.cudnn.flags(enabled=True, benchmark=True)  # convoy obeys it too.
        with convoy_torch.enabled(with_convoy), torch.set_grad_enabled(mode == "training"), freezing, tuning:
            try:
                results[mode] = _measure(name, mode, with_convoy, settings)
            except (ImportError, RuntimeError) as error:
                results[mode] = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
        torch.compiler.reset()  # Its caches would keep this mode's weights in the next one's memory.
        gc.collect()
    return results
