# What the benchmarks share with the tests: the reader of shape tables, and the lists of all kernels.
add_library(convoy_dev STATIC csv.cpp shape_table.cpp cpu_kernels.cpp)
target_include_directories(convoy_dev PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(convoy_dev PUBLIC convoy::convoy convoy_warnings)

if(CONVOY_HAS_CUDA)
  target_sources(convoy_dev PRIVATE gpu_kernels.cpp)
  target_compile_definitions(convoy_dev PUBLIC CONVOY_DEV_HAS_CUDA)
  target_link_libraries(convoy_dev PUBLIC convoy::kernels convoy_cudart $<TARGET_NAME_IF_EXISTS:convoy::cudnn>)
endif()
