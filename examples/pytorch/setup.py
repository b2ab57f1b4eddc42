"""Builds against the PyTorch that is installed: pip install --no-build-isolation .

Outside convoy's repository, set CONVOY_PREFIX to where convoy is installed. The GPU's kernels are compiled for this
machine's GPU, or for those in TORCH_CUDA_ARCH_LIST, where Hopper is 9.0a. With neither, only the CPU's are.
"""

import os
from collections.abc import Callable
from pathlib import Path

import torch
from setuptools import setup
from torch.utils import cpp_extension

include = (
    Path(os.environ.get("CONVOY_PREFIX", Path(__file__).resolve().parent / "../..")).expanduser().resolve() / "include"
)
if not (include / "convoy/convoy.hpp").exists():
    raise SystemExit(f"{include} has no convoy/convoy.hpp; set CONVOY_PREFIX to where convoy is installed")

if torch.cuda.is_available():
    major, minor = torch.cuda.get_device_capability()
    os.environ.setdefault("TORCH_CUDA_ARCH_LIST", f"{major}.{minor}{'a' if major == 9 else ''}")

sources = ["csrc/operator.cpp", "csrc/cpu_kernels.cpp"]
flags = {"cxx": ["-O2", "-g0", "-DNDEBUG", "-fopenmp"], "nvcc": ["-O2", "-DNDEBUG"]}
make_extension: Callable[..., object] = cpp_extension.CppExtension
if os.environ.get("TORCH_CUDA_ARCH_LIST"):
    sources += [f"csrc/gpu_kernels_{name}.cu" for name in ("fp32", "fp16", "bf16")]
    flags["cxx"].append("-DWITH_CUDA")
    make_extension = cpp_extension.CUDAExtension

setup(
    name="convoy_torch",
    version="0.1.0",
    packages=["convoy_torch"],
    package_dir={"": "python"},  # Not beside train.py, where it would hide the installed package.
    install_requires=["torch>=2.11"],
    ext_modules=[
        make_extension("convoy_torch._operator", sources, include_dirs=[str(include)], extra_compile_args=flags)
    ],
    cmdclass={"build_ext": cpp_extension.BuildExtension},
)
