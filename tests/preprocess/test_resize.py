"""Resizing and NV12 against OpenCV and Pillow on photographs. With CONVOY_REQUIRE_GPU, the GPU must give the same."""

import functools
import os
import struct
import subprocess
from typing import Any

import cv2
import numpy as np
import skimage.data
from PIL import Image
from PIL.Image import Resampling

PROGRAM = os.environ.get("CONVOY_RESIZE_PIPE", "build/test/tests/preprocess/convoy_resize_pipe")
NEAREST, OPENCV_BILINEAR, PILLOW_BILINEAR, PILLOW_BICUBIC = 1, 2, 3, 4
LEVELS = {OPENCV_BILINEAR: 1, PILLOW_BILINEAR: 1, PILLOW_BICUBIC: 2}
NV12_LEVELS = 2
BT601, BT601_FULL, BT709, BT709_FULL = 1, 2, 3, 4
LETTERBOX = -1

Pixels = np.ndarray[Any, Any]
Size = tuple[int, int]


@functools.cache
def cases() -> list[tuple[Pixels, Size]]:
    """Photographs, and the heights and widths to give them."""
    astronaut, coffee, cat = skimage.data.astronaut(), skimage.data.coffee(), skimage.data.chelsea()
    hubble, retina = skimage.data.hubble_deep_field(), skimage.data.retina()
    return [
        (hubble[:534, :800], (224, 224)),
        (hubble[:800, :534], (224, 224)),
        (retina[300:1020, :720], (224, 224)),
        (retina[:1400, :1400], (70, 70)),
        (astronaut[:500, :500], (25, 25)),
        (astronaut, (299, 299)),
        (astronaut, (256, 256)),
        (astronaut, (701, 777)),
        (astronaut[300:400, 100:160], (640, 385)),
        (astronaut, (1, 3)),
        (coffee, (400, 600)),
        (coffee, (533, 201)),
        (cat[:, :450], (100, 150)),
    ]


@functools.cache
def pipes() -> list[subprocess.Popen[bytes]]:
    devices = ["cpu", "gpu"] if "CONVOY_REQUIRE_GPU" in os.environ else ["cpu"]
    return [subprocess.Popen([PROGRAM, device], stdin=subprocess.PIPE, stdout=subprocess.PIPE) for device in devices]


def by_convoy(
    pixels: Pixels,
    size: Size,
    method: int,
    *,
    nv12: int = 0,
    shorter_side: int = 0,
    window: tuple[int, ...] = (0, 0, 0, 0),
    mirror: bool = False,
) -> Pixels:
    height = pixels.shape[0] * 2 // 3 if nv12 else pixels.shape[0]
    request = struct.pack("12i", height, pixels.shape[1], *size, method, mirror, nv12, shorter_side, *window)
    answers = []
    for pipe in pipes():
        assert pipe.stdin and pipe.stdout
        pipe.stdin.write(request + pixels.tobytes())
        pipe.stdin.flush()
        answers.append(pipe.stdout.read(size[0] * size[1] * 3))
    assert len(set(answers)) == 1, "the GPU and the CPU differ"
    return np.frombuffer(answers[0], np.uint8).reshape(*size, 3)


def by_library(rgb: Pixels, size: Size, method: int) -> Pixels:
    if method == OPENCV_BILINEAR:
        return cv2.resize(rgb, size[::-1], interpolation=cv2.INTER_LINEAR)
    filters = {NEAREST: Resampling.NEAREST, PILLOW_BILINEAR: Resampling.BILINEAR, PILLOW_BICUBIC: Resampling.BICUBIC}
    return np.asarray(Image.fromarray(rgb).resize(size[::-1], filters[method]))


def distance(a: Pixels, b: Pixels) -> float:
    assert a.shape == b.shape
    return float(np.abs(a.astype(float) - b).max())


def as_nv12(rgb: Pixels) -> Pixels:
    height, width, _ = rgb.shape
    planar = cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420)
    return np.vstack([planar[:height], planar[height:].reshape(2, -1).T.reshape(-1, width)])


