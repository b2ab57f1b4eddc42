"""convoy's convolutions in PyTorch. `enable()` puts every convolution on them, and `report()` says what ran where."""

from convoy_torch.formula import channel_statistics
from convoy_torch.functional import (
    Conv2d,
    Epilogue,
    Prologue,
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
)
from convoy_torch.reporting import Report, report
from convoy_torch.serving import disable, enable, enabled, swap

__all__ = [
    "Conv2d",
    "Epilogue",
    "Prologue",
    "Report",
    "channel_statistics",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "disable",
    "enable",
    "enabled",
    "report",
    "swap",
]
