# A project of its own uses convoy in each of the ways that the README offers.
set(ways installed subdirectory)
if(EXISTS ${PROJECT_SOURCE_DIR}/.git)
  list(APPEND ways git)
endif()
set(nvcc "")
if(CONVOY_HAS_CUDA)
  set(nvcc ${CMAKE_CUDA_COMPILER})
  list(APPEND ways nvcc)
endif()
foreach(way ${ways})
  add_test(NAME Package.${way}
           COMMAND ${CMAKE_COMMAND} -DWAY=${way} -DCONVOY=${PROJECT_SOURCE_DIR} -DWORK=${CMAKE_CURRENT_BINARY_DIR}/${way}
                   -DNVCC=${nvcc} "-DARCHITECTURES=${CMAKE_CUDA_ARCHITECTURES}" -P ${CMAKE_CURRENT_SOURCE_DIR}/consume.cmake)
endforeach()
