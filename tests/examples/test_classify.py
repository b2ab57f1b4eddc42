"""convoy_classify, which CONVOY_CLASSIFY names, as a user runs it. The networks have seeded weights."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import skimage
import torch
from PIL import ExifTags, Image, ImageOps
from safetensors.torch import load_file, save_file
from torchvision.models.resnet import BasicBlock, Bottleneck, ResNet

from compare_with_pytorch import convoy_logits, input_of

PROGRAM = os.environ.get("CONVOY_CLASSIFY", "build/test/examples/networks/convoy_classify")
SAMPLES = Path(skimage.__file__).parent / "data"
CAT = SAMPLES / "chelsea.png"


def seeded_resnet(block: type[torch.nn.Module], depths: list[int]) -> torch.nn.Module:
    torch.manual_seed(0)
    model: torch.nn.Module = ResNet(block, depths, num_classes=7).eval()
    for name, values in model.state_dict().items():
        if values.dim() == 1:  # Batch norm starts as the identity, which would hide a wrong folding.
            values.uniform_(*((0.5, 1.5) if name.endswith(("weight", "var")) else (-0.3, 0.3)))
    return model


@pytest.fixture(scope="module")
def weights(tmp_path_factory: pytest.TempPathFactory) -> Path:
    path = tmp_path_factory.mktemp("model") / "model.safetensors"
    save_file(seeded_resnet(BasicBlock, [1, 1, 1, 1]).state_dict(), path)
    return path


def refusal(*arguments: str | Path) -> str:
    result = subprocess.run([PROGRAM, "--device=cpu", *arguments], capture_output=True, text=True, check=False)
    assert (result.returncode, result.stdout) == (1, "")
    return result.stderr


@pytest.mark.parametrize(
    ("block", "depths", "stored", "precision", "tolerance"),
    [
        (BasicBlock, [2, 1, 1, 1], torch.float32, "fp32", 1e-5),
        (Bottleneck, [1, 2, 1, 1], torch.bfloat16, "fp32", 1e-5),
        (BasicBlock, [1, 1, 1, 1], torch.float16, "fp16", 2e-3),
        (BasicBlock, [1, 1, 1, 1], torch.float32, "fp16-accumulate", 1e-2),
        (BasicBlock, [1, 1, 1, 1], torch.float32, "int8", 5e-2),
    ],
)
def test_logits_agree_with_pytorch(
    block: type[torch.nn.Module],
    depths: list[int],
    stored: torch.dtype,
    precision: str,
    tolerance: float,
    tmp_path: Path,
) -> None:
    model = seeded_resnet(block, depths).to(stored)
    save_file(model.state_dict(), tmp_path / "model")
    Image.open(CAT).resize((50, 90)).save(tmp_path / "small.ppm")
    photographs = [CAT, tmp_path / "small.ppm"] if precision == "fp32" else [CAT]
    with torch.no_grad():
        expected = model.float()(torch.stack([input_of(path) for path in photographs]))
    logits = convoy_logits([PROGRAM, str(tmp_path / "model"), *map(str, photographs), f"--precision={precision}"])
    assert logits.shape == expected.shape
    assert (logits - expected).norm() <= tolerance * expected.norm()


def test_prints_the_top_five_with_labels_however_they_were_saved(weights: Path, tmp_path: Path) -> None:
    names = [f"class {index}" for index in range(7)]
    best = convoy_logits([PROGRAM, str(weights), str(CAT)])[0].topk(5).indices
    for text in ("\ufeff" + " \r\n\r\n".join(names), json.dumps({"id2label": dict(enumerate(names))})):
        (tmp_path / "labels").write_bytes(text.encode())
        printed = subprocess.check_output([PROGRAM, weights, CAT, "--labels", tmp_path / "labels"], text=True)
        assert [line.split("  ")[-1] for line in printed.splitlines()[1:]] == [names[index] for index in best]
    (tmp_path / "labels").write_text("\n".join(["background", *names]))
    assert "it has 8 labels, not 7" in refusal(weights, CAT, "--labels", tmp_path / "labels")


def test_a_bad_model_file_is_explained(weights: Path, tmp_path: Path) -> None:
    whole = weights.read_bytes()
    path = tmp_path / "model"
    assert f"{path}: cannot read it" in refusal(path, CAT)
    for content, words in [
        (b"", "empty"),
        *((whole[:length], "cut short") for length in (5, 100, len(whole) // 2, len(whole) - 1)),
        (whole + b"\n", "longer than its header says"),
        (whole[:9] + b"?" + whole[10:], "JSON is damaged"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (CAT.read_bytes(), "not a safetensors file"),
    ]:
        path.write_bytes(content)
        assert words in refusal(path, CAT)


def test_weights_of_another_network_are_refused(weights: Path, tmp_path: Path) -> None:
    good = load_file(weights)
    for tensors, words in [
        ({name: values for name, values in good.items() if name != "fc.bias"}, "fc.bias is missing"),
        (good | {"layer1.0.se.weight": torch.ones(1)}, "layer1.0.se.weight has no place"),
        (good | {"bn1.bias": torch.ones(3)}, "bn1.bias has another shape"),
        (good | {"bn1.bias": torch.full([64], torch.nan)}, "NaN"),
        (good | {"bn1.bias": torch.ones(64).double()}, "is F64"),
        (good | {"fc.weight": torch.ones(7, 5)}, "fc: "),
    ]:
        save_file(tensors, tmp_path / "model")
        assert words in refusal(tmp_path / "model", CAT)


@pytest.mark.parametrize("suffix", ["png", "jpg", "ppm"])
def test_a_photograph_that_is_cut_short_is_refused(suffix: str, weights: Path, tmp_path: Path) -> None:
    path = tmp_path / f"cat.{suffix}"
    Image.open(CAT).save(path)
    assert convoy_logits([PROGRAM, str(weights), str(path)]).shape == (1, 7)
    path.write_bytes(path.read_bytes()[:-300])
    assert "cut short" in refusal(weights, path)


@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_jpeg_is_turned_upright(orientation: int, weights: Path, tmp_path: Path) -> None:
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.open(CAT).save(tmp_path / "turned.jpg", exif=exif, subsampling=0)
    ImageOps.exif_transpose(Image.open(tmp_path / "turned.jpg")).save(tmp_path / "upright.png")
    turned, upright = convoy_logits(
        [PROGRAM, str(weights), str(tmp_path / "turned.jpg"), str(tmp_path / "upright.png")]
    )
    assert (turned - upright).norm() <= 1e-4 * upright.norm()
