# Builds and runs consumer/ against convoy in one WAY, in the empty folder WORK.
function(run)
  execute_process(COMMAND ${ARGV} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

set(consumer ${CMAKE_CURRENT_LIST_DIR}/consumer)
file(REMOVE_RECURSE ${WORK})
file(MAKE_DIRECTORY ${WORK})

if(WAY STREQUAL nvcc)
  # With the flags of a demanding host project, PyTorch's among them.
  run(${NVCC} -std=c++17 -I ${CONVOY}/include -x cu ${consumer}/main.cpp -o ${WORK}/consumer -rdc=true --use_fast_math
      -Werror=all-warnings -Xcompiler=-Wall,-Wextra,-fno-exceptions -D__CUDA_NO_HALF_OPERATORS__
      -D__CUDA_NO_HALF_CONVERSIONS__ -D__CUDA_NO_HALF2_OPERATORS__ -D__CUDA_NO_BFLOAT16_CONVERSIONS__
      -Wno-deprecated-gpu-targets)
  run(${WORK}/consumer)
  return()
endif()

set(options -DWAY=${WAY} -DCONVOY=${CONVOY})
if(WAY STREQUAL installed)
  run(${CMAKE_COMMAND} -S ${CONVOY} -B ${WORK}/convoy -DCONVOY_BUILD_TESTS=OFF -DCONVOY_BUILD_EXAMPLES=OFF
      -DCONVOY_BUILD_BENCHMARKS=OFF)
  run(${CMAKE_COMMAND} --install ${WORK}/convoy --prefix ${WORK}/prefix)
  list(APPEND options -DCMAKE_PREFIX_PATH=${WORK}/prefix)
endif()
if(NVCC AND NOT WAY STREQUAL subdirectory)
  list(GET ARCHITECTURES 0 architecture)
  list(APPEND options -DCMAKE_CUDA_COMPILER=${NVCC} -DCMAKE_CUDA_ARCHITECTURES=${architecture})
endif()
run(${CMAKE_COMMAND} -S ${consumer} -B ${WORK}/build ${options})
run(${CMAKE_COMMAND} --build ${WORK}/build)
run(${WORK}/build/consumer)
if(NVCC AND NOT WAY STREQUAL subdirectory)
  run(${WORK}/build/prebuilt_consumer)
endif()
