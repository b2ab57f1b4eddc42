# What convoy's own tests, examples and benchmarks are built with. Projects that depend on convoy never see this.
option(CONVOY_WITH_CUDA "Build the GPU programs if the CUDA toolkit is there" ON)
option(CONVOY_WARNINGS_AS_ERRORS "Fail the build on a warning" OFF)

enable_language(CXX)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CUDA_STANDARD 17)
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release)
endif()

set(CONVOY_HAS_CUDA OFF)
if(CONVOY_WITH_CUDA)
  if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
    find_program(CMAKE_CUDA_COMPILER nvcc PATHS ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES bin)
  endif()
  if(CMAKE_CUDA_COMPILER OR DEFINED ENV{CUDACXX})
    set(CONVOY_HAS_CUDA ON)
  endif()
endif()

if(CONVOY_HAS_CUDA)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    convoy_native_architectures(CMAKE_CUDA_ARCHITECTURES 90a-real)
  endif()
  enable_language(CUDA)
  message(STATUS "convoy: compiling for ${CMAKE_CUDA_ARCHITECTURES}")

  # The runtime for plain C++ files. FindCUDAToolkit would also demand libraries that convoy does not use.
  find_package(Threads REQUIRED)
  find_library(CONVOY_CUDART cudart_static HINTS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES} REQUIRED)
  add_library(convoy_cudart INTERFACE)
  target_include_directories(convoy_cudart SYSTEM INTERFACE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  target_link_libraries(convoy_cudart INTERFACE ${CONVOY_CUDART} Threads::Threads ${CMAKE_DL_LIBS} rt)
else()
  message(STATUS "convoy: no CUDA toolkit, so only the CPU back end is built")
endif()

add_library(convoy_warnings INTERFACE)
target_compile_options(convoy_warnings INTERFACE $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra>
                                                 $<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall,-Wextra>)
if(CONVOY_WARNINGS_AS_ERRORS)
  target_compile_options(convoy_warnings INTERFACE $<$<COMPILE_LANGUAGE:CXX>:-Werror>
                                                   $<$<COMPILE_LANGUAGE:CUDA>:-Werror=all-warnings>)
endif()

if(CONVOY_HAS_CUDA)
  convoy_add_kernels(TYPES fp32 fp16 bf16 int8 e4m3 e5m2 PASSES forward backward_data backward_filter
                     CONVERSIONS PREPROCESSING)
  target_link_libraries(convoy_kernels PRIVATE convoy_warnings)
endif()

# Takes a package from the system, or fetches it. The remaining arguments are options to switch off in it.
macro(convoy_find_or_fetch name repository tag)
  find_package(${name} QUIET)
  if(NOT ${name}_FOUND)
    include(FetchContent)
    foreach(option ${ARGN})
      set(${option} OFF CACHE BOOL "")
    endforeach()
    FetchContent_Declare(${name} GIT_REPOSITORY ${repository} GIT_TAG ${tag} GIT_SHALLOW TRUE SYSTEM)
    FetchContent_MakeAvailable(${name})
  endif()
endmacro()
