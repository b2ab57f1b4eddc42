"""The tests of convoy_torch, which must be installed first: see docs/pytorch.md."""

import os

import pytest
import torch

import convoy_torch
from convoy_torch import operators

HAS_GPU = torch.cuda.is_available() or "CONVOY_REQUIRE_GPU" in os.environ


@pytest.fixture
def gpu():
    if not HAS_GPU:
        pytest.skip("no GPU")
    return "cuda"


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return request.getfixturevalue("gpu") if request.param == "cuda" else "cpu"


@pytest.fixture(autouse=True)
def exact_seeded_and_disabled():
    torch.manual_seed(0)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False), convoy_torch.enabled(False):
        yield


@pytest.fixture
def lacking(monkeypatch):
    """A set of fusions that the library then claims not to have, as on a device that has no kernels for them."""
    fusions = set()
    ask = operators._ask_library
    monkeypatch.setattr(
        operators, "_ask_library", lambda *question: "it is lacking" if question[2] in fusions else ask(*question)
    )
    return fusions
