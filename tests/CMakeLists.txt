convoy_find_or_fetch(GTest https://github.com/google/googletest.git v1.14.0 INSTALL_GTEST BUILD_GMOCK)
include(GoogleTest)

# The kernels come optimised from convoy::kernels. Here, more optimisation would cost more time than it saves, but for the reference.
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -DNDEBUG")
set(CMAKE_CUDA_FLAGS_RELEASE "-O1 -DNDEBUG")

add_library(convoy_test_support STATIC)
file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
list(FILTER support_sources EXCLUDE REGEX "/gpu_[^/]*$")
target_sources(convoy_test_support PRIVATE ${support_sources})
target_compile_options(convoy_test_support PRIVATE $<$<CONFIG:Release>:-O2>)
target_compile_definitions(convoy_test_support PUBLIC CONVOY_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(convoy_test_support PUBLIC convoy_dev GTest::gtest)

if(CONVOY_HAS_CUDA)
  add_library(convoy_tested_kernels STATIC support/gpu_tested_kernels.cpp)
  target_link_libraries(convoy_tested_kernels PUBLIC convoy_dev)
  foreach(type float Half BFloat16 int8_t)
    add_library(convoy_tested_${type} OBJECT support/tested_kernels.cu)
    target_compile_definitions(convoy_tested_${type} PRIVATE CONVOY_TESTED_TYPE=${type})
    target_link_libraries(convoy_tested_${type} PRIVATE convoy_dev)
    target_sources(convoy_tested_kernels PRIVATE $<TARGET_OBJECTS:convoy_tested_${type}>)
  endforeach()
  target_link_libraries(convoy_test_support PUBLIC convoy_tested_kernels)
endif()

# A file whose name starts with gpu_ needs the CUDA toolkit to compile.
file(GLOB test_sources CONFIGURE_DEPENDS */*_test.cpp */*_test.cu)
if(NOT CONVOY_HAS_CUDA)
  list(FILTER test_sources EXCLUDE REGEX "/gpu_[^/]*$")
endif()
add_executable(convoy_tests ${test_sources} ../bench/gpu/charts.cpp ../bench/gpu/settings.cpp)
target_link_libraries(convoy_tests PRIVATE convoy_test_support GTest::gtest_main)
gtest_discover_tests(convoy_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)

if(CONVOY_HAS_CUDA)
  # Built for one old GPU and without PTX, so that any other GPU has no image to run.
  add_executable(convoy_missing_gpu_tests dispatch/missing_gpu.cu)
  set_target_properties(convoy_missing_gpu_tests PROPERTIES CUDA_ARCHITECTURES 75-real)
  target_link_libraries(convoy_missing_gpu_tests PRIVATE convoy::convoy convoy_warnings GTest::gtest_main)
  gtest_discover_tests(convoy_missing_gpu_tests DISCOVERY_MODE PRE_TEST)

  add_subdirectory(architectures)
  add_subdirectory(docs)
  add_subdirectory(dry_run)
endif()

add_subdirectory(conformance)
add_subdirectory(cpu)
add_subdirectory(package)
if(TARGET convoy_networks)
  add_subdirectory(examples)
endif()
