convoy_find_or_fetch(benchmark https://github.com/google/benchmark.git v1.8.3 BENCHMARK_ENABLE_TESTING
                     BENCHMARK_ENABLE_INSTALL)

add_subdirectory(cpu)

if(NOT CONVOY_HAS_CUDA)
  return()
endif()
find_library(CONVOY_CUBLAS NAMES cublas libcublas.so.13 libcublas.so.12 HINTS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES})
if(NOT CONVOY_CUBLAS)
  message(STATUS "convoy: no cuBLAS, which measures the floor, so convoy_bench is not built")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS gpu/*.cpp gpu/*.cu)
if(NOT TARGET convoy::cudnn)
  list(FILTER sources EXCLUDE REGEX "/cudnn_[^/]*$")
endif()
add_executable(convoy_bench ${sources})
target_link_libraries(convoy_bench PRIVATE convoy_dev benchmark::benchmark ${CONVOY_CUBLAS})
set_target_properties(convoy_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
