"""The whole-model benchmark, on the models that need no further package."""

import collections
import csv
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

from convoy_torch.benchmark import measure, models
from convoy_torch.benchmark.__main__ import compared
from convoy_torch.benchmark.yolov8 import YoloV8s


def test_yolov8s_has_the_layers_of_the_shape_table():
    with (Path(__file__).parents[2] / "bench/shapes/yolov8s_640.csv").open() as file:
        table = {
            tuple(int(row[key]) for key in ("c", "h", "k", "r", "stride_h")): int(row["count"])
            for row in csv.DictReader(file)
        }
    seen = collections.Counter()

    def count(layer, inputs):
        seen[(*inputs[0].shape[1:3], layer.out_channels, layer.kernel_size[0], layer.stride[0])] += 1

    with torch.device("meta"):
        model = YoloV8s()
        for layer in model.modules():
            if isinstance(layer, nn.Conv2d):
                layer.register_forward_pre_hook(count)
        assert model(torch.empty(1, 3, 640, 640)).shape == (1, 144, 8400)
    assert {shape: seen[shape] for shape in table} == table


def test_the_command(device):
    options = f"--models yolov8s --modes first_call training --small --repeats 1 --dtype float32 --device {device}"
    printed = subprocess.check_output([sys.executable, "-m", "convoy_torch.benchmark", *options.split()], text=True)
    rows = list(csv.DictReader(printed.splitlines()))
    assert [(row["mode"], row["on_convoy"], row["on_pytorch"]) for row in rows] == [
        ("first_call", "63", "0"),
        ("training", "126", "0"),
    ]
    assert all(float(row["stock_ms"]) > 0 and float(row["convoy_ms"]) > 0 for row in rows)


def test_only_convoys_side_runs_on_convoy(device, monkeypatch, tmp_path):
    shape = (1, 4, 6, 6)
    monkeypatch.setitem(models.MODELS, "layer", models.Model(lambda: nn.Conv2d(4, 4, 3), shape, shape))
    settings = measure.Settings(device, "float32", "channels_last", False, True, 1)
    results = {}
    for job in measure.jobs_of("layer", ["eager", "compiled"]):
        results |= measure.measure(job, settings, str(tmp_path / "turn"))
    for mode in ("eager", "compiled"):
        stock, ours = results[mode, False], results[mode, True]
        assert (stock.on_convoy, ours.on_convoy) == (0, 1)
        assert "problem" not in compared(stock, ours)


@pytest.mark.parametrize(
    ("ours", "problem"),
    [
        (measure.Measurement(1, None, 0.04, 1, 0), "error"),
        (measure.Measurement(1, None, torch.nan, 1, 0), "error"),
        (measure.Measurement(1, None, 0.01, 0, 1), "no convolution"),
        ("OutOfMemoryError", "convoy: OutOfMemoryError"),
    ],
)
def test_a_row_that_cannot_be_trusted_says_so(ours, problem):
    assert problem in compared(measure.Measurement(1, None, 0.01, 0, 0), ours)["problem"]
