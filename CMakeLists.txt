cmake_minimum_required(VERSION 3.25)

file(STRINGS include/convoy/core/config.hpp convoy_version REGEX "^#define CONVOY_VERSION_")
string(REGEX MATCHALL "[0-9]+" convoy_version "${convoy_version}")
list(JOIN convoy_version . convoy_version)

# No language is enabled here: as a dependency, convoy only adds its targets and functions.
project(convoy VERSION ${convoy_version} DESCRIPTION "Header-only convolutions for CUDA and the CPU" LANGUAGES NONE)

option(CONVOY_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(CONVOY_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(CONVOY_BUILD_BENCHMARKS "Build the benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(CONVOY_INSTALL "Add the install rules" ${PROJECT_IS_TOP_LEVEL})

add_library(convoy INTERFACE)
add_library(convoy::convoy ALIAS convoy)
target_include_directories(convoy INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_compile_features(convoy INTERFACE cxx_std_17 cuda_std_17)

include(cmake/convoy-architectures.cmake)
include(cmake/convoy-cudnn.cmake)
include(cmake/convoy-kernels.cmake)

if(CONVOY_INSTALL)
  include(cmake/install.cmake)
endif()

if(CONVOY_BUILD_TESTS OR CONVOY_BUILD_EXAMPLES OR CONVOY_BUILD_BENCHMARKS)
  include(cmake/development.cmake)
endif()
if(CONVOY_BUILD_TESTS OR CONVOY_BUILD_BENCHMARKS)
  add_subdirectory(bench/common)
endif()
if(CONVOY_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(CONVOY_BUILD_BENCHMARKS)
  add_subdirectory(bench)
endif()
if(CONVOY_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