def test_filters_match_the_libraries_that_they_are_named_after() -> None:
    for rgb, size in cases():
        for method, levels in LEVELS.items():
            assert distance(by_convoy(rgb, size, method), by_library(rgb, size, method)) <= levels, (size, method)


def test_nearest_is_pillows() -> None:
    # With even targets from odd extents, no centre falls on the edge between two pixels, where Pillow's rounding errors
    # would decide.
    rgb = skimage.data.chelsea()[:299]
    for size in [(224, 224), (640, 1000), (14, 22)]:
        assert distance(by_convoy(rgb, size, NEAREST), by_library(rgb, size, NEAREST)) == 0


def test_a_window_is_resized_as_its_copy_would_be() -> None:
    rgb = skimage.data.astronaut()
    for top, left, height, width in [(30, 171, 200, 133), (511, 511, 1, 1), (100, 0, 1, 512)]:
        for method, levels in LEVELS.items():
            actual = by_convoy(rgb, (224, 225), method, window=(top, left, height, width), mirror=True)
            expected = by_library(rgb[top : top + height, left : left + width], (224, 225), method)
            assert distance(actual, expected[:, ::-1]) <= levels


def test_nv12_matches_a_conversion_by_opencv_and_then_the_filter() -> None:
    for rgb, size in cases():
        nv12 = as_nv12(rgb)
        converted = cv2.cvtColor(nv12, cv2.COLOR_YUV2RGB_NV12)
        for method in LEVELS:
            actual = by_convoy(nv12, size, method, nv12=BT601)
            assert distance(actual, by_library(converted, size, method)) <= NV12_LEVELS, (size, method)


def test_nv12_in_each_matrix_and_range() -> None:
    """OpenCV converts only BT.601, so BT.709 is the inverse of that standard's equations."""
    nv12 = as_nv12(skimage.data.astronaut())
    chroma = nv12[512:].reshape(256, 256, 2).repeat(2, axis=0).repeat(2, axis=1)
    yuv = np.dstack([nv12[:512], chroma])
    centred = yuv - np.array([0.0, 128, 128])
    limited = (np.maximum(centred, [16, -128, -128]) - [16, 0, 0]) / [219, 224, 224] * 255
    red, green, blue = 0.2126, 0.7152, 0.0722
    luma = np.array([red, green, blue])
    from_rgb = np.array([luma, ([0, 0, 1] - luma) / (2 - 2 * blue), ([1, 0, 0] - luma) / (2 - 2 * red)])
    for colours, expected in [
        (BT601, cv2.cvtColor(nv12, cv2.COLOR_YUV2RGB_NV12)),
        (BT601_FULL, cv2.cvtColor(yuv[..., [0, 2, 1]], cv2.COLOR_YCrCb2RGB)),
        (BT709, limited @ np.linalg.inv(from_rgb).T),
        (BT709_FULL, centred @ np.linalg.inv(from_rgb).T),
    ]:
        assert distance(by_convoy(nv12, (512, 512), 0, nv12=colours), expected.clip(0, 255)) <= 1, colours


def test_a_letterbox_is_opencvs_resize_inside_a_grey_border() -> None:
    rgb = skimage.data.coffee()
    inner = by_library(rgb, (427, 640), OPENCV_BILINEAR)
    expected = cv2.copyMakeBorder(inner, 106, 107, 0, 0, cv2.BORDER_CONSTANT, value=(114, 114, 114))
    assert distance(by_convoy(rgb, (640, 640), OPENCV_BILINEAR, shorter_side=LETTERBOX), expected) <= 1


def test_a_centre_crop_is_cut_from_the_resized_photograph() -> None:
    rgb = skimage.data.chelsea()
    expected = by_library(rgb, (256, 384), PILLOW_BILINEAR)[16:240, 80:304]
    assert distance(by_convoy(rgb, (224, 224), PILLOW_BILINEAR, shorter_side=256), expected) <= 1
