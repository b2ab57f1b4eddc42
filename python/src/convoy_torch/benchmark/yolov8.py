"""YOLOv8s up to its three raw heads, with random weights. Decoding the boxes has no convolution, and is left out."""

import torch
from torch import Tensor, nn
from torch.nn import functional


def _unit(c: int, k: int, taps: int = 1, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(c, k, taps, stride, taps // 2, bias=False), nn.BatchNorm2d(k, eps=1e-3), nn.SiLU())


class _C2f(nn.Module):
    """Splits the channels in two, runs bottlenecks on one half, and joins both halves with each bottleneck's result."""

    def __init__(self, c: int, k: int, depth: int, has_shortcuts: bool) -> None:
        super().__init__()
        half = k // 2
        self.split = _unit(c, k)
        self.bottlenecks = nn.ModuleList(
            nn.Sequential(_unit(half, half, 3), _unit(half, half, 3)) for _ in range(depth)
        )
        self.join = _unit((2 + depth) * half, k)
        self.has_shortcuts = has_shortcuts

    def forward(self, x: Tensor) -> Tensor:
        pieces = list(self.split(x).chunk(2, 1))
        for bottleneck in self.bottlenecks:
            y = bottleneck(pieces[-1])
            pieces.append(pieces[-1] + y if self.has_shortcuts else y)
        joined: Tensor = self.join(torch.cat(pieces, 1))
        return joined


class _PyramidPooling(nn.Module):
    def __init__(self, c: int) -> None:
        super().__init__()
        self.narrow, self.join = _unit(c, c // 2), _unit(2 * c, c)

    def forward(self, x: Tensor) -> Tensor:
        pieces = [self.narrow(x)]
        for _ in range(3):
            pieces.append(functional.max_pool2d(pieces[-1], 5, 1, 2))
        joined: Tensor = self.join(torch.cat(pieces, 1))
        return joined


class _Head(nn.Module):
    """For each pixel, 16 bins for each side of a box, and 80 classes."""

    def __init__(self, c: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            nn.Sequential(_unit(c, width, 3), _unit(width, width, 3), nn.Conv2d(width, k, 1))
            for width, k in ((64, 64), (128, 80))
        )

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([branch(x) for branch in self.branches], 1)


class YoloV8s(nn.Module):
    def __init__(self) -> None:
        super().__init__()

        def stage(c: int, depth: int) -> nn.Module:
            return nn.Sequential(_unit(c, 2 * c, 3, 2), _C2f(2 * c, 2 * c, depth, True))

        self.to_stride_8 = nn.Sequential(_unit(3, 32, 3, 2), stage(32, 1), stage(64, 2))
        self.to_stride_16 = stage(128, 2)
        self.to_stride_32 = nn.Sequential(stage(256, 1), _PyramidPooling(512))
        self.up_to_16, self.up_to_8 = _C2f(768, 256, 1, False), _C2f(384, 128, 1, False)
        self.halve_8, self.down_to_16 = _unit(128, 128, 3, 2), _C2f(384, 256, 1, False)
        self.halve_16, self.down_to_32 = _unit(256, 256, 3, 2), _C2f(768, 512, 1, False)
        self.heads = nn.ModuleList(_Head(c) for c in (128, 256, 512))

    def forward(self, images: Tensor) -> Tensor:
        fine = self.to_stride_8(images)
        middle = self.to_stride_16(fine)
        coarse = self.to_stride_32(middle)
        middle = self.up_to_16(torch.cat([functional.interpolate(coarse, scale_factor=2), middle], 1))
        fine = self.up_to_8(torch.cat([functional.interpolate(middle, scale_factor=2), fine], 1))
        middle = self.down_to_16(torch.cat([self.halve_8(fine), middle], 1))
        coarse = self.down_to_32(torch.cat([self.halve_16(middle), coarse], 1))
        return torch.cat([head(x).flatten(2) for head, x in zip(self.heads, (fine, middle, coarse), strict=True)], 2)
