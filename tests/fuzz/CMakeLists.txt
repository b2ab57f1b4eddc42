# A project of its own, since it needs clang: .ci/fuzz builds and runs it. Of the GPU's kernels it compiles only the
# host code, so that the sanitizers and libFuzzer see every planner.
cmake_minimum_required(VERSION 3.25)
project(convoy_fuzz LANGUAGES CXX)

set(CUDA_ROOT /usr/local/cuda CACHE PATH "The CUDA toolkit")
find_path(cuda_include cuda_runtime.h HINTS ${CUDA_ROOT}/include ${CUDA_ROOT}/targets/x86_64-linux/include REQUIRED)
find_library(cudart cudart_static HINTS ${CUDA_ROOT}/lib64 ${CUDA_ROOT}/lib REQUIRED)
cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../..)

set(CMAKE_CXX_STANDARD 17)
include_directories(${root} ${root}/include)
include_directories(SYSTEM ${cuda_include})
set(checks -fsanitize=undefined,float-cast-overflow -fno-sanitize=vptr,function -fno-sanitize-recover=all)
set(flags -gline-tables-only -fsanitize=fuzzer-no-link ${checks} -D_GLIBCXX_ASSERTIONS)
add_compile_options(${flags})
add_link_options(-fsanitize=fuzzer ${checks})

add_executable(tuning_cache tuning_cache.cpp)
add_executable(shape_table shape_table.cpp ${root}/bench/common/shape_table.cpp ${root}/bench/common/csv.cpp)
foreach(parser tuning_cache shape_table)
  target_compile_options(${parser} PRIVATE -O1 -fsanitize=address)
  target_link_options(${parser} PRIVATE -fsanitize=address)
endforeach()

# This input is a row of dice, so the operands of comparisons are no hint for it. Tracing them would put addresses
# into the inputs, so no two runs would try the same problems.
list(APPEND flags -fno-sanitize-coverage=trace-cmp)
add_executable(plans plans.cpp extremes.cpp ../dry_run/drawn_problem.cpp ../dry_run/paper_gpu.cpp ../dry_run/runtime.cpp
                     ${root}/bench/common/shape_table.cpp ${root}/bench/common/csv.cpp
                     ${root}/bench/common/cpu_kernels.cpp ${root}/bench/common/gpu_kernels.cpp)
target_compile_options(plans PRIVATE ${flags})
target_compile_definitions(plans PRIVATE CONVOY_DEV_HAS_CUDA)
set_source_files_properties(${root}/bench/common/gpu_kernels.cpp PROPERTIES COMPILE_DEFINITIONS
                                                                            "CONVOY_PREBUILT_CALLS=31;CONVOY_PREBUILT_TYPES=63")
target_link_libraries(plans PRIVATE ${cudart} -Wl,@${root}/tests/dry_run/wrapped_functions.txt)
foreach(type float Half BFloat16 int8_t E4M3 E5M2)
  # CMake would put -x c++ after any flag that makes the file CUDA.
  add_custom_command(
    OUTPUT ${type}.o DEPFILE ${type}.d
    COMMAND ${CMAKE_CXX_COMPILER} -std=c++17 -x cuda --cuda-host-only --cuda-path=${CUDA_ROOT} -nocudalib -w ${flags}
            --cuda-gpu-arch=sm_75 --cuda-gpu-arch=sm_90a
            -I${root} -I${root}/include -isystem ${cuda_include}/cccl -DCONVOY_TESTED_TYPE=${type} -DCONVOY_TESTED_${type}
            -MD -MF ${type}.d
            -c ${PROJECT_SOURCE_DIR}/gpu_kernels.cu -o ${type}.o)
  target_sources(plans PRIVATE ${type}.o)
endforeach()
