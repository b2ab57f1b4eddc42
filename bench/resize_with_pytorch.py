"""Times torch.compile's equivalent of each row of shapes/resize.csv into FP16 NCHW, to set beside convoy_bench's.

As there, the work is replayed from a CUDA graph over several sets of images. PyTorch cannot resize windows of different
sizes in one call, so the random crops are one gather from a padded batch, with the taps worked out in the same graph.
"""

import argparse
import csv
import functools
import math
import random
from collections.abc import Callable
from pathlib import Path

import torch
from torch.nn import functional

SETS = 3


def normalised(rgb: torch.Tensor) -> torch.Tensor:
    channel = torch.arange(3, device=rgb.device).view(1, 3, 1, 1)
    return ((rgb - (120 - 5 * channel)) / (57 + channel)).half().contiguous()


def letterbox(frames: torch.Tensor, *, is_nv12: bool, antialias: bool, size: int) -> torch.Tensor:
    if is_nv12:
        count, rows, width = frames.shape
        height = rows * 2 // 3
        y = 1.164 * (frames[:, :height].float() - 16).clamp(min=0)
        chroma = frames[:, height:].view(count, height // 2, 1, width // 2, 1, 2).expand(-1, -1, 2, -1, 2, -1)
        u, v = (chroma.reshape(count, height, width, 2).float() - 128).unbind(-1)
        rgb = torch.stack([y + 1.793 * v, y - 0.213 * u - 0.533 * v, y + 2.112 * u], 1).clamp(0, 255)
    else:
        rgb = frames.permute(0, 3, 1, 2).flip(1).float()
    inner = [round(extent * size / max(rgb.shape[2:])) for extent in rgb.shape[2:]]
    top, left = ((size - extent) // 2 for extent in inner)
    resized = functional.interpolate(rgb, inner, mode="bilinear", antialias=antialias)
    return normalised(functional.pad(resized, [left, size - inner[1] - left, top, size - inner[0] - top], value=114))


def crops(images: torch.Tensor, windows: torch.Tensor, *, antialias: bool, size: int, reach: int) -> torch.Tensor:
    """A window is its top, left, height, width and mirror. A filter spans `reach` pixels each way at most."""

    def taps(first: torch.Tensor, extent: torch.Tensor, index: torch.Tensor) -> list[tuple[torch.Tensor, torch.Tensor]]:
        centre = (index + 0.5) * extent / size - 0.5
        width = (extent / size).clamp(min=1) if antialias else 1
        pixels = [centre.floor() + step for step in range(1 - reach, reach + 1)]
        weights = [(1 - (at - centre).abs() / width).clamp(min=0) * ((at >= 0) & (at < extent)) for at in pixels]
        inside = [(first + torch.minimum(at.clamp(min=0), extent - 1)).long() for at in pixels]
        return [(at, weight / sum(weights)) for at, weight in zip(inside, weights, strict=True)]

    top, left, height, width, mirror = windows.view(-1, 5, 1, 1, 1).unbind(1)
    index = torch.arange(size, device=images.device)
    n = torch.arange(len(images), device=images.device).view(-1, 1, 1, 1)
    c = 2 - torch.arange(3, device=images.device).view(1, 3, 1, 1)
    rows = taps(top, height, index.view(-1, 1))
    columns = taps(left, width, torch.where(mirror > 0, size - 1 - index, index))
    terms = [images[n, y, x, c] * (down * across) for y, down in rows for x, across in columns]
    return normalised(functools.reduce(torch.add, terms))


def draw_window(row: dict[str, str]) -> list[int]:
    height, width = (random.randint(int(row[f"min_{axis}"]), int(row[f"max_{axis}"])) for axis in "hw")
    while True:
        side, stretch = math.sqrt(random.uniform(0.08, 1) * height * width), (4 / 3) ** random.uniform(-0.5, 0.5)
        h, w = math.ceil(side / stretch), math.ceil(side * stretch)
        if h <= height and w <= width:
            return [random.randint(0, height - h), random.randint(0, width - w), h, w, random.randint(0, 1)]


def microseconds(row: dict[str, str]) -> float:
    count, height, width, size = (int(row[column]) for column in ("n", "max_h", "max_w", "crop_h"))
    is_nv12, antialias = row["source"] == "nv12", row["filter"] == "pillow_bilinear"
    shape = (count, height * 3 // 2, width) if is_nv12 else (count, height, width, 3)
    sets = [torch.randint(256, shape, dtype=torch.uint8, device="cuda") for _ in range(SETS)]
    work: Callable[[torch.Tensor], torch.Tensor]
    if row["fit"] == "letterbox":
        work = functools.partial(letterbox, is_nv12=is_nv12, antialias=antialias, size=size)
    else:
        windows = torch.tensor([draw_window(row) for _ in range(count)], dtype=torch.float32, device="cuda")
        reach = math.ceil(max(height, width) / size) if antialias else 1
        work = functools.partial(crops, windows=windows, antialias=antialias, size=size, reach=reach)
    compiled = torch.compile(work, dynamic=False, fullgraph=True)
    compiled(sets[0])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = [compiled(images) for images in sets]
    times = []
    for _ in range(9):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(1000 * float(start.elapsed_time(end)) / len(outputs))
    return sorted(times)[len(times) // 2]


def main() -> None:
    with (Path(__file__).parent / "shapes" / "resize.csv").open() as table:
        rows = {row["name"]: row for row in csv.DictReader(table) if row["filter"].endswith("bilinear")}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=rows, help="the one row to time")
    only = parser.parse_args().only
    random.seed(1)
    for name in [only] if only else rows:
        print(f"{name:30} {microseconds(rows[name]):8.1f} us", flush=True)


if __name__ == "__main__":
    main()
