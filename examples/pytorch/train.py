"""Trains torchvision's models on one random batch, stock and swapped, and prints the losses and the step times."""

import argparse
import copy
import statistics
import time

import torch
import torchvision
from torch import Tensor, nn

import convoy_torch

TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}


def train(
    model: nn.Module, images: Tensor, labels: Tensor, dtype: torch.dtype, steps: int
) -> tuple[list[float], float]:
    """Returns each step's loss, and the median seconds of the later steps. The first ones tune."""
    torch.manual_seed(0)  # For the same dropout.
    device = images.device.type
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    scaler = torch.GradScaler(device, init_scale=256, enabled=dtype == torch.float16)
    losses, seconds = [], []
    for _ in range(steps):
        start = time.perf_counter()
        optimizer.zero_grad()
        with torch.autocast(device, dtype, enabled=dtype != torch.float32):
            loss = nn.functional.cross_entropy(model(images), labels)
        torch.autograd.backward(scaler.scale(loss))
        scaler.step(optimizer)
        scaler.update()
        losses.append(loss.item())  # Waits for the step.
        seconds.append(time.perf_counter() - start)
    return losses, statistics.median(seconds[steps // 4 :])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["resnet50", "mobilenet_v2"])
    parser.add_argument("--dtype", choices=TYPES, default="bf16", help="16-bit types run under autocast")
    parser.add_argument("--layout", choices=["nhwc", "nchw"], default="nhwc")
    parser.add_argument("--batch", type=int, default=128)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--no-tuning", action="store_true", help="saves the time in which both sides try their kernels")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    arguments = parser.parse_args()
    if min(arguments.batch, arguments.size, arguments.steps) < 1:
        parser.error("--batch, --size and --steps must be at least 1")

    torch.backends.cudnn.benchmark = not arguments.no_tuning  # convoy obeys it too.
    torch.manual_seed(0)
    layout = torch.channels_last if arguments.layout == "nhwc" else torch.contiguous_format
    with torch.device(arguments.device):
        images = torch.randn(arguments.batch, 3, arguments.size, arguments.size).contiguous(memory_format=layout)
        labels = torch.randint(1000, (arguments.batch,))
        models = {name: torchvision.models.get_model(name).to(memory_format=layout) for name in arguments.models}
    for name, stock in models.items():
        for side, model in (("stock", stock), ("convoy", convoy_torch.swap(copy.deepcopy(stock)))):
            losses, seconds = train(model, images, labels, TYPES[arguments.dtype], arguments.steps)
            print(f"{name:14} {side:7} loss {losses[0]:.3f} to {losses[-1]:.3f}, {seconds * 1e3:.1f} ms a step")


if __name__ == "__main__":
    main()
