# What the tests and the benchmarks share: the shape-table reader, and every kernel compiled once.
add_library(convoy_dev STATIC csv.cpp shape_table.cpp cpu_kernels.cpp)
target_include_directories(convoy_dev PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(convoy_dev PUBLIC convoy::convoy convoy_warnings)

add_library(convoy_example_kernels STATIC example_kernels.cpp)
target_link_libraries(convoy_example_kernels PRIVATE convoy_dev)

if(NOT CONVOY_HAS_CUDA)
  return()
endif()

# One object for each type, so that they compile side by side.
foreach(type float __half __nv_bfloat16 int8_t)
  add_library(convoy_kernels_${type} OBJECT gpu_kernels.cu)
  target_compile_definitions(convoy_kernels_${type} PRIVATE CONVOY_DEV_TYPE=${type})
  target_include_directories(convoy_kernels_${type} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(convoy_kernels_${type} PRIVATE $<IF:$<TARGET_EXISTS:convoy::cudnn>,convoy::cudnn,convoy::convoy>
                                                       convoy_warnings)
  target_sources(convoy_dev PRIVATE $<TARGET_OBJECTS:convoy_kernels_${type}>)
endforeach()
target_sources(convoy_dev PRIVATE architectures.cu conversions.cu image_kernels.cu preprocess.cu)
target_compile_definitions(convoy_dev PUBLIC CONVOY_DEV_HAS_CUDA)
target_link_libraries(convoy_dev PUBLIC convoy_cudart $<TARGET_NAME_IF_EXISTS:convoy::cudnn>)
