"""Builds against the PyTorch that is installed: pip install --no-build-isolation .

The GPU's kernels are compiled for this machine's GPU, or for those in TORCH_CUDA_ARCH_LIST, where Hopper is 9.0a. That
needs CMake 3.25. With neither, only the CPU's are.
"""

import os
import re
import subprocess
from collections.abc import Callable
from pathlib import Path

from setuptools import setup

try:
    import torch
    from torch.utils import cpp_extension
except ModuleNotFoundError as missing:
    raise SystemExit(f"{missing}; install PyTorch, then give pip --no-build-isolation") from missing

here = Path(__file__).resolve().parent
include = here.parent / "include"
if not (include / "convoy/convoy.hpp").exists():
    raise SystemExit(f"{include} has no convoy/convoy.hpp; build python/ inside convoy's repository")
if torch.__version__ < "2.11":
    raise SystemExit(f"PyTorch is {torch.__version__}; install 2.11 or later")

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
flags = {"cxx": ["-O2", "-g0", "-DNDEBUG", "-fopenmp", "-fvisibility=hidden"]}
make_extension: Callable[..., object] = cpp_extension.CppExtension
if architectures:
    flags["cxx"].append("-DWITH_CUDA")
    make_extension = cpp_extension.CUDAExtension

config = (include / "convoy/core/config.hpp").read_text()
sources = sorted(f"csrc/{path.name}" for path in here.glob("csrc/*.cpp"))
setup(
    version=".".join(re.findall(r"^#define CONVOY_VERSION_\w+ (\d+)", config, re.MULTILINE)),
    install_requires=["torch=={}.{}.*".format(*torch.__version__.split("."))],  # Its C++ ABI changes with each release.
    ext_modules=[
        make_extension("convoy_torch._native", sources, include_dirs=[str(include)], extra_compile_args=flags)
    ],
    cmdclass={"build_ext": BuildWithKernels if architectures else cpp_extension.BuildExtension},
    # Never reuse a linked extension, since setuptools does not know when the headers or the architectures change.
    options={"build": {"build_base": "../build/python/setuptools", "force": True}},
)
