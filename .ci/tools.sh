# Sourced by the other scripts here: finds or installs the tools that they need.
tools="${XDG_CACHE_HOME:-$HOME/.cache}/convoy"
clang_tools="$tools/clang-tools-22/bin" # Older ones cannot parse CUDA 13.

install_packages() {
  dpkg -s "$@" >/dev/null 2>&1 && return
  local sudo=()
  [[ $EUID == 0 ]] || sudo=(sudo)
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$@"
}

# conda_environment NAME PACKAGE...: makes $tools/NAME from conda-forge, once.
conda_environment() {
  local prefix="$tools/$1" installer
  [[ -e $prefix/.complete ]] && return
  installer=$(command -v micromamba || command -v mamba || command -v conda) ||
    { echo "install micromamba, which provides $1" >&2; return 1; }
  [[ -d $prefix/conda-meta ]] && local verb=install || local verb=create
  "$installer" "$verb" -y -q -p "$prefix" -c conda-forge "${@:2}"
  touch "$prefix/.complete"
}

install_clang_tools() { conda_environment clang-tools-22 clang-tools=22 clang-22; }

# Without the toolkit the tests would pass with no GPU code compiled.
install_cuda() {
  [[ -d /usr/local/cuda/bin ]] && PATH="$PATH:/usr/local/cuda/bin"
  command -v nvcc >/dev/null && return
  conda_environment cuda-13 cuda-version=13.0 cuda-nvcc-impl cuda-cudart-static libcurand-dev
  PATH="$tools/cuda-13/bin:$PATH"
}

cuda_root() { dirname "$(dirname "$(readlink -f "$(command -v nvcc)")")"; }
has_cudnn() { [[ -e $(cuda_root)/include/cudnn.h ]]; }

# What makes clang read a file as the host side of CUDA, one word a line.
clang_cuda_flags() {
  printf '%s\n' -x cuda --cuda-host-only "--cuda-path=$(cuda_root)" -nocudalib -Wno-unknown-cuda-version \
    -isystem "$(cuda_root)/include/cccl"
}

# Puts a virtual environment with PyTorch and the checkers first on the path.
install_python() {
  local prefix="$tools/python"
  if ! cmp -s .ci/requirements.txt "$prefix/requirements.txt"; then
    python3 -m venv "$prefix"
    "$prefix/bin/pip" install -q --no-compile --no-cache-dir -r .ci/requirements.txt
    cp .ci/requirements.txt "$prefix"
  fi
  PATH="$prefix/bin:$PATH"
}

# for_each_in_parallel FUNCTION ITEM...: one call for each core at a time. Fails at the end if any call failed.
for_each_in_parallel() {
  local item failed=0 running=0
  for item in "${@:2}"; do
    if ((running == $(nproc))); then wait -n || failed=1; else ((++running)); fi
    "$1" "$item" &
  done
  for ((; running > 0; --running)); do wait -n || failed=1; done
  return $failed
}

sources() { git ls-files --cached --others --exclude-standard "$@"; }
