"""Prints the error that FP8 and INT8 operands add to the layers of a trained decoder, as docs/fp8.md gives it."""

import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from diffusers.models.auto_model import AutoModel
from torch import Tensor, nn

PHOTOGRAPH = Path(__file__).resolve().parent.parent / "examples/demo/astronaut.rgb"
SIDE = 384

# Each format's largest value, and its rounding.
FORMATS: dict[str, tuple[float, Callable[[Tensor], Tensor]]] = {
    "E4M3": (448, lambda x: x.to(torch.float8_e4m3fn).float()),
    "E5M2": (57344, lambda x: x.to(torch.float8_e5m2).float()),
    "INT8": (127, torch.round),
}


def quantized(values: Tensor, name: str, axes: tuple[int, ...]) -> Tensor:
    largest, rounding = FORMATS[name]
    scale = values.abs().amax(axes, keepdim=True) / largest
    return rounding(values / scale) * scale


def main() -> None:
    errors: dict[str, list[float]] = {name: [] for name in FORMATS}

    def measure(layer: nn.Conv2d, inputs: tuple[Tensor], y: Tensor) -> None:
        for name, found in errors.items():
            x = quantized(inputs[0], name, (0, 1, 2, 3))
            w = quantized(layer.weight, "INT8" if name == "INT8" else "E4M3", (1, 2, 3))
            found.append(float((torch.conv2d(x, w, layer.bias, padding=1) - y).norm() / y.norm()))

    torch.set_grad_enabled(False)
    load: Any = AutoModel.from_pretrained
    autoencoder = load("stabilityai/sd-vae-ft-mse")
    for layer in autoencoder.decoder.modules():
        if isinstance(layer, nn.Conv2d) and layer.kernel_size == (3, 3):
            layer.register_forward_hook(measure)
    pixels = torch.frombuffer(bytearray(PHOTOGRAPH.read_bytes()), dtype=torch.uint8)
    autoencoder(pixels.view(1, SIDE, SIDE, 3).permute(0, 3, 1, 2) / 127.5 - 1)

    print(f"| x, over {len(errors['INT8'])} layers of 3x3 | Least | Median | Most |\n|---|--:|--:|--:|")
    for name, found in errors.items():
        print(f"| {name} | {min(found):.1%} | {statistics.median(found):.1%} | {max(found):.1%} |")


if __name__ == "__main__":
    main()
