"""Builds against the PyTorch that is installed: pip install --no-build-isolation .

Outside convoy's repository, set CONVOY_PREFIX to where convoy is installed. The GPU's kernels are compiled for this
machine's GPU, or for those in TORCH_CUDA_ARCH_LIST, where Hopper is 9.0a. That needs CMake 3.25. With neither, only the
CPU's are.
"""

import os
import subprocess
from collections.abc import Callable
from pathlib import Path

import torch
from setuptools import setup
from torch.utils import cpp_extension

here = Path(__file__).resolve().parent
prefix = Path(os.environ.get("CONVOY_PREFIX", here / "../..")).expanduser().resolve()
include = prefix / "include"
if not (include / "convoy/convoy.hpp").exists():
    raise SystemExit(f"{include} has no convoy/convoy.hpp; set CONVOY_PREFIX to where convoy is installed")

if torch.cuda.is_available():
    major, minor = torch.cuda.get_device_capability()
    os.environ.setdefault("TORCH_CUDA_ARCH_LIST", f"{major}.{minor}{'a' if major == 9 else ''}")


def cmake_architecture(torch_name: str) -> str:
    """Turns 8.0 into 80-real, and 8.0+PTX into 80."""
    number, _, ptx = torch_name.replace(".", "").partition("+")
    return number if ptx else f"{number}-real"


class BuildWithKernels(cpp_extension.BuildExtension):
    """Has CMake compile convoy::kernels on all cores, and links that into the extension."""

    def build_extensions(self) -> None:
        folder = Path(self.build_temp).resolve() / "kernels"
        options = {
            "CONVOY_PREFIX": prefix,
            "CMAKE_BUILD_TYPE": "Release",
            "CMAKE_CUDA_COMPILER": f"{cpp_extension.CUDA_HOME}/bin/nvcc",
            "CMAKE_CUDA_ARCHITECTURES": ";".join(map(cmake_architecture, architectures)),
        }
        subprocess.run(["cmake", "-S", here, "-B", folder, *(f"-D{k}={v}" for k, v in options.items())], check=True)
        subprocess.run(["cmake", "--build", folder, "-j", os.environ.get("MAX_JOBS", str(os.cpu_count()))], check=True)
        extension = self.extensions[0]
        extension.extra_objects.append(str(folder / "libconvoy_kernels.a"))
        extension.extra_compile_args["cxx"] += [f"-D{one}" for one in (folder / "definitions.txt").read_text().split()]
        super().build_extensions()


architectures = os.environ.get("TORCH_CUDA_ARCH_LIST", "").replace(";", " ").split()
flags = {"cxx": ["-O2", "-g0", "-DNDEBUG", "-fopenmp"]}
make_extension: Callable[..., object] = cpp_extension.CppExtension
if architectures:
    flags["cxx"].append("-DWITH_CUDA")
    make_extension = cpp_extension.CUDAExtension

setup(
    name="convoy_torch",
    version="0.1.0",
    packages=["convoy_torch"],
    package_dir={"": "python"},  # Not beside train.py, where it would hide the installed package.
    install_requires=["torch>=2.11"],
    ext_modules=[
        make_extension(
            "convoy_torch._operator", ["csrc/operator.cpp"], include_dirs=[str(include)], extra_compile_args=flags
        )
    ],
    cmdclass={"build_ext": BuildWithKernels if architectures else cpp_extension.BuildExtension},
)
