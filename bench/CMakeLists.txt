convoy_find_or_fetch(benchmark https://github.com/google/benchmark.git v1.8.3 BENCHMARK_ENABLE_TESTING
                     BENCHMARK_ENABLE_INSTALL)

add_subdirectory(cpu)

if(NOT CONVOY_HAS_CUDA)
  return()
endif()

add_library(convoy_bench_common STATIC gpu/replay.cpp)
target_link_libraries(convoy_bench_common PUBLIC convoy_dev)

add_executable(convoy_latency_bench latency/main.cu)
target_link_libraries(convoy_latency_bench PRIVATE convoy_bench_common)
set_target_properties(convoy_latency_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_executable(convoy_fit fit/fit.cpp fit/main.cpp fit/optimizer.cpp gpu/settings.cpp)
target_compile_definitions(convoy_fit PRIVATE CONVOY_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(convoy_fit PRIVATE convoy_dev)
set_target_properties(convoy_fit PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

if(TARGET convoy::cudnn)
  target_sources(convoy_bench_common PRIVATE gpu/cudnn_engines.cpp gpu/cudnn_graph_engines.cpp gpu/cudnn_legacy_engines.cpp)
  if(NOT TARGET convoy_networks)
    add_subdirectory(../examples/networks networks_example EXCLUDE_FROM_ALL)
  endif()
  add_executable(convoy_yolov3_bench networks/cudnn_network.cpp networks/finish.cu networks/yolov3.cpp)
  target_link_libraries(convoy_yolov3_bench PRIVATE convoy_bench_common convoy_networks)
  set_target_properties(convoy_yolov3_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()

find_library(CONVOY_CUBLAS NAMES cublas libcublas.so.13 libcublas.so.12 HINTS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES})
find_library(CONVOY_CUBLAS_LT NAMES cublasLt libcublasLt.so.13 libcublasLt.so.12
             HINTS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES})
if(NOT CONVOY_CUBLAS OR NOT CONVOY_CUBLAS_LT)
  message(STATUS "convoy: no cuBLAS, which measures the floor, so convoy_bench is not built")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS gpu/*.cpp gpu/*.cu)
list(FILTER sources EXCLUDE REGEX "/(replay|cudnn_[^/]*engines)\\.cpp$")
if(NOT TARGET convoy::cudnn)
  list(FILTER sources EXCLUDE REGEX "/cudnn_[^/]*$")
endif()
add_executable(convoy_bench ${sources})
target_compile_definitions(convoy_bench PRIVATE CONVOY_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(convoy_bench PRIVATE convoy_bench_common benchmark::benchmark ${CONVOY_CUBLAS} ${CONVOY_CUBLAS_LT})
set_target_properties(convoy_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
