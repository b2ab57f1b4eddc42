# Copy this folder anywhere: cmake -B build -DCMAKE_PREFIX_PATH=<where convoy is installed> && cmake --build build
cmake_minimum_required(VERSION 3.25)

if(NOT TARGET convoy::convoy)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "")
  set(architectures_are_given ${CMAKE_CUDA_ARCHITECTURES})
  project(convoy_porting LANGUAGES CXX CUDA)
  find_package(convoy REQUIRED COMPONENTS cudnn)
  if(NOT architectures_are_given)
    convoy_native_architectures(architectures)
    set(CMAKE_CUDA_ARCHITECTURES ${architectures} CACHE STRING "" FORCE)
  endif()
endif()

# Only the old call site needs cuDNN.
add_library(convoy_porting_before OBJECT before.cpp)
target_link_libraries(convoy_porting_before PRIVATE convoy::cudnn $<TARGET_NAME_IF_EXISTS:convoy_warnings>)
target_include_directories(convoy_porting_before SYSTEM PUBLIC ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})

add_executable(convoy_porting main.cpp after.cu)
target_link_libraries(convoy_porting PRIVATE convoy_porting_before convoy::convoy $<TARGET_NAME_IF_EXISTS:convoy_warnings>)
