# Defines convoy::cudnn, which is convoy::convoy with the cuDNN fallback, if cuDNN is found. Set CUDNN_ROOT to point at
# one. The installed package runs this too, so it finds the cuDNN of the machine that uses it.
if(TARGET convoy::cudnn)
  return()
endif()

set(convoy_cudnn_hints ${CUDNN_ROOT} $ENV{CUDNN_ROOT} ${CUDAToolkit_ROOT} $ENV{CUDA_PATH} /usr/local/cuda)
if(CMAKE_CUDA_COMPILER)
  cmake_path(GET CMAKE_CUDA_COMPILER PARENT_PATH convoy_cuda_bin)
  list(APPEND convoy_cudnn_hints ${convoy_cuda_bin}/..)
endif()
find_path(CONVOY_CUDNN_INCLUDE_DIR cudnn.h HINTS ${convoy_cudnn_hints} PATH_SUFFIXES include)
# Python's packages carry only the versioned file. Debian's folder is named for a project that has no language yet.
find_library(CONVOY_CUDNN_LIBRARY NAMES cudnn libcudnn.so.9 libcudnn.so.8 NAMES_PER_DIR HINTS ${convoy_cudnn_hints}
             PATH_SUFFIXES lib lib64 lib/x64 ${CMAKE_SYSTEM_PROCESSOR}-linux-gnu)
mark_as_advanced(CONVOY_CUDNN_INCLUDE_DIR CONVOY_CUDNN_LIBRARY)

if(CONVOY_CUDNN_INCLUDE_DIR AND CONVOY_CUDNN_LIBRARY)
  add_library(convoy::cudnn INTERFACE IMPORTED GLOBAL)
  target_include_directories(convoy::cudnn INTERFACE ${CONVOY_CUDNN_INCLUDE_DIR})
  target_compile_definitions(convoy::cudnn INTERFACE CONVOY_USE_CUDNN)
  target_link_libraries(convoy::cudnn INTERFACE convoy::convoy ${CONVOY_CUDNN_LIBRARY})
endif()
unset(convoy_cudnn_hints)
unset(convoy_cuda_bin)
