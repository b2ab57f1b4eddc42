# Sourced by the jobs that build the CPU's tests in another way.

# build_cpu_tests NAME CMAKE_OPTION...: builds them without CUDA in build/NAME.
build_cpu_tests() {
  cmake -S . -B "build/$1" -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=None -DCONVOY_WITH_CUDA=OFF \
    -DCONVOY_BUILD_EXAMPLES=OFF -DCONVOY_BUILD_BENCHMARKS=OFF -DCONVOY_WARNINGS_AS_ERRORS=ON "${@:2}"
  cmake --build "build/$1" --target convoy_cpu_tests --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"
}

# run_cpu_tests NAME LAUNCHER...: skips the tests that match the patterns in $without.
run_cpu_tests() {
  CONVOY_TEST_EFFORT="${CONVOY_TEST_EFFORT:-0.3}" "${@:2}" "build/$1/tests/cpu/convoy_cpu_tests" --gtest_brief=1 \
    "--gtest_filter=-*/gpu:${without:-}" | grep -v 'Skipped$\|this processor lacks\|^\[  SKIPPED \] Cpu\|^$'
}
