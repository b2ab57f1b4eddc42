"""The pictures that convoy_demo, which CONVOY_DEMO names, reads and refuses."""

import os
import subprocess
from pathlib import Path

import pytest
import skimage.data
from PIL import ExifTags, Image, ImageOps

PROGRAM = Path(os.environ.get("CONVOY_DEMO", "build/test/examples/convoy_demo")).resolve()
FACE = Image.fromarray(skimage.data.astronaut()[100:140, 190:250])


def feature_maps(folder: Path, *photograph: str) -> Image.Image:
    printed = subprocess.check_output([PROGRAM, *photograph], cwd=folder, text=True)
    return Image.open(printed.split(" are in ")[-1].strip())


def test_its_own_photograph_gives_maps(tmp_path: Path) -> None:
    maps = feature_maps(tmp_path)
    assert maps.size == (8 * 192, 4 * 192)
    assert maps.convert("L").getextrema() == (0, 255)


def test_a_jpeg_is_turned_upright(tmp_path: Path) -> None:
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    FACE.save(tmp_path / "turned.jpg", exif=exif, subsampling=0)
    ImageOps.exif_transpose(Image.open(tmp_path / "turned.jpg")).save(tmp_path / "upright.ppm")
    assert feature_maps(tmp_path, "turned.jpg").tobytes() == feature_maps(tmp_path, "upright.ppm").tobytes()


@pytest.mark.parametrize("end", [b"255#note\n", b"255\n# note\n", b"255 \n", b"255\n\n", b"255\r\n"])
def test_a_ppm_header_that_would_shift_the_colours_is_refused(end: bytes, tmp_path: Path) -> None:
    (tmp_path / "face.ppm").write_bytes(b"P6\n60 40\n" + end + FACE.tobytes())
    result = subprocess.run([PROGRAM, "face.ppm"], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 1
    assert "face.ppm: its pixels do not start" in result.stderr
