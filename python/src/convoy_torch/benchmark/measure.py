"""Times one model, on one side or on both in turn."""

import copy
import gc
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import filelock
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


class Job(NamedTuple):
    """What one process measures. A side is True for convoy's."""

    name: str
    modes: list[str]
    sides: list[bool]


Results = dict[tuple[str, bool], Measurement | str]  # By mode and side.
Step = Callable[[], Tensor]


def _laid_out(x: Tensor, layout: str) -> Tensor:
    if layout == "contiguous" or x.dim() not in (4, 5):
        return x
    return x.to(memory_format=torch.channels_last if x.dim() == 4 else torch.channels_last_3d)


class Subject:
    """A model and its input as they were made, on the CPU. Each side and mode runs a copy."""

    def __init__(self, name: str, settings: Settings) -> None:
        torch.manual_seed(0)
        self._model: nn.Module = MODELS[name].make()
        self._x = torch.randn(MODELS[name].small_shape if settings.small else MODELS[name].shape)
        self._expected: dict[bool, Tensor] = {}
        self.settings = settings

    def copy(self, dtype: torch.dtype, training: bool) -> tuple[nn.Module, Tensor]:
        device, layout = self.settings.device, self.settings.layout
        model = copy.deepcopy(self._model).to(device, dtype).train(training)
        for parameter in model.parameters():
            parameter.data = _laid_out(parameter.data, layout)
        return model, _laid_out(self._x.to(device, dtype), layout)

    def expected(self, training: bool) -> Tensor:
        """Stock's output in FP32."""
        if training not in self._expected:
            model, x = self.copy(torch.float32, training)
            torch.manual_seed(0)
            with convoy_torch.enabled(False), torch.no_grad(), torch.backends.cudnn.flags(True, allow_tf32=False):
                self._expected[training] = model(x)
        return self._expected[training]


def _training_step(model: nn.Module, x: Tensor, dtype: torch.dtype) -> Step:
    """The learning rate is 0, which does all the work and leaves the weights as the expected output had them."""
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


class _Side:
    """One side of one mode, after its first timed call."""

    def __init__(self, subject: Subject, mode: str, with_convoy: bool) -> None:
        settings, training = subject.settings, mode == "training"
        self.with_convoy, self.on_gpu = with_convoy, settings.device == "cuda"
        others_bytes = torch.cuda.memory_allocated() if self.on_gpu else 0
        dtype = getattr(torch, settings.dtype)
        model, x = subject.copy(torch.float32 if training else dtype, training)
        forward: Callable[[Tensor], Tensor] = model
        if mode == "compiled" and with_convoy:
            forward = torch.compile(model, backend=backend, options={"frozen": settings.frozen})
        elif mode == "compiled":
            forward = torch.compile(model)
        self.step = _training_step(model, x, dtype) if training else lambda: forward(x)
        self.operands = forward, x  # A CUDA graph holds only the addresses of the weights and the input.

        freezing = torch._inductor.config.patch(freezing=settings.frozen and not with_convoy)
        with convoy_torch.enabled(with_convoy), freezing:
            for _ in range(0 if mode == "first_call" else WARM_UP_CALLS):
                self.step()
            if self.on_gpu:
                torch.cuda.reset_peak_memory_stats()
            torch.manual_seed(0)  # For the same dropout as in the expected output.
            with convoy_torch.report() as self.report:
                self.first_seconds, self.y = _timed(self.step, self.on_gpu)
            self.peak_bytes = torch.cuda.max_memory_allocated() - others_bytes if self.on_gpu else None
            if mode == "compiled" and self.on_gpu:
                self.step = _captured(self.step)

    def seconds(self) -> float:
        with convoy_torch.enabled(self.with_convoy):
            return _timed(self.step, self.on_gpu)[0]

    def measurement(self, times: Sequence[float], expected: Tensor) -> Measurement:
        error = float((self.y - expected).norm() / expected.norm())
        return Measurement(
            statistics.median(times), self.peak_bytes, error, self.report.on_convoy, self.report.on_pytorch
        )


def _measure(subject: Subject, mode: str, sides: Sequence[bool]) -> Results:
    """A side that fails gives its error, so that the other rows are still had."""
    if mode != "first_call":
        subject.expected(mode == "training")  # It comes first, so that no side is charged for cuBLAS's workspace.
    results: Results = {}
    ready = []
    for with_convoy in sides:
        try:
            ready.append(_Side(subject, mode, with_convoy))
        except RuntimeError as error:
            results[mode, with_convoy] = _message(error)
    rounds = [[side.first_seconds for side in ready]]
    if mode != "first_call":
        rounds = [[side.seconds() for side in ready] for _ in range(subject.settings.repeats)]
    for side, times in zip(ready, zip(*rounds, strict=True), strict=True):
        results[mode, side.with_convoy] = side.measurement(times, subject.expected(mode == "training"))
    return results


def _message(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"


def jobs_of(name: str, modes: Sequence[str]) -> list[Job]:
    """A first call and a compilation each need cold caches, and so a process for each side.

    Eager steps often wait for the host, whose speed drifts, so there both sides take turns in one process.
    """
    apart = [mode for mode in ("first_call", "compiled") if mode in modes]
    in_turn = [mode for mode in ("eager", "training") if mode in modes]
    jobs = [Job(name, apart, [False]), Job(name, apart, [True]), Job(name, in_turn, [False, True])]
    return [job for job in jobs if job.modes]


def measure(job: Job, settings: Settings, lock_path: str) -> Results:
    """Only the process that holds the lock uses the device. The others import and make their models meanwhile.

    The lock is a file's, because the system releases that if its holder crashes.
    """
    try:
        subject = Subject(job.name, settings)
    except ImportError as error:
        return {(mode, side): _message(error) for mode in job.modes for side in job.sides}
    results: Results = {}
    tuning = torch.backends.cudnn.flags(enabled=True, benchmark=True)  # convoy obeys it too.
    with filelock.FileLock(lock_path), tuning:
        for mode in job.modes:
            try:
                with torch.set_grad_enabled(mode == "training"):
                    results |= _measure(subject, mode, job.sides)
            except RuntimeError as error:
                results |= {(mode, side): _message(error) for side in job.sides}
            gc.collect()
        torch.cuda.empty_cache()
    return results
