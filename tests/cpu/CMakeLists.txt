# One file is compiled with OpenMP and the others without, as a user's program may be.
add_library(convoy_with_openmp STATIC with_openmp.cpp)
target_include_directories(convoy_with_openmp PRIVATE ${PROJECT_SOURCE_DIR})
find_package(OpenMP QUIET COMPONENTS CXX)
find_package(Threads REQUIRED)
target_link_libraries(convoy_with_openmp PRIVATE convoy::convoy convoy_warnings Threads::Threads
                                                 $<TARGET_NAME_IF_EXISTS:OpenMP::OpenMP_CXX>)
target_link_libraries(convoy_tests PRIVATE convoy_with_openmp)

# The tests of the CPU's kernels alone, which .ci/sanitizers and .ci/aarch64 build again in other ways.
file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(convoy_cpu_tests EXCLUDE_FROM_ALL ${sources} ../kernels/activation_test.cpp ../kernels/forward_test.cpp
                                ../kernels/gradients_test.cpp ../kernels/lowering_test.cpp)
target_link_libraries(convoy_cpu_tests PRIVATE convoy_test_support convoy_with_openmp GTest::gtest_main)

# Those jobs compile without optimisation, which is quickest, but the reference would then take most of their time.
if(CMAKE_BUILD_TYPE STREQUAL None)
  set_source_files_properties(../support/array.cpp ../support/buffer.cpp ../support/instance.cpp ../support/reference.cpp
                              ../support/volume.cpp
                              TARGET_DIRECTORY convoy_test_support PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=all")
  if(CMAKE_CROSSCOMPILING)
    set_source_files_properties(../../bench/common/cpu_kernels.cpp TARGET_DIRECTORY convoy_dev PROPERTIES COMPILE_OPTIONS -O2)
  endif()
endif()
