# The examples of whole networks. The Python tests here and in ../pytorch are run by .ci/python.
target_sources(convoy_tests PRIVATE networks.cpp)
target_link_libraries(convoy_tests PRIVATE convoy_networks)

add_test(NAME Examples.yolov3 COMMAND convoy_yolov3 --size 64 --precision fp16 --tuning tuning.txt)
foreach(example porting decoder_block)
  if(NOT TARGET convoy_${example})
    continue()
  endif()
  add_test(NAME Examples.${example} COMMAND convoy_${example})
  if(NOT DEFINED ENV{CONVOY_REQUIRE_GPU})
    set_tests_properties(Examples.${example} PROPERTIES SKIP_REGULAR_EXPRESSION "driver version is insufficient|no CUDA-capable")
  endif()
endforeach()

# Each folder builds alone, once it is copied out, against the installed package.
set(folders networks)
if(TARGET convoy_porting)
  list(APPEND folders porting)
endif()
set(nvcc NOTFOUND)
if(CONVOY_HAS_CUDA)
  set(nvcc ${CMAKE_CUDA_COMPILER})
endif()
foreach(folder ${folders})
  add_test(NAME Examples.${folder}_alone
           COMMAND ${CMAKE_COMMAND} -DFOLDER=${folder} -DCONVOY=${PROJECT_SOURCE_DIR} -DWORK=${CMAKE_CURRENT_BINARY_DIR}/${folder}
                   -DNVCC=${nvcc} "-DARCHITECTURES=${CMAKE_CUDA_ARCHITECTURES}" -P ${CMAKE_CURRENT_SOURCE_DIR}/build_alone.cmake)
endforeach()
