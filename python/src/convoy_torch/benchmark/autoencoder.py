"""Encodes and decodes a photograph with trained weights, and prints how far each result is from stock FP32's.

The picture that it writes has the photograph, then stock FP32's result, then one for each printed line.
"""

import argparse
from pathlib import Path
from typing import Any

import torch
from diffusers.models.auto_model import AutoModel
from PIL import Image, ImageOps
from torch import Tensor, nn
from torchvision.transforms.functional import to_pil_image, to_tensor

import convoy_torch
from convoy_torch.compiler import backend


class RoundTrip(nn.Module):
    """Maps a picture to itself, with values from 0 to 1. A variational autoencoder uses its latents' mean."""

    def __init__(self, name: str) -> None:
        super().__init__()
        load: Any = AutoModel.from_pretrained
        self.autoencoder = load(name)

    def forward(self, picture: Tensor) -> Tensor:
        decoded: Tensor = self.autoencoder(2 * picture - 1, return_dict=False)[0]
        return (decoded.float() + 1) / 2


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m convoy_torch.benchmark.autoencoder", description=__doc__)
    parser.add_argument("photograph", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--model", default="stabilityai/sd-vae-ft-mse", help="a diffusers autoencoder's name or folder")
    parser.add_argument("--size", type=int, default=512, help="the side of the square that the photograph is cut to")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--dtype", choices=["bfloat16", "float16", "float32"], default="bfloat16")
    arguments = parser.parse_args()
    if arguments.size < 8 or arguments.size % 8 != 0:
        parser.error("--size must be a positive multiple of 8")
    if not arguments.photograph.is_file():
        parser.error(f"{arguments.photograph} is not a file")

    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False
    square = ImageOps.fit(Image.open(arguments.photograph).convert("RGB"), (arguments.size, arguments.size))
    photograph = to_tensor(square)[None].to(arguments.device)
    model = RoundTrip(arguments.model).to(arguments.device).eval()
    expected = model(photograph)
    dtype = getattr(torch, arguments.dtype)
    model.to(dtype)

    pictures = [photograph, expected]
    for side in ("stock", "convoy", "convoy, compiled"):
        if side.endswith("compiled"):
            model.compile(backend=backend)
        with convoy_torch.enabled(side != "stock"), convoy_torch.report() as report:
            pictures.append(model(photograph.to(dtype)))
        error = (pictures[-1] - expected).norm() / expected.norm()
        print(f"{side:17} error {error:.2e}, with {report.on_convoy} convolutions on convoy", flush=True)
    to_pil_image(torch.cat(pictures, 3)[0].clamp(0, 1).cpu()).save(arguments.output)


if __name__ == "__main__":
    main()
