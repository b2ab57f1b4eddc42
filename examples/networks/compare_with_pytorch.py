"""Holds convoy_classify's logits against PyTorch's on scikit-image's photographs, in each precision."""

import argparse
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import skimage
import torch
import torchvision
from PIL import Image
from safetensors.torch import load_file
from torchvision.transforms.v2 import functional

PHOTOGRAPHS = [
    *("astronaut.png", "brick.png", "camera.png", "chelsea.png", "clock_motion.png", "coffee.png", "coins.png"),
    *("grass.png", "hubble_deep_field.jpg", "moon.png", "motorcycle_left.png", "rocket.jpg"),
]
CALIBRATION = ["gravel.png", "ihc.png", "motorcycle_right.png", "page.png", "retina.jpg"]
PRECISIONS = ["fp32", "fp16", "fp16-accumulate", "int8"]
FP32_TOLERANCE = 1e-4


def as_ppm(name: str, folder: Path) -> Path:
    """JPEG decoders differ in the last bit, so both sides read a lossless copy."""
    copy = folder / f"{name}.ppm"
    Image.open(Path(skimage.__file__).parent / "data" / name).convert("RGB").save(copy)
    return copy


def input_of(path: Path) -> torch.Tensor:
    picture = functional.pil_to_tensor(Image.open(path)).double() / 255
    picture = functional.resize(picture, [235], functional.InterpolationMode.BICUBIC, antialias=True)
    picture = functional.center_crop(picture, [224, 224])
    normalised: torch.Tensor = functional.normalize(picture, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    return normalised.float()


def pytorch_logits(architecture: str, weights: Path, photographs: list[Path]) -> torch.Tensor:
    model: torch.nn.Module = torchvision.models.get_model(architecture).eval()
    model.load_state_dict(load_file(weights))
    with torch.no_grad():
        logits: torch.Tensor = model(torch.stack([input_of(path) for path in photographs]))
    return logits


def convoy_logits(command: list[str]) -> torch.Tensor:
    result = subprocess.run([*command, "--print=logits"], stdout=subprocess.PIPE, text=True, check=True)
    return torch.tensor([[float(word) for word in line.split()] for line in result.stdout.splitlines()])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the path of convoy_classify")
    parser.add_argument("architecture", help="torchvision's name for it, such as resnet18")
    parser.add_argument("weights", type=Path)
    parser.add_argument("--devices", nargs="+", choices=["gpu", "cpu"], default=["gpu"])
    parser.add_argument("--precisions", nargs="+", choices=PRECISIONS, default=PRECISIONS)
    arguments = parser.parse_args()

    runs = [(device, precision) for device in arguments.devices for precision in arguments.precisions]
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        photographs = [as_ppm(name, Path(folder)) for name in PHOTOGRAPHS]
        command = [arguments.program, str(arguments.weights), *map(str, photographs)]
        command += [f"--calibrate={as_ppm(name, Path(folder))}" for name in CALIBRATION]
        pending = [pool.submit(convoy_logits, [*command, f"--device={d}", f"--precision={p}"]) for d, p in runs]
        expected = pytorch_logits(arguments.architecture, arguments.weights, photographs)
        results = [future.result() for future in pending]

    agrees = True
    for (device, precision), logits in zip(runs, results, strict=True):
        errors = (logits - expected).norm(dim=1) / expected.norm(dim=1)
        same = int((logits.argmax(dim=1) == expected.argmax(dim=1)).sum())
        print(
            f"{device} {precision}: error {errors.mean():.1e}, at most {errors.max():.1e}; top-1 {same}/{len(errors)}"
        )
        agrees = agrees and (precision != "fp32" or bool(errors.max() <= FP32_TOLERANCE))
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
