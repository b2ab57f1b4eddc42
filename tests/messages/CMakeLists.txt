# What the compiler tells a user. A mistake gets one error, which names the remedy.
function(convoy_expect mistake errors expected)
  set(command ${ARGN} -std=c++17 -I${PROJECT_SOURCE_DIR}/include -DMISTAKE_${mistake} ${CMAKE_CURRENT_SOURCE_DIR}/mistakes.cpp)
  add_test(NAME Messages.${mistake} COMMAND ${CMAKE_COMMAND} "-DCOMMAND=${command}" -DERRORS=${errors} -DEXPECTED=${expected}
                                            -P ${CMAKE_CURRENT_SOURCE_DIR}/compile.cmake)
endfunction()

set(cxx ${CMAKE_CXX_COMPILER} -fsyntax-only)
convoy_expect(functor 1 "callable as float operator" ${cxx})
convoy_expect(gpu_call 1 "with nvcc" ${cxx})
convoy_expect(gpu_conversion 1 "with nvcc" ${cxx})
convoy_expect(unlisted_type 1 "TYPES of convoy_add_kernels" ${cxx} -DCONVOY_PREBUILT_CALLS=1 -DCONVOY_PREBUILT_TYPES=2)

if(CONVOY_HAS_CUDA)
  set(nvcc ${CMAKE_CUDA_COMPILER} -x cu -ptx -Werror=all-warnings)
  convoy_expect(no_family 1 "all_families.cuh" ${nvcc} -arch=sm_80 -o no_family.ptx)
  convoy_expect(plain_sm_90 0 "code=sm_90a" ${nvcc} -arch=sm_90 -o plain.ptx)
  convoy_expect(windows_macros 0 . ${nvcc} -arch=compute_90a -o windows.ptx)
else()
  convoy_expect(windows_macros 0 . ${cxx})
endif()
